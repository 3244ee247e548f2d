package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

// An s3Rig has a server of its own, with an empty bucket called "data".
type s3Rig struct {
	*rig
	server *servers.MinIO
}

func newS3Rig(t *testing.T) s3Rig {
	needs(t, "minio")
	r := newRig(t)
	server, err := servers.StartMinIO()
	must(t, err)
	t.Cleanup(server.Close)
	must(t, server.MakeBucket("data"))
	r.env = servers.AWSEnv(server.URL())
	return s3Rig{rig: r, server: server}
}

func (r s3Rig) component(bucket, fields string) string {
	return fmt.Sprintf("aws_s3: {bucket: %s, endpoint: %q, force_path_style_urls: true, region: %s, credentials: {id: %s, secret: %s}, %s}",
		bucket, r.server.URL(), servers.MinIORegion, servers.MinIOID, servers.MinIOSecret, fields)
}

// gearOf prepares a run of one gear, called main.
func (r s3Rig) gearOf(config, supervise string, flags ...string) *process {
	return r.scenario("gears:\n"+bentoGear("main", config, "supervise: {"+supervise+"}"), flags...)
}

func (r s3Rig) put(objects map[string]string) {
	r.t.Helper()
	bodies := map[string][]byte{}
	for key, body := range objects {
		bodies[key] = []byte(body)
	}
	must(r.t, r.server.Put("data", bodies))
}

func (r s3Rig) keys(bucket string) string {
	r.t.Helper()
	keys, err := r.server.Keys(bucket)
	must(r.t, err)
	return strings.Join(keys, " ")
}

func (r s3Rig) bodies(bucket, between string) string {
	r.t.Helper()
	bodies, err := r.server.Bodies(bucket)
	must(r.t, err)
	return string(bytes.Join(bodies, []byte(between)))
}

func distinctLines(text string) int {
	return len(slices.Compact(slices.Sorted(slices.Values(strings.Fields(text)))))
}

func TestS3InputLosesNothingThroughKills(t *testing.T) {
	const objects, lines = 100, 1000
	r, all := newS3Rig(t), map[string]string{}
	for i := range objects {
		all[fmt.Sprintf("%03d", i)] = numbers(i*lines+1, (i+1)*lines)
	}
	r.put(all)
	start := func() (*process, *throttle) {
		run := r.gearOf("input: {"+r.component("data", "delete_objects: true, scanner: {lines: {}}")+"}, output: {stdout: {}}", "")
		stdout := throttled(run)
		return run.start(), stdout
	}
	run, first := start()
	first.read(10_000)
	r.kill("main")
	first.read(20_000)
	run.signal(syscall.SIGKILL)
	before := first.all()
	run, second := start()
	second.read(1000)
	r.server.Kill()
	must(t, r.server.Start())
	if got := distinctLines(before[:strings.LastIndex(before, "\n")+1] + second.all()); got != objects*lines {
		t.Errorf("%d messages came", got)
	}
	run.wait(0)
	wantText(t, "what is left", r.keys("data"), "")
}

func TestS3OutputLosesNothingThroughKills(t *testing.T) {
	const lines = 100_000
	r := newS3Rig(t)
	r.write("in", numbers(1, lines))
	// The rate limit holds the writes back, so that the kills come in their midst.
	config := "input: {file: {paths: [in]}}, rate_limit_resources: [{label: pace, local: {count: 1, interval: 20ms}}], output: {" + r.component("data",
		`path: '${! uuid_v4() }', batching: {count: 500, processors: [archive: {format: lines}, rate_limit: {resource: pace}]}`) + "}"
	awaitObjects := func(count int) {
		eventually(t, "objects", func() bool { return len(strings.Fields(r.keys("data"))) >= count })
	}
	run := r.gearOf(config, "").start()
	awaitObjects(10)
	r.server.Kill() // No run ends without it.
	r.kill("main")
	must(t, r.server.Start())
	awaitObjects(30)
	r.server.Kill()
	run.signal(syscall.SIGKILL)
	<-run.exited
	must(t, r.server.Start())
	r.gearOf(config, "").run(0)
	if got := distinctLines(r.bodies("data", "\n")); got != lines {
		t.Errorf("%d messages were stored", got)
	}
}

func TestS3InputGoesOnInMidObjectAfterAnOutage(t *testing.T) {
	r := newS3Rig(t)
	// It is larger than all the buffers on its way.
	large := strings.ReplaceAll(numbers(1, 40_000), "\n", strings.Repeat(" ", 1000)+"\n")
	r.put(map[string]string{"a": large, "b": "last\n"})
	run := r.gearOf("input: {"+r.component("data", "scanner: {lines: {}}")+"}, output: {file: {path: /dev/stdout}}", "timeout: 2s")
	stdout := throttled(run)
	run.start()
	stdout.read(1)
	r.server.Kill()
	all := make(chan string, 1)
	go func() { all <- stdout.all() }()
	r.awaitTrouble("connection refused", servers.MinIOSecret)
	must(t, r.server.Start())
	wantText(t, "stdout", <-all, large+"last\n")
	r.wantNoPassword(run.wait(0))
}

