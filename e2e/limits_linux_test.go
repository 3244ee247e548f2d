package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gearbox-project/gearbox/supervisor"
)

// asUser gives a child namespaces of its own, in which it has the given user id.
func asUser(id int, namespaces uintptr) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | namespaces,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
	}
}

// mounting mounts a file system of a type, on a directory and with options, and then becomes the rest of its arguments.
var mounting = program("mounting", func() {
	err := syscall.Mount(os.Args[1], os.Args[2], os.Args[1], 0, os.Args[3])
	if path, _ := exec.LookPath(os.Args[4]); err == nil {
		err = syscall.Exec(path, os.Args[4:], os.Environ())
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
})

// confine has p run in new namespaces with a mount of its own. It skips the test where that is not permitted, but fails it in CI.
func confine(p *process, namespaces uintptr, fileSystem, dir, options string) {
	p.t.Helper()
	prefix := []string{mounting, fileSystem, dir, options}
	trial := exec.Command(mounting, append(prefix[1:], "true")...)
	trial.SysProcAttr = asUser(0, syscall.CLONE_NEWNS|namespaces)
	if out, err := trial.CombinedOutput(); err != nil && os.Getenv("CI") != "" {
		p.t.Fatalf("this test needs user namespaces: %v %s", err, out)
	} else if err != nil {
		p.t.Skipf("this test needs user namespaces: %v %s", err, out)
	}
	p.cmd.Path, p.cmd.Args, p.cmd.SysProcAttr = trial.Path, append(prefix, p.cmd.Args...), trial.SysProcAttr
}

func TestAsPID1ItLeavesNoZombiesAndKeepsExitCodes(t *testing.T) {
	const orphaning = `while read line; do [ $line = crash ] && exit 7; (true &); echo $line; done`
	ends := map[string]int{"end of input": 3, "SIGTERM": 0}
	sideBySide(t, namesOf(ends), func(r *rig, how string) {
		run := r.scenario(piping(programGear("main", "exec", "", "sh", "-c", orphaning)))
		confine(run, syscall.CLONE_NEWPID, "proc", "/proc", "")
		end := run.startOpen(numbers(1, 20) + "crash\n21\n")
		run.awaitStdout(numbers(1, 21))
		eventually(r.t, "the orphans to be reaped", func() bool { return len(childrenOf(r.t, run.cmd.Process.Pid)) == 1 })
		if how == "SIGTERM" {
			run.signal(syscall.SIGTERM)
		} else {
			end()
		}
		run.wait(ends[how])
		letters := r.letters()
		wantLetters(r.t, letters, "main", "crash")
		wantText(r.t, "its exit", letters[0].Exit, "exit status 7")
	})
}

// wantHeldUntilMended breaks the store of a running parser, and checks what becomes of good and bad messages.
func wantHeldUntilMended(r *rig, run *process, stdin *os.File, why string, spoil func() (mend func())) {
	t := r.t
	r.awaitReady("main")
	earlier := r.gear("main").DeadLetters
	mend := spoil()
	bad := strings.Repeat("bad", 50_000)
	send(t, stdin, "1\n"+bad+"\n")
	r.await("main", "to say why it waits", func(g supervisor.GearStatus) bool { return strings.Contains(g.Detail, why) })
	send(t, stdin, "2\nworse\n3\n")
	r.await("main", "to hold traffic", func(g supervisor.GearStatus) bool { return g.Queued == 3 && g.State == supervisor.Waiting })
	wantContains(t, "status", r.command("status").run(3).stdout.String(), "dead-letter store", why)
	run.awaitStdout("1\n")
	run.wantStdout("1\n")

	mend()
	run.awaitStdout("1\n2\n3\n")
	r.await("main", "to store both", func(g supervisor.GearStatus) bool { return g.DeadLetters == earlier+2 && g.Healthy })
	wantLetters(t, r.letters(), "main", bad, "worse")
	must(t, stdin.Close())
	run.wait(3)
}

func TestFullDiskHoldsTrafficAndLosesNothing(t *testing.T) {
	sideBySide(t, []string{"before the store exists", "once it is open"}, func(r *rig, when string) {
		disk := r.t.TempDir()
		r.state = disk + "/state"
		run := r.scenario(piping(mappingGear("main", "root = this")))
		confine(run, 0, "tmpfs", disk, "size=24m")
		stdin := run.openStdin()
		// Its mount is private, and can be reached only through the process.
		disk = fmt.Sprintf("/proc/%d/root%s", run.start().cmd.Process.Pid, disk)
		r.state = disk + "/state"
		if when == "once it is open" {
			r.awaitReady("main")
			send(r.t, stdin, "opener\n")
			r.await("main", "to store a letter", func(g supervisor.GearStatus) bool { return g.DeadLetters == 1 })
			r.command("dlq", "purge", "--all").run(0)
		}
		wantHeldUntilMended(r, run, stdin, "is full", func() func() {
			if err := os.WriteFile(disk+"/ballast", make([]byte, 24<<20), 0o600); err == nil {
				r.t.Fatal("the disk did not fill")
			}
			return func() { must(r.t, os.Remove(disk+"/ballast")) }
		})
	})
}

func TestUnwritableStateHoldsTrafficAndLosesNothing(t *testing.T) {
	r := newRig(t)
	run := r.scenario(piping(mappingGear("main", "root = this")))
	if os.Geteuid() == 0 { // Root may write anywhere.
		confine(r.command("--version"), 0, "tmpfs", r.dir, "")
		run.cmd.SysProcAttr = asUser(1000, 0)
	}
	stdin := run.openStdin()
	wantHeldUntilMended(r, run.start(), stdin, "not writable", func() func() {
		must(t, os.Chmod(r.state, 0o500))
		return func() { must(t, os.Chmod(r.state, 0o700)) }
	})
}

// endless prints lines of a given length for ever.
var endless = program("endless-lines", func() {
	var size int
	_, _ = fmt.Sscan(os.Args[1], &size)
	for lines := bytes.Repeat(append(bytes.Repeat([]byte("x"), size), '\n'), 1+1<<16/size); ; {
		if _, err := os.Stdout.Write(lines); err != nil {
			return
		}
	}
})

func TestStoppedSinkKeepsTheSupervisorUnder128MiB(t *testing.T) {
	for _, size := range []int{100, 1 << 20} {
		for kind, source := range map[string]string{
			"exec":  programGear("source", "exec", "", endless, fmt.Sprint(size)),
			"bento": bentoGear("source", fmt.Sprintf(`input: {generate: {interval: "", mapping: 'root = "x".repeat(%d)'}}`, size)),
		} {
			t.Run(fmt.Sprint(kind, " ", size), func(t *testing.T) {
				r := newRig(t)
				run := r.scenario(wired(source+mappingGear("main", "root = content().uppercase()")+bentoGear("sink", "output: {drop: {}}"),
					"source.out > main.in", "main.out > sink.in")).start()
				r.await("sink", "to get up to speed", func(g supervisor.GearStatus) bool { return g.In > uint64(min(20_000, 50<<20/size)) })
				r.command("stop", "sink").run(0)
				r.awaitSteady("source", 500*time.Millisecond)

				self, err := procfs.NewProc(run.cmd.Process.Pid)
				must(t, err)
				status, err := self.NewStatus()
				must(t, err)
				if t.Logf("its peak was %d MiB", status.VmHWM>>20); status.VmHWM > 128<<20 {
					t.Fail()
				}
			})
		}
	}
}
