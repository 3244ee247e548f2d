package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker"
)

var (
	everyType = []string{"bento", "exec", "subprocess", "worker", "plugin"}
	// programTypes run a program of the user's, and plainTypes one that knows nothing of Gearbox.
	programTypes, plainTypes = everyType[1:], everyType[1:3]
)

// mended is the file that cures a moody gear of everything but slowness.
const mended = "mended"

func isMended() bool {
	_, err := os.Stat(mended)
	return err == nil
}

// moody echoes messages, and does what one says that starts with crash, hang, spin, hog or slow.
// Its arguments are its gear's type, and how it starts.
var moody = program("moody", func() {
	kind := os.Args[1]
	switch os.Args[2] {
	case "slowly":
		time.Sleep(2500 * time.Millisecond)
	case "once-mended":
		if !isMended() {
			os.Exit(1)
		}
	case "briefly":
		time.AfterFunc(1500*time.Millisecond, func() { os.Exit(1) })
	}
	if !slices.Contains(plainTypes, kind) {
		worker.Serve(func(m *worker.Message) error {
			obey(kind, m.Body)
			m.Send(m.Body)
			return nil
		})
	}
	in, out := bufio.NewReader(os.Stdin), bufio.NewWriter(os.Stdout)
	for line, err := in.ReadBytes('\n'); err == nil; line, err = in.ReadBytes('\n') {
		if line[0] > '9' {
			_ = out.Flush()
		}
		obey(kind, line)
		if _, _ = out.Write(line); in.Buffered() == 0 {
			_ = out.Flush()
		}
	}
})

func obey(kind string, message []byte) {
	says := func(word string) bool { return bytes.HasPrefix(message, []byte(word)) && !isMended() }
	switch {
	case bytes.HasPrefix(message, []byte("slow")):
		time.Sleep(200 * time.Millisecond)
	case says("crash"):
		if kind != "subprocess" { // There, words on stderr would be a reply, and no crash.
			fmt.Fprintln(os.Stderr, "last words")
		}
		os.Exit(1)
	case says("hang"):
		time.Sleep(time.Hour)
	case says("spin"):
		for start := time.Now(); time.Since(start) < time.Hour; {
			continue
		}
	case says("hog"):
		hoard := bytes.Repeat([]byte{1}, hogBytes)
		time.Sleep(time.Hour)
		_, _ = os.Stderr.Write(hoard)
	}
}

const hogBytes = 200 << 20

// moodyPipeline is moody for a bento gear.
var moodyPipeline = strings.NewReplacer("\n", " ", "\t", "", "SICK", `file(path: "mended", no_cache: true).catch(null) == null`).Replace(
	`pipeline: {processors: [{switch: [
	{check: 'content().has_prefix("slow")', processors: [{sleep: {duration: 200ms}}]},
	{check: 'content().has_prefix("crash") && SICK', processors: [{crash: last words}]},
	{check: 'content().has_prefix("hang") && SICK', processors: [{sleep: {duration: 1h}}]},
	{check: 'content().has_prefix("spin") && SICK', processors: [{while: {check: 'true', processors: [{noop: {}}]}}]},
	{check: 'content().has_prefix("hog") && SICK', processors: [{mapping: 'root = "x".repeat(` + fmt.Sprint(hogBytes) + `)'}, {sleep: {duration: 1h}}]}
	]}]}`)

// programGear is an item of a scenario's gears that runs a command line.
func programGear(name, kind, supervise string, command ...string) string {
	var args []string
	for _, arg := range command[1:] {
		args = append(args, fmt.Sprintf("%q", arg))
	}
	return fmt.Sprintf("- {name: %s, type: %s, config: {name: %s, args: [%s]}, supervise: {%s}}\n", name, kind, command[0], strings.Join(args, ", "), supervise)
}

func moodyGear(name, kind, supervise string) string {
	if kind == "bento" {
		return bentoGear(name, moodyPipeline, "supervise: {"+supervise+"}")
	}
	return programGear(name, kind, supervise, moody, kind, "at-once")
}

// piping puts a gear called main between stdin and stdout.
func piping(main string) string {
	return wired(stdinSource+main+stdoutSink, "source.out > main.in", "main.out > print.in")
}

// sideBySide runs a subtest for each name, all at once: they mostly wait, and so need no core each.
func sideBySide(t *testing.T, names []string, test func(r *rig, name string)) {
	t.Parallel()
	var all sync.WaitGroup
	for _, name := range names {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				test(&rig{t: t, dir: t.TempDir(), state: filepath.Join(t.TempDir(), "state")}, name)
			})
		})
	}
	all.Wait()
}

func namesOf[Case any](cases map[string]Case) []string { return slices.Sorted(maps.Keys(cases)) }

// awaitDeath returns the first death of a gear whose cause or exit status has these words.
func (r *rig) awaitDeath(name, words string) (death supervisor.Death) {
	r.t.Helper()
	r.await(name, "to die with "+words, func(g supervisor.GearStatus) bool {
		i := slices.IndexFunc(g.Deaths, func(d supervisor.Death) bool { return strings.Contains(d.Summary(), words) })
		if i >= 0 {
			death = g.Deaths[i]
		}
		return i >= 0
	})
	return death
}

func (r *rig) wantNoDeaths(names ...string) {
	r.t.Helper()
	for _, name := range names {
		if g := r.gear(name); g.Name == "" || len(g.Deaths) > 0 {
			r.t.Errorf("gear %s has died: %+v", name, g)
		}
	}
}

// awaitSteady returns a gear's status once it has been waiting, with no message in or out, for so long.
func (r *rig) awaitSteady(name string, period time.Duration) supervisor.GearStatus {
	r.t.Helper()
	var last supervisor.Counts
	since := time.Now()
	return r.await(name, "to wait steadily", func(g supervisor.GearStatus) bool {
		if g.State != supervisor.Waiting || g.Counts != last {
			last, since = g.Counts, time.Now()
		}
		return time.Since(since) > period
	})
}

// startOpen starts a run with text on a stdin that stays open until end is called.
func (p *process) startOpen(text string) (end func()) {
	stdin := p.openStdin()
	p.start()
	send(p.t, stdin, text)
	return func() { must(p.t, stdin.Close()) }
}

// startFlooded starts a run and feeds it numbers until end is called, which returns all that was fed.
func (p *process) startFlooded() (end func() string) {
	stdin := p.openStdin()
	p.start()
	stop, fed := make(chan struct{}), make(chan int, 1)
	go func() {
		defer stdin.Close()
		for last := 0; ; last += 100 {
			select {
			case <-stop:
				fed <- last
				return
			case <-time.After(time.Millisecond):
			}
			if _, err := stdin.WriteString(numbers(last+1, last+100)); err != nil {
				fed <- last
				return
			}
		}
	}()
	return func() string {
		close(stop)
		return numbers(1, <-fed)
	}
}
