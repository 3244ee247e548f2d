package supervisor_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"go.uber.org/goleak"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker"
	"github.com/gearbox-project/gearbox/worker/bento"
)

// patience only keeps a broken test from hanging.
const patience = time.Minute

var engine *supervisor.Engine

func TestMain(m *testing.M) {
	engine = bento.Init()
	if os.Getenv(proto.WorkerEnv) != "" {
		if len(os.Args) == 3 && os.Args[1] == asBatcher {
			serveBatches(os.Args[2])
		}
		worker.Serve(obey)
	}
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

// obey is the handler of the obedient gear: it echoes a body, unless that is an order.
func obey(m *worker.Message) error {
	switch string(m.Body) {
	case "fail":
		return errors.New("told to fail")
	case "crash":
		fmt.Fprintln(os.Stderr, "told to crash")
		os.Exit(7)
	case "hang":
		time.Sleep(time.Hour)
	case "both":
		m.SendTo("audit", m.Body)
	case "stray":
		m.SendTo("nowhere", m.Body)
		return nil
	}
	m.Send(m.Body)
	return nil
}

type settings = map[string]any

func obedient(t *testing.T, supervise settings) supervisor.GearConfig {
	self, err := os.Executable()
	check(t, err)
	ports := settings{"inputs": []string{"in"}, "outputs": []string{"out", "audit"}}
	return supervisor.GearConfig{Name: "obey", Type: "worker", Config: settings{"name": self, "ports": ports}, Supervise: supervise}
}

func mapping(bloblang string, supervise settings) supervisor.GearConfig {
	pipeline := settings{"processors": []any{settings{"mapping": bloblang}}}
	return supervisor.GearConfig{Name: "map", Type: "bento", Config: settings{"bento": settings{"pipeline": pipeline}}, Supervise: supervise}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkIs(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

func checkSame(t *testing.T, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("message %d is %q, want %q", i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d messages, want %d", len(got), len(want))
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// inBackground starts call, and returns a function that waits for its result.
func inBackground(t *testing.T, call func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error {
		t.Helper()
		select {
		case err := <-result:
			return err
		case <-time.After(patience):
			t.Fatal("a call never returned")
			return nil
		}
	}
}

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// leavesNothing fails the test if a goroutine, a descriptor or a process outlasts its clean-ups.
func leavesNothing(t *testing.T) {
	goroutines := goleak.IgnoreCurrent()
	// Registered last, so that it runs first: it waits for a goroutine that is ending, which may have a file open.
	defer t.Cleanup(func() { goleak.VerifyNone(t, goroutines) })
	if runtime.GOOS != "linux" {
		return
	}
	self, err := procfs.Self()
	check(t, err)
	before, err := self.FileDescriptorTargets()
	check(t, err)
	t.Cleanup(func() {
		if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); !errors.Is(err, syscall.ECHILD) {
			t.Errorf("a child process is left (wait: %v)", err)
		}
		after, err := self.FileDescriptorTargets()
		check(t, err)
		for _, target := range after {
			// The runtime opens its poller once, whenever it first needs it.
			// One that was closed while they were listed has no target.
			if target != "" && !slices.Contains(before, target) && target != "anon_inode:[eventpoll]" && target != "anon_inode:[eventfd]" {
				t.Errorf("a descriptor is left: %s", target)
			}
		}
	})
}

// record collects what a gear emits or a supervisor prints.
type record struct {
	mu    sync.Mutex
	lines []string
}

func (r *record) emit(port string, messages []proto.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range messages {
		if port == proto.PortOut {
			r.lines = append(r.lines, string(m.Body))
		} else {
			r.lines = append(r.lines, port+":"+string(m.Body))
		}
	}
	return nil
}

// Write relies on a supervisor's writing whole lines only.
func (r *record) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for line := range bytes.Lines(p) {
		r.lines = append(r.lines, string(bytes.TrimSuffix(line, []byte("\n"))))
	}
	return len(p), nil
}

func (r *record) all() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.lines)
}

func numbers(from, to int) (texts []string) {
	for n := from; n < to; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}

func message(body string) proto.Message { return proto.Message{Body: []byte(body)} }

// killBusyWorker sends SIGKILL to one worker, once the gear has messages in flight, and waits for its successor.
func killBusyWorker(t *testing.T, status func() supervisor.GearStatus) {
	t.Helper()
	var before supervisor.GearStatus
	out := status().Out
	eventually(t, "the gear is at work", func() bool {
		before = status()
		return before.Out > out && before.InFlight > 0 && len(before.PIDs) > 0
	})
	check(t, syscall.Kill(before.PIDs[0], syscall.SIGKILL))
	eventually(t, "the worker is replaced", func() bool { return status().Restarts > before.Restarts })
}
