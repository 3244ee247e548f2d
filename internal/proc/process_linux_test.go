package proc

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestSpecReachesTheChild(t *testing.T) {
	t.Setenv("KEPT", "kept")
	t.Setenv("REPLACED", "old")
	extra := must(os.Create(filepath.Join(t.TempDir(), "extra")))
	defer extra.Close()
	spec := shell(`echo "$0 $KEPT $REPLACED $PWD" >&3; echo out; echo err >&2; exit 3`)
	spec.Argv0, spec.Env, spec.Dir, spec.ExtraFiles = "named", []string{"REPLACED=new"}, t.TempDir(), []*os.File{extra}
	p := start(t, spec)
	if exit := awaitDone(t, p); exit.String() != "exit status 3" || exit.Clean() {
		t.Errorf("got %v", exit)
	}
	got := fmt.Sprintf("%d %s%s%s", p.PendingOutput(), must(io.ReadAll(p.Output())), must(io.ReadAll(p.Errors())), must(os.ReadFile(extra.Name())))
	if want := "4 out\nerr\nnamed kept new " + spec.Dir + "\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStopEscalates(t *testing.T) {
	for _, test := range []struct {
		spec    Spec
		grace   time.Duration
		stopped bool
		forced  syscall.Signal
		exit    string
	}{
		{shell("echo 0; cat"), patience, false, 0, "exit status 0"},
		{mode("obeys-term"), time.Second, true, syscall.SIGTERM, "signal: terminated"},
		{mode("ignores-term"), 20 * time.Millisecond, false, syscall.SIGKILL, "signal: killed"},
	} {
		p := start(t, test.spec)
		readNumber(t, p.Output())
		if test.stopped {
			p.Signal(syscall.SIGSTOP)
		}
		if forced := p.Stop(test.grace); forced != test.forced || p.Exit().String() != test.exit {
			t.Errorf("forced %v, %v; want %v, %s", forced, p.Exit(), test.forced, test.exit)
		}
		if forced := p.Stop(0); forced != 0 {
			t.Errorf("a second Stop forced %v", forced)
		}
	}
}

func TestBackgroundProcessIsCleared(t *testing.T) {
	p := start(t, shell(`sleep 600 & echo $!`))
	if exit := awaitDone(t, p); !exit.Clean() {
		t.Errorf("got %v", exit)
	}
	awaitDeath(t, "the background process", readNumber(t, p.Output()))
}

func TestPipesEndThoughAnEscapedProcessHoldsThem(t *testing.T) {
	p := start(t, mode("escapes"))
	escaped := must(os.FindProcess(readNumber(t, p.Output())))
	defer func() { check(escaped.Kill()) }()
	blocked := make(chan error)
	go func() {
		_, err := io.ReadAll(p.Errors())
		blocked <- err
	}()
	last := strings.Repeat("x", 50_000)
	must(p.Stdin.WriteString(last))
	p.Stop(patience)
	if got, err := io.ReadAll(p.Output()); string(got) != last || err != nil {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	if err := <-blocked; err != nil || state(escaped.Pid) == "Z" {
		t.Errorf("stderr ended with %v; the escaped process is in state %s", err, state(escaped.Pid))
	}
}

func TestUnreadInputOutlivesTheProcess(t *testing.T) {
	p := start(t, shell(`read line`))
	must(p.Stdin.WriteString("read\nunread\n"))
	awaitDone(t, p)
	if n := p.UnreadInput(); n != len("unread\n") {
		t.Errorf("got %d", n)
	}
}

func TestPipesAreLargeAndTakeDeadlines(t *testing.T) {
	p := start(t, shell(`sleep 600`))
	written := make(chan error)
	go func() {
		_, err := p.Stdin.Write(make([]byte, 2*pipeSize))
		written <- err
	}()
	eventually(t, "the pipe is full", func() bool { return p.UnreadInput() == pipeSize })
	check(p.Stdin.SetWriteDeadline(time.Now()))
	check(p.Stdout.SetReadDeadline(time.Now()))
	_, readErr := p.Output().Read(make([]byte, 1))
	if writeErr := <-written; !errors.Is(writeErr, os.ErrDeadlineExceeded) || !errors.Is(readErr, os.ErrDeadlineExceeded) {
		t.Errorf("write: %v; read: %v", writeErr, readErr)
	}
}

func TestKilledSupervisorLeavesNothing(t *testing.T) {
	for name, args := range map[string][]string{"first watchdog": nil, "replaced watchdog": {"replace"}} {
		t.Run(name, func(t *testing.T) {
			p := start(t, mode("supervisor", args...))
			child, grandchild, watchdog := readNumber(t, p.Output()), readNumber(t, p.Output()), readNumber(t, p.Output())
			eventually(t, "the watchdog ignores HUP, INT and TERM", func() bool {
				_, ignored, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", watchdog)))), "SigIgn:")
				var mask uint64
				must(fmt.Sscanf(ignored, "%x", &mask))
				const want = 1<<(syscall.SIGHUP-1) | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGTERM-1)
				return mask&want == want
			})
			p.Signal(syscall.SIGKILL)
			awaitDeath(t, "the child", child)
			awaitDeath(t, "the grandchild", grandchild)
			awaitDeath(t, "the watchdog", watchdog)
		})
	}
}

