package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/supervisor"
)

// liveRun is a run whose stdin gets numbered lines without pause, from gear "source" on.
type liveRun struct {
	*rig
	run  *process
	sent atomic.Int64
	// lead is how far the input may be ahead of the output, so that a slow machine piles nothing up.
	lead atomic.Int64
	stop chan struct{}
	done chan error
}

// piped is a scenario of gear "source", which reads stdin, gear "print", and more gears.
// Wires are written "a>b", or "a=b" for the guaranteed lane, with spaces between them.
func piped(wires string, gears ...string) string {
	return wiredUp(wires, append(gears,
		"{name: source, type: bento, config: {bento: {input: {stdin: {}}}}}", printGear)...)
}

const printGear = "{name: print, type: bento, config: {bento: {output: {stdout: {}}}}}"

func wiredUp(wires string, gears ...string) string {
	var list []string
	for wire := range strings.FieldsSeq(wires) {
		at := strings.IndexAny(wire, ">=")
		list = append(list, fmt.Sprintf("{from: %s.out, to: %s.in, lane: %s}", wire[:at], wire[at+1:], map[byte]string{'>': "hot", '=': "guaranteed"}[wire[at]]))
	}
	return fmt.Sprintf("gears:\n  - %s\nwires: [%s]\n", strings.Join(gears, "\n  - "), strings.Join(list, ", "))
}

// sedTagger and bentoTagger are gears that add a word to each line.
func sedTagger(name, tag string, supervise ...string) string {
	return fmt.Sprintf("{name: %s, type: exec, config: {name: sed, args: [-u, 's/$/ %s/']}, supervise: {%s}}", name, tag, strings.Join(supervise, ", "))
}

func bentoTagger(name, tag string) string {
	return fmt.Sprintf(`{name: %s, type: bento, config: {bento: {pipeline: {processors: [{mapping: 'root = content() + " %s"'}]}}}}`, name, tag)
}

func startLive(r *rig, scenario string, flags ...string) *liveRun {
	l := &liveRun{rig: r, run: r.scenario(scenario, flags...), stop: make(chan struct{}), done: make(chan error, 1)}
	stdin := l.run.openStdin()
	l.run.start()
	l.lead.Store(200)
	go func() {
		for arrived, seen := int64(0), 0; ; {
			select {
			case <-l.stop:
				l.done <- stdin.Close()
				return
			case <-time.After(2 * time.Millisecond):
			}
			fresh := l.outputFrom(seen)
			if arrived, seen = arrived+int64(strings.Count(fresh, "\n")), seen+len(fresh); l.sent.Load() > arrived+l.lead.Load() {
				continue
			}
			var lines []byte
			for range 8 {
				lines = fmt.Appendln(lines, l.sent.Add(1))
			}
			if _, err := stdin.Write(lines); err != nil {
				l.done <- err
				return
			}
		}
	}()
	r.awaitReady("source")
	return l
}

func (l *liveRun) outputFrom(offset int) string {
	out := &l.run.stdout
	out.mutex.Lock()
	defer out.mutex.Unlock()
	return string(out.text.Bytes()[offset:])
}

// backsUpAt feeds the source until it waits on the gear, whose queue may have grown longer than the lead.
func (l *liveRun) backsUpAt(gear string) {
	l.t.Helper()
	defer l.lead.Store(l.lead.Swap(1 << 30))
	eventually(l.t, "the source to wait on gear "+gear, func() bool { return l.gear("source").Detail == "waiting on gear "+gear })
}

// flows waits until a line that is yet to be sent has come out.
func (l *liveRun) flows() {
	l.t.Helper()
	seen := len(l.outputFrom(0))
	next := fmt.Sprint("\n", l.sent.Load()+2)
	l.lead.Add(16) // All that is out so far may be held up for good.
	eventually(l.t, "traffic to flow", func() bool {
		out := l.outputFrom(seen)
		return strings.Contains(out, next+" ") || strings.Contains(out, next+"\n")
	})
}

// reloadTo rewrites the scenario and runs gearbox reload.
func (r *rig) reloadTo(scenario string, code int) *process {
	r.t.Helper()
	r.write("scenario.yaml", scenario)
	return r.command("reload").run(code)
}

func (l *liveRun) change(scenario, wantReport string) {
	l.t.Helper()
	l.reloadTo(scenario, 0).wantStdout("reloaded: " + wantReport + "\n")
	l.flows()
}

