package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/supervisor"
)

// kafkaKinds has the start of each component's fields, up to its brokers.
var kafkaKinds = map[string]string{"kafka": "kafka: {addresses", "kafka_franz": "kafka_franz: {seed_brokers"}

// A kafkaRig has a broker with the topics in and out.
type kafkaRig struct {
	*rig
	broker     *servers.Kafka
	ctx        context.Context
	kind       string
	partitions int
}

func newKafkaRig(r *rig, kind string, partitions int32, options servers.KafkaOptions) kafkaRig {
	broker, err := servers.StartKafka(options, map[string]int32{"in": partitions, "out": partitions})
	must(r.t, err)
	r.t.Cleanup(broker.Close)
	ctx, cancel := context.WithTimeout(r.t.Context(), 5*patience)
	r.t.Cleanup(cancel)
	return kafkaRig{rig: r, broker: broker, ctx: ctx, kind: kind, partitions: int(partitions)}
}

func (k kafkaRig) component(fields string) string {
	return fmt.Sprintf("%s: ['%s'], %s}", k.kind, k.broker.Address, fields)
}

func (k kafkaRig) input(fields string) string {
	return "input: {" + k.component("topics: [in], consumer_group: g, "+fields) + "}"
}

func (k kafkaRig) output(fields string) string {
	return "output: {" + k.component("topic: out, "+fields) + "}"
}

func (k kafkaRig) start(config, supervise string) *process {
	return k.scenario("gears:\n" + bentoGear("main", config, "supervise: {"+supervise+"}")).start()
}

// fill writes numbers to the topic in, each to the partition that is its remainder.
func (k kafkaRig) fill(first, last int) {
	var records []*kgo.Record
	for n := first; n <= last; n++ {
		records = append(records, &kgo.Record{Topic: "in", Partition: int32(n % k.partitions), Value: []byte(strconv.Itoa(n))})
	}
	must(k.t, k.broker.Produce(k.ctx, records...))
}

// committed sums up the group's offsets.
func (k kafkaRig) committed() (sum int64) {
	offsets, err := k.broker.Committed(k.ctx, "g", "in")
	must(k.t, err)
	for _, offset := range offsets {
		sum += offset
	}
	return sum
}

func (k kafkaRig) written() []*kgo.Record {
	records, err := k.broker.Records(k.ctx, "out")
	must(k.t, err)
	return records
}

func (k kafkaRig) writtenLines() string {
	var lines strings.Builder
	for _, record := range k.written() {
		fmt.Fprintf(&lines, "%s\n", record.Value)
	}
	return lines.String()
}

func (k kafkaRig) awaitWritten(count int64) {
	k.t.Helper()
	client, err := k.broker.Client()
	must(k.t, err)
	defer client.Close()
	eventually(k.t, fmt.Sprint(count, " records"), func() bool {
		got, err := k.broker.Count(k.ctx, client, "out")
		return err == nil && got >= count
	})
}

func (k kafkaRig) awaitLines(file string, count int) {
	k.t.Helper()
	eventually(k.t, fmt.Sprint(count, " lines in ", file), func() bool { return strings.Count(k.read(file), "\n") >= count })
}

func TestKafkaLosesNothingAndKeepsOrderThroughKills(t *testing.T) {
	const round, total = 25_000, 100_000
	inRigs(t, kafkaKinds, func(r *rig, kind string) {
		k := newKafkaRig(r, kind, 4, servers.KafkaOptions{Persist: true})
		session := map[bool]string{true: "group: {session_timeout: 3s, heartbeat_interval: 300ms}"}[kind == kafkaKinds["kafka"]]
		config := k.input("commit_period: 100ms, "+session) + ", " + k.output("partitioner: manual, partition: '${! @kafka_partition }'")
		run := k.start(config, "")
		// Each kill comes as soon as some of a round has been written.
		for i, kill := range []func(){
			func() { k.kill("main") },
			func() {
				k.broker.Kill()
				must(k.t, k.broker.Start())
			},
			func() {
				run.signal(syscall.SIGKILL).wait(-1)
				run = k.start(config, "")
			},
			func() {},
		} {
			before := int64(len(k.written()))
			k.fill(i*round, (i+1)*round-1)
			k.awaitWritten(before + 1000)
			kill()
			eventually(k.t, "the round's commits", func() bool { return k.committed() == int64(i+1)*round })
		}
		run.signal(syscall.SIGTERM).wait(0)

		next := []int{0, 1, 2, 3}
		for _, record := range k.written() {
			switch n, _ := strconv.Atoi(string(record.Value)); {
			case n == next[record.Partition]:
				next[record.Partition] += k.partitions
			case n > next[record.Partition]:
				k.t.Fatalf("%d has come before %d", n, next[record.Partition])
			}
		}
		if slices.Min(next) < total {
			k.t.Errorf("the partitions end before %v", next)
		}
		wantLetters(k.t, k.letters(), "main")
	})
}

