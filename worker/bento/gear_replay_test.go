package bento_test

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/supervisor"
)

// replayer runs one config after another on one state directory, and replays all letters in each but the first.
type replayer struct {
	t    *testing.T
	home *rig
	// edit, if set, changes each letter before it is queued.
	edit    func(*deadletter.Letter)
	letters int
}

func newReplayer(t *testing.T) *replayer { return &replayer{t: t, home: newRig(t, "{}")} }

// run returns the lines of the run's stdout and of its file "out".
func (p *replayer) run(config, stdin string) []string {
	p.t.Helper()
	r := newRig(p.t, strings.ReplaceAll(config, "@DIR@", p.home.dir))
	r.dir = p.home.dir
	if err := <-r.start(stdin).ended; err != nil && !errors.Is(err, supervisor.ErrMessagesFailed) {
		p.t.Fatal(err)
	}
	var letters []deadletter.Letter
	store := r.whole.DeadLetters()
	must(p.t, store.List(r.ctx, deadletter.Filter{}, true, func(letter deadletter.Letter) error {
		if letter.Queued = true; p.edit != nil {
			p.edit(&letter)
		}
		letters = append(letters, letter)
		return nil
	}))
	if p.letters = len(letters); p.letters > 0 {
		must(p.t, store.Put(r.ctx, letters))
	}
	must(p.t, r.whole.Close())
	lines := sorted(linesOf(r.stdout.String() + r.read("out")))
	_ = os.Remove(r.path("out"))
	return lines
}

const (
	parts       = "{unarchive: {format: json_array}}"
	fromStdin   = "input: {stdin: {}}\n"
	toStdout    = "output: {stdout: {}}\n"
	splitInPipe = "pipeline: {processors: [" + parts + ", STEP]}\n"
)

// failingAbove returns config with a STEP that fails on the numbers above a limit.
func failingAbove(config, limit string) string {
	return strings.Replace(config, "STEP", `{mapping: 'root = if this > `+limit+` { throw("no") }'}`, 1)
}

func TestGearReplaysOnlyThePartsThatHadNotGoneOn(t *testing.T) {
	each(t, map[string]string{
		"stdout":      fromStdin + splitInPipe + toStdout,
		"threads":     fromStdin + "pipeline: {threads: 2, processors: [" + parts + ", {split: {}}, STEP]}\n" + toStdout,
		"file":        fromStdin + splitInPipe + "output: " + toFile,
		"own output":  fromStdin + splitInPipe + "output: {retry: {output: " + toFile + "}}",
		"own input":   "input: {sequence: {inputs: [{file: {paths: ['@DIR@/stdin']}}]}}\n" + splitInPipe + toStdout,
		"reordered":   fromStdin + "pipeline: {processors: [" + parts + ", STEP, {group_by: [{check: errored()}]}]}\n" + toStdout,
		"reject":      fromStdin + splitInPipe + "output: {switch: {cases: [{check: errored(), output: {reject: no}}, {output: {stdout: {}}}]}}",
		"fails later": fromStdin + "pipeline: {processors: [" + parts + "]}\noutput: {stdout: {}, processors: [STEP]}",
		"split later": fromStdin + "output: {stdout: {}, processors: [" + parts + ", {split: {size: 2}}, STEP]}",
		"split twice": fromStdin + "pipeline: {processors: [{mapping: 'root = [this.slice(0, 2), this.slice(2)]'}, " + parts + "]}\n" +
			"output: {stdout: {}, processors: [" + parts + ", STEP]}",
		"policy": fromStdin + "output: {broker: {batching: {count: 9, period: 10ms, processors: [" + parts + ", STEP]}, outputs: [{stdout: {}}]}}",
		"window": fromStdin + "buffer: {system_window: {size: 50ms}}\n" + splitInPipe + toStdout,
		"memory": fromStdin + "buffer: {memory: {}}\n" + splitInPipe + toStdout,
	}, func(t *testing.T, config string) {
		p := newReplayer(t)
		same(t, "the first run", p.run(failingAbove(config, "1"), "[1,3,2,1]\n"), "1", "1")
		same(t, "a replay that mends nothing", p.run(failingAbove(config, "1"), ""))
		same(t, "one that mends a part", p.run(failingAbove(config, "2"), ""), "2")
		if same(t, "the last", p.run(failingAbove(config, "3"), ""), "3"); p.letters != 0 {
			t.Errorf("%d letters are left", p.letters)
		}
	})
}