// finish ends the input and the run, and returns the lines that came out.
func (l *liveRun) finish() []string {
	l.t.Helper()
	close(l.stop)
	must(l.t, <-l.done)
	return strings.Split(strings.TrimSuffix(l.run.wait(0).stdout.String(), "\n"), "\n")
}

// wantEachOnce checks that lines begin with the numbers from 1 to total, and if asked, in that order.
func wantEachOnce(t *testing.T, lines []string, total int64, inOrder bool) {
	t.Helper()
	got := make([]int64, len(lines))
	for i, line := range lines {
		if _, err := fmt.Sscan(line, &got[i]); err != nil {
			t.Fatalf("line %d is %q", i+1, line)
		}
	}
	if !inOrder {
		slices.Sort(got)
	}
	for i, number := range got {
		if number != int64(i+1) {
			t.Fatalf("number %d came where %d was due; %d of %d came", number, i+1, len(got), total)
		}
	}
	if int64(len(got)) != total {
		t.Fatalf("%d of %d lines came", len(got), total)
	}
}

// wantTags checks what follows the numbers, with each run of equals counted once.
func wantTags(t *testing.T, lines []string, want ...string) {
	t.Helper()
	if got := slices.Compact(tagsOf(lines)); !slices.Equal(got, want) {
		t.Errorf("the tags were %.500q, want %q", got[:min(len(got), 200)], want)
	}
}

func tagsOf(lines []string) []string {
	tags := make([]string, len(lines))
	for i, line := range lines {
		_, tags[i], _ = strings.Cut(line, " ")
	}
	return tags
}

func (r *rig) pidsOf(gears ...string) (pids []int) {
	r.t.Helper()
	for _, name := range gears {
		pids = append(pids, r.await(name, "to be ready", isReady).PIDs...)
	}
	return pids
}

func (r *rig) wantPIDs(want []int, gears ...string) {
	r.t.Helper()
	if got := r.pidsOf(gears...); !slices.Equal(got, want) {
		r.t.Fatalf("the workers of %v are %v, and were %v", gears, got, want)
	}
}

func TestHundredReloadsUnderLoad(t *testing.T) {
	r := newRig(t)
	versions := map[string]int{}
	tag := func(gear string) string { return fmt.Sprint(gear, versions[gear]) }
	scenario := func() string {
		return piped("source>a a=b b>c c>print", sedTagger("a", tag("a")), sedTagger("b", tag("b"), "replicas: 2"), bentoTagger("c", tag("c")))
	}
	l := startLive(r, scenario())
	l.flows()
	for i := 1; i <= 100; i++ {
		changed := []string{"c", "a", "b", "a", "b"}[i%5]
		others := slices.DeleteFunc([]string{"source", "a", "b", "c", "print"}, func(name string) bool { return name == changed })
		kept, old := r.pidsOf(others...), r.pidsOf(changed)
		versions[changed]++
		r.write("scenario.yaml", scenario())
		changes, err := control.NewClient(r.state).Reload(t.Context())
		if must(t, err); !slices.Equal(changes.Replaced, []string{changed}) || slices.Contains(r.pidsOf(changed), old[0]) {
			t.Fatalf("reload %d of %s: %+v", i, changed, changes)
		}
		r.wantPIDs(kept, others...)
	}
	l.flows()
	lines := l.finish()
	wantEachOnce(t, lines, l.sent.Load(), true)
	wantTags(t, lines[len(lines)-1:], "a40 b40 c20")
}

func TestReloadBySignalAndOfABadFile(t *testing.T) {
	r := newRig(t)
	good := func(tag string) string { return piped("source>a a>print", sedTagger("a", tag)) }
	l := startLive(r, good("old"))
	l.flows()
	all := r.pidsOf("source", "a", "print")
	l.change("# only a comment\n"+good("old"), "no gear changed")

	r.reloadTo("gears: [", 1).wantStderr("scenario.yaml:")
	r.reloadTo(piped("source>a a>nowhere", sedTagger("a", "bad")), 1).wantStderr(`unknown gear "nowhere"`)
	r.reloadTo(wiredUp("a>print", sedTagger("a", "bad"), printGear), 1).wantStderr("hint: give the new gear another name")
	r.reloadTo(wiredUp("", printGear), 1).wantStderr("reads stdin")
	r.write("scenario.yaml", piped("source>a a>print", strings.Replace(bentoTagger("a", "bad"), "content()", "nonsense()", 1)))
	l.run.signal(syscall.SIGHUP).awaitStderr("nonsense")
	l.flows()
	r.wantPIDs(all, "source", "a", "print")

	r.write("scenario.yaml", good("new"))
	l.run.signal(syscall.SIGHUP).awaitStderr("reloaded: replaced a")
	l.flows()
	r.wantPIDs([]int{all[0], all[2]}, "source", "print")
	lines := l.finish()
	wantEachOnce(t, lines, l.sent.Load(), true)
	wantTags(t, lines, "old", "new")
}