func TestS3InputDeletesOnlyWhatWasWhollyTaken(t *testing.T) {
	r := newS3Rig(t)
	r.put(map[string]string{
		"in/a good": "1\n2\n", "in/empty": "", "in/long": "3\n" + strings.Repeat("x", 5000) + "\n4\n", "in/refused": "5\nbad\n6\n", "other": "7\n",
	})
	input := "input: {" + r.component("data", "prefix: in/, delete_objects: true, scanner: {lines: {}}") + "}, "
	r.gearOf(input+"pipeline: {processors: [mapping: root = this]}, output: {stdout: {}}", "on_error: reject", "--max-message", "4KiB").run(3).
		wantStdout("1\n2\n3\n4\n5\n6\n").wantStderr("in/long", "record 2 was skipped")
	wantText(t, "what is left", r.keys("data"), "in/long in/refused other")

	// Its output replaces the object, before that is settled.
	r.gearOf("input: {"+r.component("data", "prefix: other, delete_objects: true")+"}, pipeline: {processors: [mapping: root = this + 1]}, output: {"+
		r.component("data", "path: other")+"}", "").run(0).wantStderr("was replaced")
	wantText(t, "what is left", r.keys("data"), "in/long in/refused other")
}

func TestS3InputHasBentosMetadataAndTheGearsScanners(t *testing.T) {
	r := newS3Rig(t)
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	send(t, zipper, "n,m\n1,2\nshort\n3,4\n")
	must(t, zipper.Close())
	_, err := r.server.Client.PutObject(t.Context(), &s3.PutObjectInput{
		Bucket: aws.String("data"), Key: aws.String("a b+é"), Body: bytes.NewReader(zipped.Bytes()),
		ContentType: aws.String("text/csv"), ContentEncoding: aws.String("gzip"), Metadata: map[string]string{"Foo-Bar": "baz"},
	})
	must(t, err)
	r.put(map[string]string{"folder/": "", "plain": "this is not zipped"})
	const mapping = `root = [this, @.without("s3_last_modified", "s3_last_modified_unix", "csv_row", "flux_id", "trace_id"), @s3_last_modified.ts_unix() == @s3_last_modified_unix]`
	const metadata = `{"foo-bar":"baz","s3_bucket":"data","s3_content_encoding":"gzip","s3_content_type":"text/csv","s3_key":"a b+é"}`
	r.gearOf("input: {"+r.component("data", "delete_objects: true, scanner: {decompress: {algorithm: gzip, into: {csv: {}}}}")+
		"}, pipeline: {processors: [mapping: '"+mapping+"']}, output: {stdout: {}}", "").run(3).
		wantStdout(`[{"m":"2","n":"1"},`+metadata+",true]\n"+`[{"m":"4","n":"3"},`+metadata+",true]\n").wantStderr("line 3", "plain")
	wantText(t, "what is left", r.keys("data"), "a b+é plain")
}

func TestS3OutputKeepsOrderAndFailsABadMessageAlone(t *testing.T) {
	r := newS3Rig(t)
	bad := []string{`{"key":""}`, `{"key":"x","note":"a\nb"}`, `{"key":"x/../y"}`, `{"key":"x","note":"` + strings.Repeat("n", 4000) + `"}`}
	var in strings.Builder
	for n := range 120 {
		fmt.Fprintf(&in, `{"key":"k%d","n":%d}`+"\n", n%3, n)
		if n%30 == 0 {
			fmt.Fprintln(&in, bad[n/30])
		}
	}
	r.write("in", in.String())
	run := r.gearOf(`input: {file: {paths: [in]}}, pipeline: {processors: [mutation: 'meta note = this.note.or("")']}, output: {`+
		r.component("data", `path: '${! json("key") }'`)+"}", "").run(3)
	wantText(t, "the objects", r.bodies("data", ""), `{"key":"k0","n":117}{"key":"k1","n":118}{"key":"k2","n":119}`)
	wantLetters(t, r.letters(), "main", bad...)
	r.wantNoPassword(run)
}

func TestS3MissingBucketOrWrongLoginIsAnOutage(t *testing.T) {
	r := newS3Rig(t)
	r.write("in", "1\n2\n")
	const file = "input: {file: {paths: [in]}}, "
	r.gearOf(file+"output: {fallback: ["+r.component("late", "")+", file: {path: spare}]}", "").run(0)
	wantText(t, "the fallback's file", r.read("spare"), "1\n2\n")

	run := r.gearOf(file+"output: {"+r.component("late", "")+"}", "timeout: 1s").start()
	r.awaitTrouble("NoSuchBucket", servers.MinIOSecret)
	must(t, r.server.MakeBucket("late"))
	run.wait(0)
	wantText(t, "the objects", fmt.Sprint(distinctLines(r.bodies("late", " "))), "2")

	for text, input := range map[string]string{
		"NoSuchBucket": r.component("never", ""), "SignatureDoesNotMatch": strings.Replace(r.component("data", ""), "sesame", "sesame-not", 1),
	} {
		run = r.gearOf("input: {"+input+"}, output: {stdout: {}}", "timeout: 1s").start()
		r.awaitTrouble(text, servers.MinIOSecret)
		r.wantNoPassword(run.signal(syscall.SIGTERM).wait(0))
	}
	wantLetters(t, r.letters(), "main")
}

func TestS3CheckNamesWhatIsWrong(t *testing.T) {
	r := newRig(t)
	endpoint := "http://" + freeAddress(t)
	r.env = servers.AWSEnv(endpoint)
	for config, want := range map[string]string{
		"input: {aws_s3: {bucket: b, sqs: {url: '" + endpoint + "'}}}": "supervise: {engine:",
		"input: {aws_s3: {bucket: ''}}":                                "the bucket has no name",
		"input: {aws_s3: {bucket: b, endpoint: '127.0.0.1:1'}}":        "is no URL",
		"output: {aws_s3: {bucket: b, checksum_algorithm: MD4}}":       "use CRC32",
	} {
		r.command("check", r.write("c.yaml", config)).run(1).wantStderr(want)
	}
}