func TestWatchdogKillsOnlyLiveGroups(t *testing.T) {
	got := groupsAtEOF(strings.NewReader("+20\n+30\n-20\n+1\n0\n-1\nx\n"))
	if len(got) != 1 || !got[30] {
		t.Errorf("got %v", got)
	}
}

func TestEndingThreadsKillNoChild(t *testing.T) {
	k := newKeeper(t)
	var children []*Process
	for range 20 {
		thread := make(chan int)
		go func() {
			runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
			children = append(children, must(k.Start(shell(`read line`))))
			thread <- syscall.Gettid()
		}()
		if id := <-thread; id != os.Getpid() { // Go parks the main thread instead
			awaitDeath(t, "the thread", id)
		}
	}
	for _, p := range children {
		_, _ = p.Stdin.WriteString("\n")
		if exit := awaitDone(t, p); !exit.Clean() {
			t.Errorf("got %v", exit)
		}
		p.Close()
	}
}

func TestCloseEndsEverything(t *testing.T) {
	k := newKeeper(t)
	p := must(k.Start(shell(`sleep 600`)))
	defer p.Close()
	watchdog := watchdogPID(k)
	check(k.Close())
	if !closed(p.Done()) || state(watchdog) != "Z" {
		t.Error("a process is still running")
	}
	if _, err := k.Start(shell("true")); !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestSelfOutlivesTheBinary(t *testing.T) {
	spec := mode("deletes-itself", filepath.Join(t.TempDir(), "copy"))
	check(os.WriteFile(spec.Args[0], must(os.ReadFile(spec.Path)), 0o755))
	spec.Path = spec.Args[0]
	p := start(t, spec)
	if exit := awaitDone(t, p); !exit.Clean() {
		t.Errorf("%v: %s", exit, must(io.ReadAll(p.Errors())))
	}
}

func TestRunAsInit(t *testing.T) {
	if _, wasInit := RunAsInit(); wasInit {
		t.Fatal("the test is not PID 1")
	}
	for sig, want := range map[syscall.Signal]int{syscall.SIGHUP: 7, syscall.SIGTERM: 128 + 15} {
		cmd := exec.CommandContext(t.Context(), must(Self()))
		cmd.Env, cmd.Stderr = append(os.Environ(), modeVariable+"=init"), os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Setsid: true}
		out := must(cmd.StdoutPipe())
		if err := cmd.Start(); err != nil {
			unavailable(t, "a PID namespace", err)
		}
		check(out.(*os.File).SetReadDeadline(time.Now().Add(patience)))
		if code := readNumber(t, out); code != 3 {
			t.Errorf("a worker's exit code was seen as %d", code)
		}
		check(cmd.Process.Signal(sig))
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != want {
			t.Errorf("after %v: got %v, want status %d", sig, err, want)
		}
	}
}

// Stop ends a process as a supervisor does: by the end of its input, and only then by signals.
func (p *Process) Stop(grace time.Duration) (forced syscall.Signal) {
	if _ = p.Stdin.Close(); p.exitsWithin(grace) {
		return 0
	}
	return p.Terminate(grace)
}