func TestKafkaSuccessorDoesNotWaitOutTheSession(t *testing.T) {
	k := newKafkaRig(newRig(t), kafkaKinds["kafka"], 1, servers.KafkaOptions{})
	run := k.start(k.input("commit_period: 10ms, group: {session_timeout: 5m, rebalance_timeout: 5m}")+", output: {file: {path: got}}", "")
	for n := 1; n <= 3; n++ {
		k.fill(n, n)
		eventually(t, "a commit", func() bool { return k.committed() == int64(n) })
		if n < 3 {
			k.kill("main")
		}
	}
	run.signal(syscall.SIGTERM).wait(0)
	wantText(t, "what was read", k.read("got"), numbers(1, 3))
}

func TestKafkaDrainCommitsAndLeavesTheGroup(t *testing.T) {
	k := newKafkaRig(newRig(t), kafkaKinds["kafka"], 1, servers.KafkaOptions{})
	const fields = "commit_period: 1h, group: {session_timeout: 5m, rebalance_timeout: 5m}"
	k.fill(1, 3000)
	run := k.start(k.input(fields)+", output: {file: {path: got}}", "")
	k.awaitLines("got", 1)
	run.signal(syscall.SIGTERM).wait(0)
	if lines := strings.Count(k.read("got"), "\n"); k.committed() != int64(lines) {
		t.Errorf("it has written %d, and committed %d", lines, k.committed())
	}
	k.fill(3001, 3005)
	run = k.start(k.input(fields)+", output: {file: {path: got}}", "")
	k.awaitLines("got", 3005)
	run.signal(syscall.SIGTERM).wait(0)
	wantText(t, "what was read", k.read("got"), numbers(1, 3005))
}

func TestKafkaSlowGearCausesNoRedelivery(t *testing.T) {
	k := newKafkaRig(newRig(t), kafkaKinds["kafka"], 1, servers.KafkaOptions{})
	k.fill(1, 3000)
	run := k.start(k.input("group: {session_timeout: 6s, heartbeat_interval: 100ms, rebalance_timeout: 1s}")+
		`, pipeline: {processors: [sleep: {duration: '${! if this == 2 { "8s" } else { "0s" } }'}]}, output: {file: {path: got}}`, "")
	eventually(t, "the last commit", func() bool { return k.committed() == 3000 })
	run.signal(syscall.SIGTERM).wait(0)
	wantText(t, "what was read", k.read("got"), numbers(1, 3000))
}

func TestKafkaKeepsARefusedRecordButNotADeadLetter(t *testing.T) {
	k := newKafkaRig(newRig(t), kafkaKinds["kafka_franz"], 1, servers.KafkaOptions{})
	k.fill(1, 5)
	config := k.input("") + `, pipeline: {processors: [mapping: 'root = if this == 3 { throw("no") }']}, output: {file: {path: got}}`
	run := k.start(config, "on_error: reject")
	k.awaitLines("got", 4)
	run.signal(syscall.SIGTERM).wait(3).wantStderr("stay at offset 2")
	run = k.start(config, "")
	k.awaitLines("got", 6)
	run.signal(syscall.SIGTERM).wait(0)
	wantText(t, "what was read", k.read("got"), "1\n2\n4\n5\n4\n5\n")
	wantLetters(t, k.letters(), "main", "3")
	if got := k.committed(); got != 5 {
		t.Errorf("it has committed %d", got)
	}
}

