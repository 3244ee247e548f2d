package e2e

import (
	"bytes"
	"compress/gzip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

// forEachCSVInput gives each subtest a way to prepare a run that reads some CSV, with the rest of a config.
func forEachCSVInput(t *testing.T, test func(r *rig, prepare func(text, rest string, flags ...string) *process)) {
	t.Parallel()
	for name, input := range map[string]string{
		"stdin":     "stdin: {scanner: {csv: {}}}",
		"file":      "file: {paths: [input.txt], scanner: {csv: {}}}",
		"csv input": "csv: {paths: [input.txt]}",
		"broker":    "broker: {inputs: [{csv: {paths: [input.txt], batch_count: 2}}]}",
		"gzip":      "file: {paths: [input.gz], scanner: {decompress: {algorithm: gzip, into: {csv: {}}}}}",
		"auto":      "file: {paths: [input.csv], codec: auto}",
		"codec":     "sequence: {inputs: [{file: {paths: [input.gz], codec: gzip/csv}}]}",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			test(r, func(text, rest string, flags ...string) *process {
				var zipped bytes.Buffer
				zipper := gzip.NewWriter(&zipped)
				send(t, zipper, text)
				must(t, zipper.Close())
				r.write("input.gz", zipped.String())
				r.write("input.txt", text)
				r.write("input.csv", text)
				return r.scenario("input: {"+input+"}\n"+rest, flags...).feed(text)
			})
		})
	}
}

func TestCSVReadsAlikeHoweverItWasSaved(t *testing.T) {
	const want = `{"id":"1","note":"a, \"b\"\n \nc"}` + "\n" + `{"id":" 2","note":"d"}` + "\n"
	const quoted = `"a, ""b""` + "\n \nc" + `"`
	forEachCSVInput(t, func(_ *rig, prepare func(string, string, ...string) *process) {
		prepare("\ufeffid,note,,\r\n1,"+quoted+",,\r\n\r\n,,,\r\n 2,d,,", "").run(0).wantStdout(want)
		prepare(" \rid,note\r1,"+quoted+"\r 2,d\r", "").run(0).wantStdout(want)
	})
}

func TestBadCSVRowFailsAlone(t *testing.T) {
	forEachCSVInput(t, func(r *rig, prepare func(string, string, ...string) *process) {
		// The filter would take the bad rows, if it saw them.
		run := prepare("id,ok\n1,y\n4111\n2,y\n3,y,4111\n"+strings.Repeat("x", 5000)+"\n4,y\n",
			`pipeline: {processors: [{mapping: 'root = if this.ok.or("") == "y" { this.id } else { deleted() }'}]}`, "--max-message", "4KiB")
		run.run(3).wantStdout("1\n2\n4\n").wantStderr("line 3", "line 5", "line 6", "hint: ")
		if strings.Contains(run.stderr.String(), ",4111") {
			r.t.Error("the log quotes a row")
		}
		letters := r.letters()
		wantLetters(r.t, letters, "main", "4111", "3,y,4111")
		wantContains(r.t, "the reason", letters[0].Reason, `file "`, "line 3", "hint: ")
	})
}

func TestCSVThatCannotBeReadIsNamedAndKept(t *testing.T) {
	r := newRig(t)
	files := map[string]string{"a.csv": "s;n\na;1\n", "b.csv": "Title\ns,n\na,1\n", "c.csv": "s,n\n\"a,1\nb,2\n"}
	for name, text := range files {
		r.write(name, text)
	}
	r.write("d.csv", "s,n\nd,4\nbad\n")
	r.scenario(`input: {csv: {paths: ["*.csv"], delete_on_finish: true}}`).run(3).wantStdout(`{"n":"4","s":"d"}`+"\n").
		wantStderr("a.csv", "set delimiter", "b.csv", "title", "c.csv", "line 2")
	for name, text := range files {
		wantText(t, name, r.read(name), text)
	}
	wantText(t, "d.csv, whose bad row is a dead letter", r.read("d.csv"), "")
}

func TestCSVInputKeepsItsFieldsAndMetadata(t *testing.T) {
	r := newRig(t)
	r.write("a.csv", "z;a\n1;x\"y\n2;b\n3;c\n")
	run := func(fields, mapping string) *process {
		return r.scenario(`input: {csv: {paths: [a.csv], delimiter: ";", lazy_quotes: true, ` + fields + `}, processors: [{mapping: 'root = ` + mapping + `'}]}`).run(0)
	}
	const described = `[this.z, @header.join("+"), @path, @mod_time_unix.type(), @csv_row, batch_size()].map_each(v -> v.string()).join(" ")`
	run("", described).wantStdout("1 z+a a.csv number null 1\n2 z+a a.csv number null 1\n3 z+a a.csv number null 1\n")
	run("batch_count: 2", described).wantStdout("1 z+a a.csv number null 2\n2 z+a a.csv number null 2\n3 z+a a.csv number null 1\n")
	run("parse_header_row: false", "this.index(1)").wantStdout("a\nx\"y\nb\nc\n")
}

