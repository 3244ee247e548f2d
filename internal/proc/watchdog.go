package proc

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

const (
	watchdogVariable = "GEARBOX_WATCHDOG"
	watchdogName     = "gearbox-watchdog"
	// watchdogPatience is how long a watchdog may leave its pipe full.
	watchdogPatience = time.Second
)

// Any program that imports this package can be its own watchdog. The name is
// checked too, so that a stray variable cannot turn a program into one.
func init() {
	if os.Getenv(watchdogVariable) == "" || len(os.Args) != 1 || os.Args[0] != watchdogName {
		return
	}
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	for group := range groupsAtEOF(os.Stdin) {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
	os.Exit(0)
}

// groupsAtEOF follows lines of "+ID" and "-ID" and returns the ids left at the end.
func groupsAtEOF(r io.Reader) map[int]bool {
	groups := map[int]bool{}
	for lines := bufio.NewScanner(r); lines.Scan(); {
		// To kill(2), group 0 is the caller's own and group 1 is every process.
		if id, err := strconv.Atoi(lines.Text()); err == nil && id > 1 {
			groups[id] = true
		} else {
			delete(groups, -id)
		}
	}
	return groups
}

// watchdog is the Keeper's handle on the process that kills every group once
// this program is gone. The parent-death signal reaches direct children only.
type watchdog struct {
	cmd  *exec.Cmd
	pipe *os.File
}

func startWatchdog() (*watchdog, error) {
	self, err := Self()
	if err != nil {
		return nil, err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path:        self,
		Args:        []string{watchdogName},
		Env:         append(os.Environ(), watchdogVariable+"=1", "GOMAXPROCS=1"),
		Stdin:       theirs,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := cmd.Start(); err != nil {
		ours.Close()
		return nil, err
	}
	return &watchdog{cmd: cmd, pipe: ours}, nil
}

func (w *watchdog) add(group int)    { w.send(group) }
func (w *watchdog) remove(group int) { w.send(-group) }

// send kills a watchdog that misses a change, as its list is then wrong. The
// Keeper starts another.
func (w *watchdog) send(change int) {
	_ = w.pipe.SetWriteDeadline(time.Now().Add(watchdogPatience))
	if _, err := fmt.Fprintf(w.pipe, "%+d\n", change); err != nil {
		_ = w.kill()
	}
}

// kill ends the watchdog without its killing anything.
func (w *watchdog) kill() error {
	if err := w.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("cannot end the watchdog process: %w", err)
	}
	return nil
}

func (w *watchdog) wait() {
	_ = w.cmd.Wait()
	w.pipe.Close()
}