func TestReloadAddsRemovesAndRewires(t *testing.T) {
	a, b, c := sedTagger("a", "a"), bentoTagger("b", "b"), sedTagger("c", "c")
	for name, join := range map[string]string{"hot": ">", "guaranteed": "="} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			scenario := func(wires string, gears ...string) string {
				return piped(strings.ReplaceAll(wires, ">", join), gears...)
			}
			l := startLive(r, scenario("source>a a>print", a))
			l.flows()
			ends := r.pidsOf("source", "print")
			l.change(scenario("source>a a>b b>print", a, b), "added b")
			l.change(scenario("source>b b>a a>print", a, b), "no gear changed")
			l.change(scenario("source>c c>print", c), "added c; removed a, b")
			l.change(scenario("source>print"), "removed c")
			l.change(scenario("source>a a>print", a), "added a")
			r.wantPIDs(ends, "source", "print")
			if gears := r.status(0).Gears; len(gears) != 3 {
				t.Errorf("the status still has %d gears", len(gears))
			}
			lines := l.finish()
			wantEachOnce(t, lines, l.sent.Load(), false)
			for _, path := range []string{"a", "a b", "b a", "c", ""} {
				if !slices.Contains(tagsOf(lines), path) {
					t.Errorf("no message went by way of %q", path)
				}
			}
		})
	}
}

// A second guaranteed wire from the same port keeps the subject busy throughout.
func TestReloadMovesAWireBetweenLanes(t *testing.T) {
	r := newRig(t)
	scenario := func(wire string) string {
		return piped("source=copy a>print "+wire, sedTagger("a", "a"), "{name: copy, type: bento, config: {bento: {output: {file: {path: copy.txt}}}}}")
	}
	l := startLive(r, scenario("source>a"))
	l.flows()
	for range 3 {
		l.change(scenario("source=a"), "no gear changed")
		l.change(scenario("source>a"), "no gear changed")
	}
	wantEachOnce(t, l.finish(), l.sent.Load(), true)
	wantEachOnce(t, strings.Fields(r.read("copy.txt")), l.sent.Load(), true)
}

// The reloads come while the wire still has a backlog from before the first of them.
func TestReloadMovesAWireWithABacklog(t *testing.T) {
	r := newRig(t)
	scenario := func(wire string) string { return piped(wire+" a>print", sedTagger("a", "a")) }
	l := startLive(r, scenario("source=a"))
	l.flows()
	r.command("stop", "a").run(0)
	eventually(t, "a backlog", func() bool { return r.status(0).Wires[0].Backlog > 100 })
	r.write("scenario.yaml", scenario("source>a"))
	reload := r.command("reload").start()
	l.backsUpAt("a")
	r.command("start", "a").run(0)
	reload.wait(0)
	l.flows()
	l.change(scenario("source=a"), "no gear changed")
	wantEachOnce(t, l.finish(), l.sent.Load(), true)

	// Nothing is left in the store for a later run to deliver again.
	r.scenario(scenario("source=a")).run(0).wantStdout("")
}

func TestReloadChangesReplicasAndOrder(t *testing.T) {
	r := newRig(t)
	scenario := func(tag, supervise string) string { return piped("source>a a>print", sedTagger("a", tag, supervise)) }
	l := startLive(r, scenario("keep", ""))
	for _, step := range []struct {
		order    string
		replicas int
	}{{"keep", 3}, {"any", 3}, {"keep", 2}, {"keep", 1}} {
		l.change(scenario(step.order, fmt.Sprintf("order: %s, replicas: %d", step.order, step.replicas)), "replaced a")
		if pids := r.pidsOf("a"); len(pids) != step.replicas {
			t.Fatalf("%d replicas have the workers %v", step.replicas, pids)
		}
	}
	lines := l.finish()
	wantEachOnce(t, lines, l.sent.Load(), false)
	kept := slices.DeleteFunc(lines, func(line string) bool { return strings.HasSuffix(line, "any") })
	if !slices.IsSortedFunc(kept, func(a, b string) int { return strings.Compare(fmt.Sprintf("%20s", a), fmt.Sprintf("%20s", b)) }) {
		t.Error("messages overtook each other under order: keep")
	}
}