func TestFileIsKeptUntilItsRowsAreWritten(t *testing.T) {
	t.Parallel()
	const csv = "{csv: {paths: [a.csv], delete_on_finish: true}}"
	for name, config := range map[string]string{
		"whole input":   "input: " + csv,
		"broker":        "input: {broker: {inputs: [" + csv + "]}}",
		"join":          "input: " + joinOf(csv),
		"memory buffer": "input: " + csv + "\nbuffer: {memory: {}}",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("a.csv", "n\n1\n2\n")
			r.write("out", "a file, where the output needs a directory")
			run := r.scenario(config + "\noutput: {file: {path: out/rows, codec: append}}").start()
			run.awaitStderr("not a directory")
			wantText(t, "a.csv", r.read("a.csv"), "n\n1\n2\n")
			must(t, os.Remove(r.path("out")))
			run.wait(0)
			wantContains(t, "the output", r.read("out/rows"), `{"n":"1"}`, `{"n":"2"}`)
			wantText(t, "a.csv", r.read("a.csv"), "")
		})
	}
}

func TestRefusedBadRowKeepsItsFile(t *testing.T) {
	r := newRig(t)
	const csv, text = "{csv: {paths: [a.csv], delete_on_finish: true}}", "a,b\nbad\n"
	r.write("a.csv", text)
	for _, input := range []string{csv, "{broker: {inputs: [" + csv + "]}}"} {
		r.scenario("supervise: {on_error: reject}\ninput: " + input).run(3)
		wantText(t, "a.csv", r.read("a.csv"), text)
	}
}

func TestRowThatIsRefusedAfterItsWorkerDiedKeepsItsFile(t *testing.T) {
	r := newRig(t)
	const text = "n\n1\n"
	source := bentoGear("source", "input: {csv: {paths: ["+r.write("a.csv", text)+"], delete_on_finish: true}}")
	judge := commandGear("g", "subprocess", "on_error: reject", "sh", "-c", `while read -r line; do until [ -e go ]; do sleep 0.01; done; echo no >&2; done`)
	run := r.scenario(wired(source+judge+stdoutSink, "source.out > g.in", "g.out > print.in")).start()
	r.await("g", "to hold the row", func(g supervisor.GearStatus) bool { return g.InFlight > 0 })
	r.kill("source")
	r.write("go", "")
	run.wait(3)
	wantText(t, "a.csv", r.read("a.csv"), text)
}

// joinOf returns an input that joins the rows of others by n, and reads each twice for it.
func joinOf(inputs string) string {
	return "{sequence: {sharded_join: {type: full-outer, id_path: n, iterations: 2}, inputs: [" + inputs + "]}}"
}

func TestFileIsKeptIfItsJoinIsStopped(t *testing.T) {
	r := newRig(t)
	const text = "n\n1\n2\n"
	r.write("a.csv", text)
	join := joinOf(`{csv: {paths: [a.csv], delete_on_finish: true}}, ` +
		`{generate: {interval: 10ms, mapping: 'root = {}'}, processors: [log: {level: WARN, message: past the file}]}`)
	run := r.scenario("input: " + join).start()
	run.awaitStderr("past the file")
	run.signal(syscall.SIGTERM).wait(0).wantStdout("")
	wantText(t, "a.csv", r.read("a.csv"), text)
	r.scenario("input: {read_until: {check: 'true', input: "+join+"}}").run(1).wantStderr("sharded_join", "remove delete_on_finish")
	_, api := r.serveDynamic(dynamicIn)
	wantContains(t, "the reply", api.want(400, "POST /inputs/x", join), "remove delete_on_finish")
}

func TestCSVInputNeedsAFile(t *testing.T) {
	r := newRig(t)
	r.scenario(`input: {csv: {paths: ["*.csv"]}}`).run(1).wantStderr("no file matches", "*.csv", "hint: ")
	r.scenario(`input: {broker: {inputs: [csv: {paths: ["*.csv"]}]}}`).run(1).wantStderr("no file matches")
	r.scenario(`input: {file: {paths: ["*.csv"], scanner: {csv: {}}}}`).run(0)
}

func TestCodecThatWouldNotCheckItsCSVIsRefused(t *testing.T) {
	r := newRig(t)
	for _, codec := range []string{"csv/multipart", "tar/csv"} {
		r.scenario("input: {file: {paths: [a.csv], codec: "+codec+"}}").run(1).wantStderr(codec, "scanner: {csv: {}}")
	}
}