func TestKafkaBatchesArePerPartitionAndFailWhole(t *testing.T) {
	k := newKafkaRig(newRig(t), kafkaKinds["kafka"], 2, servers.KafkaOptions{})
	k.fill(0, 12)
	run := k.start(k.input(`batching: {count: 3, processors: [mapping: 'root = if this == 8 { throw("no") }']}`)+
		", pipeline: {processors: [archive: {format: json_array}]}, output: {file: {path: got}}", "")
	eventually(t, "the commits", func() bool { return k.committed() == 12 })
	run.signal(syscall.SIGTERM).wait(0)
	wantText(t, "the batches", strings.Join(slices.Sorted(strings.FieldsSeq(k.read("got"))), " "), "[0,2,4] [1,3,5] [6,10] [7,9,11]")
	wantLetters(t, k.letters(), "main", "8")
}

func TestKafkaOutageIsUnhealthyAndFailsNothing(t *testing.T) {
	inRigs(t, map[string]bool{"input": true, "output": false}, func(r *rig, reads bool) {
		k := newKafkaRig(r, kafkaKinds["kafka_franz"], 1, servers.KafkaOptions{Persist: true})
		config := k.output("")
		if reads {
			config = k.input("") + ", output: {file: {path: got}}"
		}
		run := k.scenario("gears:\n" + bentoGear("main", map[bool]string{false: "input: {stdin: {}}, "}[reads]+config, "supervise: {timeout: 1s}"))
		stdin := run.openStdin()
		run.start()
		k.await("main", "to be connected", func(g supervisor.GearStatus) bool { return g.Ready })
		k.broker.Kill()
		if !reads {
			send(k.t, stdin, numbers(1, 5000))
		}
		gear := k.await("main", "to be unhealthy", func(g supervisor.GearStatus) bool {
			return !g.Healthy && !g.Ready && strings.Contains(g.Detail, "connection refused")
		})
		must(k.t, k.broker.Start())
		got := k.writtenLines
		if reads {
			k.fill(1, 5000)
			k.awaitLines("got", 5000)
			got = func() string { return k.read("got") }
		} else {
			k.awaitWritten(5000)
		}
		k.await("main", "to be healthy in the same worker", func(g supervisor.GearStatus) bool { return g.Healthy && g.Ready && g.Restarts == gear.Restarts })
		run.signal(syscall.SIGTERM).wait(0)
		wantText(k.t, "what came through", got(), numbers(1, 5000))
		wantLetters(k.t, k.letters(), "main")
	})
}

func TestKafkaFallbackGetsItsTurn(t *testing.T) {
	inRigs(t, map[string]syscall.Signal{"dead": syscall.SIGKILL, "silent": syscall.SIGSTOP}, func(r *rig, signal syscall.Signal) {
		k := newKafkaRig(r, kafkaKinds["kafka"], 1, servers.KafkaOptions{})
		run := k.scenario("input: {stdin: {}}\noutput: {fallback: [" + k.component("topic: out") + ", file: {path: spare}]}")
		stdin := run.openStdin()
		run.start()
		k.await("main", "to be connected", func(g supervisor.GearStatus) bool { return g.Ready })
		k.broker.Signal(signal)
		send(k.t, stdin, numbers(1, 5000))
		must(k.t, stdin.Close())
		run.wait(0)
		wantText(k.t, "the fallback's file", k.read("spare"), numbers(1, 5000))
	})
}

func TestKafkaBadMessageFailsAlone(t *testing.T) {
	k := newKafkaRig(newRig(t), kafkaKinds["kafka_franz"], 1, servers.KafkaOptions{})
	large := strings.Repeat("x", 3000)
	k.write("in", numbers(1, 500)+large+"\n"+numbers(501, 900))
	k.start("input: {file: {paths: [in]}}, "+k.output("max_message_bytes: 2KB"), "").wait(3)
	wantText(t, "the topic", k.writtenLines(), numbers(1, 900))
	wantLetters(t, k.letters(), "main", large)
}