func TestOldConfigRunsOnIfANewWorkerDoesNotComeUp(t *testing.T) {
	r := newRig(t)
	old := sedTagger("a", "old")
	l := startLive(r, piped("source>a a>print", old))
	l.flows()
	pids := r.pidsOf("source", "a", "print")
	shell := func(name, script string) string {
		return fmt.Sprintf("{name: %s, type: exec, config: {name: sh, args: [-c, '%s']}}", name, script)
	}
	taken := listeningAddress(t)
	for _, c := range []struct{ scenario, why string }{
		{piped("source>a a>print", shell("a", "echo no model >&2; exit 7")), "exit status 7\nno model"},
		{piped("source>a a>print", shell("a", "sleep 0.4; exit 8")), "exit status 8"},
		{piped("source>a a>print", shell("a", "exit 0")), `gear "a" did not come up`},
		{piped("source>a a>print", "{name: a, type: worker, config: {name: sleep, args: [600]}, supervise: {start_timeout: 100ms}}"), "start_timeout"},
		// What a source says before it fails must not get out, and the good change beside it is given up too.
		{piped("source>a a>print extra>print", sedTagger("a", "new"), shell("extra", "echo 0; exit 9")), `gear "extra" did not come up`},
		{piped("source>a a>print web>print", sedTagger("a", "new"), webGear("web", taken, "/")), "address already in use"},
	} {
		r.reloadTo(c.scenario, 1).wantStderr(c.why, "the old scenario runs on")
		r.wantPIDs(pids, "source", "a", "print")
	}
	l.flows()
	if gears := r.status(0).Gears; len(gears) != 3 {
		t.Errorf("the status has %d gears", len(gears))
	}
	lines := l.finish()
	wantEachOnce(t, lines, l.sent.Load(), true)
	wantTags(t, lines, "old")
}

func TestGearWhoseOutputAlwaysFailsIsReplaced(t *testing.T) {
	scenario := func(output string) string {
		return piped("source>sink", "{name: sink, type: bento, config: {bento: {output: "+output+"}}, supervise: {timeout: 2s}}")
	}
	for name, output := range map[string]func(*testing.T) string{
		"refused":     func(*testing.T) string { return "{file: {path: scenario.yaml/not-a-folder}}" },
		"unconnected": func(t *testing.T) string { return "{socket: {network: tcp, address: '" + freeAddress(t) + "'}}" },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			l := startLive(r, scenario(output(t)))
			r.await("sink", "to be stuck", func(g supervisor.GearStatus) bool { return g.State == supervisor.Waiting && g.In > 0 })
			l.change(scenario("{stdout: {}}"), "replaced sink")
			wantEachOnce(t, l.finish(), l.sent.Load(), true)
		})
	}
}

func TestWhatARemovedGearCannotFinishIsDeadLettered(t *testing.T) {
	r := newRig(t)
	run := r.scenario(piped("source>a a>print", "{name: a, type: exec, config: {name: sh, args: [-c, 'exit 1']}}"), "--drain-timeout", "200ms")
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "held\n")
	r.await("source", "to pass it on", func(g supervisor.GearStatus) bool { return g.Out == 1 })
	r.reloadTo(piped("source>print"), 0).wantStdout("reloaded: removed a\n")
	send(t, stdin, "later\n")
	must(t, stdin.Close())
	run.wait(3).wantStdout("later\n")
	if letters := r.letters(); len(letters) != 1 || letters[0].Payload != "held" || !strings.Contains(letters[0].Reason, "a reload removed the gear") {
		t.Errorf("dead letters: %+v", letters)
	}
}

func TestWhatABypassedGearStillHoldsIsNotLost(t *testing.T) {
	r := newRig(t)
	a := bentoTagger("a", "a")
	l := startLive(r, piped("source>a a>print", a))
	l.flows()
	r.command("stop", "a").run(0)
	held := r.await("a", "to have a queue", func(g supervisor.GearStatus) bool { return g.Queued > 0 }).Queued
	l.change(piped("source>print", a), "replaced a")
	r.command("start", "a").run(0)
	close(l.stop)
	must(t, <-l.done)
	lines := strings.Split(strings.TrimSpace(l.run.wait(3).stdout.String()), "\n")
	letters := r.letters()
	if len(letters) < held {
		t.Errorf("%d dead letters, of at least %d messages", len(letters), held)
	}
	for _, letter := range letters {
		lines = append(lines, letter.Payload)
	}
	wantEachOnce(t, lines, l.sent.Load(), false)
}
