package proc

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"go.uber.org/goleak"
)

const (
	modeVariable = "PROC_TEST_MODE"
	patience     = 30 * time.Second
)

// modes are the programs that the test binary can be. Each prints a number once
// it is set up.
var modes = map[string]func(){
	"obeys-term": func() {
		fmt.Println(0)
		time.Sleep(time.Hour)
	},
	"ignores-term": func() {
		signal.Ignore(syscall.SIGTERM)
		fmt.Println(0)
		time.Sleep(time.Hour)
	},
	"reader-thread": func() {
		go func() { _, _ = io.Copy(io.Discard, os.Stdin) }()
		fmt.Println(0)
		time.Sleep(time.Hour)
	},
	"holds-memory": func() {
		held := strings.Repeat("x", 64<<20)
		for used := (syscall.Rusage{}); used.Utime.Nano() < int64(3*clockTick); {
			check(syscall.Getrusage(syscall.RUSAGE_SELF, &used))
		}
		fmt.Println(0)
		time.Sleep(time.Hour)
		runtime.KeepAlive(held)
	},
	// Prints the PID of a sleeper in another session that shares our pipes.
	"escapes": func() {
		cmd := exec.Command("sleep", "600")
		cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setsid: true}
		check(cmd.Start())
		fmt.Println(cmd.Process.Pid)
		_, _ = io.Copy(os.Stdout, os.Stdin)
	},
	// Prints the PIDs of a child, a grandchild and the watchdog.
	"supervisor": func() {
		k := NewKeeper()
		p := must(k.Start(shell(`sleep 600 & echo $!; wait`)))
		var grandchild int
		must(fmt.Fscan(p.Output(), &grandchild))
		watchdog := watchdogPID(k)
		if len(os.Args) > 1 {
			check(syscall.Kill(watchdog, syscall.SIGKILL))
			first := watchdog
			for watchdog == 0 || watchdog == first {
				time.Sleep(time.Millisecond)
				watchdog = watchdogPID(k)
			}
		}
		fmt.Println(p.PID, grandchild, watchdog)
		time.Sleep(time.Hour)
	},
	"deletes-itself": func() {
		check(os.Remove(os.Args[1]))
		p := must(NewKeeper().Start(mode("obeys-term")))
		must(io.CopyN(os.Stdout, p.Output(), 2))
	},
	// Exits with 7 after SIGHUP, once an orphan has been reaped.
	"init": func() {
		if code, wasInit := RunAsInit(); wasInit {
			os.Exit(code)
		}
		hangup := make(chan os.Signal, 1)
		signal.Notify(hangup, syscall.SIGHUP)
		p := must(NewKeeper().Start(shell(`sleep 600 & echo $!; exit 3`)))
		var orphan int
		must(fmt.Fscan(p.Output(), &orphan))
		<-p.Done()
		for syscall.Kill(orphan, 0) == nil { // succeeds on a zombie too
			time.Sleep(time.Millisecond)
		}
		fmt.Println(p.Exit().Code)
		<-hangup
		os.Exit(7)
	},
}

func TestMain(m *testing.M) {
	if run, ok := modes[os.Getenv(modeVariable)]; ok {
		run()
		os.Exit(0)
	}
	goleak.VerifyTestMain(m)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func mode(name string, args ...string) Spec {
	return Spec{Path: must(Self()), Argv0: name, Args: args, Env: []string{modeVariable + "=" + name}}
}

func shell(script string) Spec { return Spec{Path: "/bin/sh", Args: []string{"-c", script}} }

func watchdogPID(k *Keeper) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.watchdog == nil {
		return 0
	}
	return k.watchdog.cmd.Process.Pid
}

func newKeeper(t *testing.T) *Keeper {
	k := NewKeeper()
	t.Cleanup(func() { check(k.Close()) })
	return k
}

func start(t *testing.T, spec Spec) *Process {
	t.Helper()
	p, err := newKeeper(t).Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	check(p.Stdout.SetReadDeadline(time.Now().Add(patience)))
	return p
}

func readNumber(t *testing.T, r io.Reader) (n int) {
	t.Helper()
	if _, err := fmt.Fscan(r, &n); err != nil {
		t.Fatal(err)
	}
	return n
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func awaitDone(t *testing.T, p *Process) Exit {
	t.Helper()
	eventually(t, "the process is done", func() bool { return closed(p.Done()) })
	return p.Exit()
}

// state is a process's state letter, and Z once it is gone.
func state(pid int) string {
	if p, err := procfs.NewProc(pid); err == nil {
		if stat, err := p.Stat(); err == nil {
			return stat.State
		}
	}
	return "Z"
}

func awaitDeath(t *testing.T, who string, pid int) {
	t.Helper()
	eventually(t, who+" is dead", func() bool { return state(pid) == "Z" })
}

// unavailable skips a test that this machine cannot run, except in CI.
func unavailable(t *testing.T, what string, err error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("needs %s: %v", what, err)
	}
	t.Skipf("needs %s: %v", what, err)
}
