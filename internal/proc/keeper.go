package proc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// watchdogRetry is the least time between two starts of a watchdog that keeps dying.
const watchdogRetry = 100 * time.Millisecond

// ErrClosed is returned by Start after Close.
var ErrClosed = errors.New("no process can start after shutdown")

// Spec describes a process to start.
type Spec struct {
	Path       string     // as returned by Find or Self
	Argv0      string     // the name that ps shows; default Path
	Args       []string   // without the program's name
	Env        []string   // KEY=VALUE, added to the inherited environment
	Dir        string     // default the working directory
	ExtraFiles []*os.File // descriptors 3 and up; the caller closes its copies
}

// Keeper starts processes and makes sure that they end with this program, even
// one that is killed. It is safe for concurrent use.
type Keeper struct {
	closing chan struct{}
	spawns  chan func()
	tasks   sync.WaitGroup // every goroutine but the spawning one

	mu       sync.Mutex
	spawning bool
	groups   map[int]*Process
	watchdog *watchdog // nil while none runs
}

// NewKeeper returns a Keeper. It costs nothing until the first Start.
func NewKeeper() *Keeper {
	return &Keeper{closing: make(chan struct{}), spawns: make(chan func()), groups: map[int]*Process{}}
}

// Start starts a process in a group of its own. The caller must Close it.
func (k *Keeper) Start(spec Spec) (*Process, error) {
	if err := checkEnvShebang(spec); err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if closed(k.closing) {
		return nil, ErrClosed
	}
	if err := k.ensureWatchdog(); err != nil {
		return nil, err
	}
	ours, theirs, err := openPipes()
	if err != nil {
		return nil, explain(spec, err)
	}
	defer closeAll(theirs[:]...)

	cmd := &exec.Cmd{
		Path:        spec.Path,
		Args:        append([]string{cmp.Or(spec.Argv0, spec.Path)}, spec.Args...),
		Dir:         spec.Dir,
		Stdin:       theirs[0],
		Stdout:      theirs[1],
		Stderr:      theirs[2],
		ExtraFiles:  spec.ExtraFiles,
		SysProcAttr: childAttributes(),
	}
	// A child that could reach the service manager would be taken for the service, and the token is not for gears.
	inherited := slices.DeleteFunc(cmd.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOTIFY_SOCKET=") || strings.HasPrefix(v, "GEARBOX_TOKEN=")
	})
	cmd.Env = append(inherited, spec.Env...)
	if err := k.spawn(cmd); err != nil {
		closeAll(ours[:]...)
		return nil, explain(spec, err)
	}

	p := &Process{PID: cmd.Process.Pid, Stdin: ours[0], Stdout: ours[1], Stderr: ours[2], cmd: cmd, done: make(chan struct{})}
	k.watchdog.add(p.PID)
	k.groups[p.PID] = p
	p.output = &pipeReader{file: p.Stdout, done: p.done}
	p.errors = &pipeReader{file: p.Stderr, done: p.done}
	k.tasks.Go(func() { p.supervise(func() { k.forget(p.PID) }) })
	return p, nil
}

// Close kills the groups that still run, ends the watchdog, and waits for them all.
func (k *Keeper) Close() error {
	k.mu.Lock()
	if closed(k.closing) {
		k.mu.Unlock()
		k.tasks.Wait()
		return nil
	}
	close(k.closing)
	for _, p := range k.groups {
		p.Signal(syscall.SIGKILL)
	}
	var err error
	if k.watchdog != nil {
		err = k.watchdog.kill()
	}
	k.mu.Unlock()
	k.tasks.Wait()
	close(k.spawns)
	return err
}

// spawn starts cmd on a thread that lives until Close, because Linux sends the
// parent-death signal when the spawning thread ends, not the process.
func (k *Keeper) spawn(cmd *exec.Cmd) error {
	if !k.spawning {
		k.spawning = true
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			for start := range k.spawns {
				start()
			}
		}()
	}
	result := make(chan error)
	k.spawns <- func() { result <- cmd.Start() }
	return <-result
}

func (k *Keeper) forget(group int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.groups, group)
	if k.watchdog != nil {
		k.watchdog.remove(group)
	}
}

// ensureWatchdog needs k.mu held.
func (k *Keeper) ensureWatchdog() error {
	if k.watchdog != nil || closed(k.closing) {
		return nil
	}
	w, err := startWatchdog()
	if err != nil {
		return fmt.Errorf("cannot start the watchdog process: %w", err)
	}
	for group := range k.groups {
		w.add(group)
	}
	k.watchdog = w
	k.tasks.Go(func() { k.replaceAfterExit(w) })
	return nil
}

func (k *Keeper) replaceAfterExit(w *watchdog) {
	pause := time.NewTicker(watchdogRetry)
	defer pause.Stop()
	w.wait()
	k.mu.Lock()
	k.watchdog = nil
	k.mu.Unlock()
	for {
		select {
		case <-k.closing:
			return
		case <-pause.C:
		}
		k.mu.Lock()
		err := k.ensureWatchdog()
		k.mu.Unlock()
		if err == nil {
			return
		}
	}
}