func TestGearReplaysEveryPartWhereItCannotTell(t *testing.T) {
	const config = fromStdin + splitInPipe + toStdout
	each(t, map[string]struct {
		edit         func(*deadletter.Letter)
		second, want string
	}{
		"an old letter":   {func(l *deadletter.Letter) { l.Progress = nil }, config, "1 2 3"},
		"another payload": {func(l *deadletter.Letter) { l.Payload = []byte("[1,3,0]") }, config, "0 1 3"},
		"another number":  {nil, strings.Replace(config, "STEP", "{insert_part: {content: '0'}}", 1), "0 1 2 3"},
	}, func(t *testing.T, c struct {
		edit         func(*deadletter.Letter)
		second, want string
	}) {
		p := newReplayer(t)
		p.edit = c.edit
		same(t, "the first run", p.run(failingAbove(config, "2"), "[1,3,2]\n"), "1", "2")
		same(t, "the replay", p.run(failingAbove(c.second, "9"), ""), strings.Fields(c.want)...)
	})
}

func TestGearReplaysThePartsThatWereRefused(t *testing.T) {
	t.Parallel()
	url := newServer(t, func(body string) int {
		return map[bool]int{true: http.StatusBadRequest, false: http.StatusOK}[body == "2"]
	})
	const config = fromStdin + "supervise: {retry_for: 1ms}\npipeline: {processors: [" + parts + ", {split: {}}]}\n"
	p := newReplayer(t)
	// What is bound for stdout stays with the refused answer, so only 1 has gone on.
	same(t, "the first run", p.run(config+"output: {switch: {cases: [{check: this < 3, output: {http_client: {retries: 0, url: '"+url+"'}}}, {output: {stdout: {}}}]}}", "[1,2,3]\n"))
	same(t, "the replay", p.run(config+toStdout, ""), "2", "3")
}

func TestGearReplaysAPartThatOneOfTwoOutputsNeverGot(t *testing.T) {
	t.Parallel()
	const config = fromStdin + "pipeline: {processors: [" + parts + "]}\n"
	const picky = "{switch: {cases: [{check: this == 2, output: {reject: no}}, {output: {drop: {}}}]}}"
	p := newReplayer(t)
	same(t, "the first run", p.run(config+"output: {broker: {pattern: fan_out_sequential_fail_fast, outputs: ["+picky+", "+toFile+"]}}", "[1,2,3]\n"), "1", "3")
	same(t, "the replay", p.run(config+toStdout, ""), "2")
}

func TestGearGivesReplayedPartsIDsOfTheirOwn(t *testing.T) {
	t.Parallel()
	const config = `
gears:
  - {name: a, type: bento, config: {bento: {input: {stdin: {}}, pipeline: {processors: [` + parts + `, STEP]}}}}
  - {name: b, type: bento, config: {bento: {output: {stdout: {}}, pipeline: {processors: [{mapping: root = @flux_id}]}}}}
wires: [{from: a.out, to: b.in}]`
	p, ids := newReplayer(t), map[string]bool{}
	for i, stdin := range []string{"[0,0,1,1,2,3]\n", "", "", ""} {
		for _, id := range p.run(failingAbove(config, string(rune('0'+i))), stdin) {
			ids[id] = true
		}
	}
	if len(ids) != 6 {
		t.Errorf("six parts had these IDs: %v", ids)
	}
}