func TestKafkaLoginOverTLS(t *testing.T) {
	type login struct{ kind, mechanism, field string }
	inRigs(t, map[string]login{
		"PLAIN":         {"kafka", "PLAIN", "sasl: {mechanism: %s, user: me, password: %s}"},
		"SCRAM-SHA-256": {"kafka", "SCRAM-SHA-256", "sasl: {mechanism: %s, user: me, password: %s}"},
		"SCRAM-SHA-512": {"kafka_franz", "SCRAM-SHA-512", "sasl: [{mechanism: %s, username: me, password: %s}]"},
	}, func(r *rig, l login) {
		writeCertificate(r, "broker")
		k := newKafkaRig(r, kafkaKinds[l.kind], 1, servers.KafkaOptions{
			Mechanism: l.mechanism, User: "me", Password: "sesame", CertFile: r.path("broker.pem"), KeyFile: r.path("broker.key"),
		})
		const trusted = "tls: {enabled: true, root_cas_file: broker.pem}, "
		right, file := fmt.Sprintf(l.field, l.mechanism, "sesame"), "input: {file: {paths: ["+k.write("in", "1\n")+"]}}, "
		for _, fields := range []string{trusted + fmt.Sprintf(l.field, l.mechanism, "sesame-2"), "tls: {enabled: true}, " + right} {
			run := k.start(k.input(fields)+", "+k.output(fields), "timeout: 1s")
			gear := k.await("main", "to be turned away", func(g supervisor.GearStatus) bool {
				return !g.Healthy && strings.Contains(g.Detail, "the server of its kafka")
			})
			status := k.command("status", "main").run(3).stdout.String()
			run.signal(syscall.SIGTERM).wait(0).wantStderr("no broker answers")
			k.wantNoPassword(run)
			if strings.Contains(status+gear.Detail, "sesame") {
				k.t.Errorf("its status says %s", status)
			}
		}
		k.start(file+k.output(trusted+right), "").wait(0)
		k.start("input: {read_until: {check: 'true', input: {"+k.component("topics: [out], consumer_group: g, "+trusted+right)+"}}}, output: {stdout: {}}", "").
			wait(0).wantStdout("1\n")
	})
}

// kcat shares no code with our client or with kfake.
func TestKafkaAgreesWithKcat(t *testing.T) {
	needs(t, "kcat")
	inRigs(t, map[string]string{"gzip": "gzip", "snappy": "snappy", "lz4": "lz4", "zstd": "zstd"}, func(r *rig, codec string) {
		k := newKafkaRig(r, kafkaKinds["kafka_franz"], 7, servers.KafkaOptions{})
		kcat := func(args ...string) *process {
			return k.prepare(exec.Command("kcat", append([]string{"-q", "-b", k.broker.Address}, args...)...))
		}
		lines := "tombstone:\n"
		for n := range 200 {
			lines += fmt.Sprintf("%s%d:%s\n", strings.Repeat("é", n%9), n, strings.Repeat("body", 1+n))
		}
		kcat("-P", "-t", "in", "-K:", "-Z", "-z", codec, "-H", "h=ü", "-X", "partitioner=murmur2_random").feed(lines).run(0)
		run := k.start(k.input("")+", "+k.output("key: '${! @kafka_key }', metadata: {include_patterns: ['^h$']}, compression: "+codec), "")
		k.awaitWritten(201)
		run.signal(syscall.SIGTERM).wait(0)
		dump := func(topic string) string {
			text := kcat("-C", "-e", "-t", topic, "-X", "check.crcs=true", "-X", "fetch.wait.max.ms=10", "-f", `%p %o %k %S %s %h\n`).run(0).stdout.String()
			return strings.Join(slices.Sorted(strings.Lines(text)), "")
		}
		wantText(k.t, "the copy", dump("out"), dump("in"))
		kcat("-P", "-t", "in").feed("new\n").run(0)
		kcat("-G", "g", "-c", "1", "-X", "auto.offset.reset=earliest", "in").run(0).wantStdout("new\n")
	})
}

func TestKafkaCheckNamesWhatIsLacking(t *testing.T) {
	r := newRig(t)
	for _, config := range []string{
		"input: {kafka: {addresses: ['127.0.0.1:1'], topics: ['t:0'], sasl: {oauth2: {enabled: false}}}}",
		"input: {kafka_franz: {seed_brokers: ['127.0.0.1:1'], topics: [t], rate_limit: r}}",
		"output: {kafka_franz: {seed_brokers: ['127.0.0.1:1'], topic: t, sasl: [{mechanism: OAUTHBEARER}]}}",
	} {
		r.command("check", r.write("c.yaml", config)).run(1).wantStderr("engine")
	}
}

func TestKafkaTestBrokerIsNotInTheProduct(t *testing.T) {
	needs(t, "go")
	t.Parallel()
	packages, err := exec.Command("go", "list", "-deps", "../cmd/gearbox").Output()
	must(t, err)
	if text := string(packages); strings.Contains(text, "kfake") || !strings.Contains(text, "franz-go/pkg/kgo") {
		t.Error("the command has kfake, or no client")
	}
}
