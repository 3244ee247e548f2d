package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A ledger is a connector whose server is the working directory. It is away while that has a file called away, and
// refuses the body "bad". It notes each call as a line of the file that is named after its sort.
type ledger struct {
	host *connector.Host
	url  string
	read bool
}

func init() {
	spec := func() *service.ConfigSpec {
		return service.NewConfigSpec().Field(service.NewStringField("url").Default("ledger://user:sesame@here"))
	}
	open := func(conf *service.ParsedConfig, host *connector.Host) (*ledger, error) {
		url, err := conf.FieldString("url")
		if !strings.HasPrefix(url, "ledger:") {
			err = fmt.Errorf("%s is no ledger's address", url)
		}
		return &ledger{host: host, url: url}, err
	}
	traits := connector.Traits{Coalesces: true, Lacks: []string{"ink"}}
	connector.RegisterInput("ledger", spec(), traits, func(c *service.ParsedConfig, h *connector.Host) (connector.Reader, error) { return open(c, h) })
	connector.RegisterOutput("ledger", spec(), traits, func(c *service.ParsedConfig, h *connector.Host) (connector.Writer, error) { return open(c, h) })
	connector.RegisterProcessor("ledger", spec(), traits, func(c *service.ParsedConfig, h *connector.Host) (connector.Processor, error) { return open(c, h) })
}

func (*ledger) note(file string, words []string) {
	if f, err := os.OpenFile(file, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600); err == nil {
		fmt.Fprintln(f, strings.Join(words, " "))
		_ = f.Close()
	}
}

func (l *ledger) Ping(context.Context) error {
	if _, err := os.Stat("away"); err == nil {
		return connector.Outage(errors.New("cannot reach " + l.url))
	}
	return nil
}

func (l *ledger) Connect(ctx context.Context) error { return l.Ping(ctx) }
func (*ledger) Close(context.Context) error         { return nil }

func (l *ledger) Read(context.Context, int) (connector.Messages, error) {
	if l.read {
		return connector.Messages{}, service.ErrEndOfInput
	}
	l.read = true
	batch := service.MessageBatch{service.NewMessage([]byte("1")), service.NewMessage([]byte("bad")), service.NewMessage([]byte("3"))}
	return connector.Messages{Batch: batch, Settle: func(refused []bool) { l.note("settles", []string{fmt.Sprint(refused)}) }}, nil
}

func (l *ledger) Write(ctx context.Context, batch service.MessageBatch) []error {
	if err := l.Ping(ctx); err != nil {
		return connector.Each(len(batch), err)
	}
	var written []string
	errs := make([]error, len(batch))
	for i, msg := range batch {
		if body, _ := msg.AsBytes(); string(body) == "bad" {
			errs[i] = connector.Final(errors.New(l.url + " will not have it"))
		} else {
			written = append(written, string(body))
		}
	}
	l.note("writes", written)
	return errs
}

func (l *ledger) Process(ctx context.Context, batch service.MessageBatch) {
	err := l.host.Outwait(ctx, func() error { return l.Ping(ctx) })
	l.note("lookups", []string{strconv.Itoa(len(batch))})
	for _, msg := range batch {
		switch body, _ := msg.AsBytes(); {
		case err != nil:
			msg.SetError(err)
		case string(body) == "bad":
			msg.SetError(errors.New(l.url + " does not know it"))
		default:
			msg.SetBytes(slices.Concat(body, []byte("0")))
		}
	}
}

func (r *rig) wantNoPassword(run *process) {
	r.t.Helper()
	if text := run.stderr.String() + fmt.Sprint(r.letters()); strings.Contains(text, "sesame") {
		r.t.Errorf("the password is in %s", text)
	}
}

func TestWaitingWritesCoalesceAndABadOneFailsAlone(t *testing.T) {
	r := newRig(t)
	r.write("in", numbers(1, 5000)+"bad\n"+numbers(5001, 9000))
	run := r.scenario("input: {file: {paths: [in]}}\noutput: {ledger: {}}").run(3)
	wantText(t, "what was written", strings.Join(strings.Fields(r.read("writes")), "\n")+"\n", numbers(1, 9000))
	if writes := strings.Count(r.read("writes"), "\n"); writes > 3000 {
		t.Errorf("it took %d writes", writes)
	}
	wantLetters(t, r.letters(), "main", "bad")
	r.wantNoPassword(run)
}

func TestWaitingLookupsCoalesceWithTheSameResults(t *testing.T) {
	inRigs(t, map[string]string{
		"alone":       "ledger: {}",
		"in a branch": "branch: {request_map: root = content(), processors: [ledger: {}], result_map: root = content()}",
	}, func(r *rig, step string) {
		r.write("in", numbers(1, 5000)+"bad\n"+numbers(5001, 9000))
		const even = `mapping: 'root = if content().string().has_suffix("1") { deleted() }'`
		run := r.scenario("input: {file: {paths: [in]}}\npipeline: {processors: [" + even + ", " + step + `, mapping: 'root = content() + "!"']}`).run(3)
		var want strings.Builder
		for n := 1; n <= 9000; n++ {
			if n%10 != 1 {
				fmt.Fprintf(&want, "%d0!\n", n)
			}
		}
		run.wantStdout(want.String())
		if lookups := strings.Count(r.read("lookups"), "\n"); lookups > 3000 {
			r.t.Errorf("it took %d lookups", lookups)
		}
		wantLetters(r.t, r.letters(), "main", "bad")
		r.wantNoPassword(run)
	})
}

func TestOutageIsUnhealthyButNoHangAndFailsNothing(t *testing.T) {
	const file = "input: {file: {paths: [in]}}, "
	inRigs(t, map[string]string{
		"output":    file + "output: {ledger: {}}",
		"processor": file + "pipeline: {processors: [ledger: {}, catch: []]}, output: {ledger: {}}",
		"input":     "input: {ledger: {}}, pipeline: {processors: [mapping: 'root = this.catch(deleted())']}, output: {file: {path: writes}}",
	}, func(r *rig, config string) {
		r.write("in", "1\n3\n")
		r.write("away", "")
		run := r.scenario("gears:\n" + bentoGear("main", config, "supervise: {timeout: 1s}")).start()
		gear := r.await("main", "to be unhealthy", func(g supervisor.GearStatus) bool { return !g.Healthy && strings.Contains(g.Detail, "no progress") })
		if gear.Restarts > 0 || gear.Ready && !strings.Contains(config, "catch") || strings.Contains(gear.Detail, "sesame") {
			r.t.Errorf("its status is %+v", gear)
		}
		must(r.t, os.Remove(r.path("away")))
		run.wait(0)
		if strings.HasPrefix(config, file) {
			run.wantStderr("gearbox status")
		}
		wantText(r.t, "what was written", strings.Join(strings.Fields(strings.ReplaceAll(r.read("writes"), "0", "")), " "), "1 3")
		r.wantNoPassword(run)
	})
}

func TestOutageFailsMessagesAfterRetryForOrGoesToAFallback(t *testing.T) {
	type outcome struct {
		config string
		code   int
	}
	inRigs(t, map[string]outcome{
		"output":    {"output: {ledger: {}}", 3},
		"processor": {"pipeline: {processors: [ledger: {}]}, output: {drop: {}}", 3},
		"fallback":  {"output: {fallback: [ledger: {}, file: {path: spare}]}", 0},
	}, func(r *rig, want outcome) {
		r.write("in", "1\n2\n")
		r.write("away", "")
		run := r.scenario("gears:\n" + bentoGear("main", "input: {file: {paths: [in]}}, "+want.config, "supervise: {retry_for: 100ms}")).run(want.code)
		if want.code == 0 {
			wantText(r.t, "the fallback's file", r.read("spare"), "1\n2\n")
		} else {
			wantLetters(r.t, r.letters(), "main", "1", "2")
		}
		r.wantNoPassword(run)
	})
}

func TestMessagesOfOneReadAreSettledEachByItself(t *testing.T) {
	r := newRig(t)
	const config = `input: {ledger: {}}, pipeline: {processors: [mapping: 'root = [this, batch_size()]']}, output: {stdout: {}}`
	r.scenario("gears:\n" + bentoGear("main", config, "supervise: {on_error: reject}")).run(3).wantStdout("[1,1]\n[3,1]\n")
	wantText(t, "what the input was told", r.read("settles"), "[false true false]\n")
}

func TestDrainEndsAGearWhoseServersAreAway(t *testing.T) {
	r := newRig(t)
	r.write("away", "")
	run := r.scenario("input: {ledger: {}}\noutput: {ledger: {}}").start()
	r.await("main", "to wait", func(g supervisor.GearStatus) bool { return g.State == supervisor.Waiting })
	run.signal(syscall.SIGTERM).wait(0)
}

func TestCheckReadsAConnectorsConfigAndNamesWhatItLacks(t *testing.T) {
	r := newRig(t)
	for config, want := range map[string]string{
		"input: {ledger: {ink: red}}":                  "supervise: {engine:",
		"input: {ledger: {url: 'x://u:sesame@h'}}":     "x://u:***@h is no ledger's address",
		"output: {ledger: {url: 'x://u:sesame@h'}}":    "x://u:***@h is no ledger's address",
		"pipeline: {processors: [ledger: {ink: red}]}": "supervise: {engine:",
	} {
		r.command("check", r.write("c.yaml", config)).run(1).wantStderr(want)
	}
	r.command("check", r.write("c.yaml", "input: {ledger: {}}\noutput: {ledger: {}}")).run(0)
	wantText(t, "what the check did", r.read("settles")+r.read("writes"), "")
}
