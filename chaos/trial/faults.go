package trial

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/chaos/shape"
)

// faults has what each timed fault does in mid-run. Whatever it leaves held back goes on when it returns.
var faults = map[string]func(*trial) error{
	"kill":            strike((*trial).victims, syscall.SIGKILL),
	"stop":            strike((*trial).victims, syscall.SIGSTOP),
	"kill child":      strike((*trial).victimsChildren, syscall.SIGKILL),
	"stop child":      strike((*trial).victimsChildren, syscall.SIGSTOP),
	"kill watchdog":   strike((*trial).watchdog, syscall.SIGKILL),
	"kill supervisor": (*trial).killSupervisor,
	"stop supervisor": (*trial).stopSupervisor,
	"drain":           (*trial).drain,
	"halt":            (*trial).halt,
	"reload":          (*trial).reload,
	"restart":         func(t *trial) error { return t.control("restart", shape.GearName(t.shape.Victim())) },
	"outage":          (*trial).outage,
	"flood":           (*trial).flood,
}

func (t *trial) victims() []int {
	gears := t.current.status.Gears
	return gears[slices.IndexFunc(gears, func(g gearStatus) bool { return g.Name == shape.GearName(t.shape.Victim()) })].PIDs
}

func (t *trial) victimsChildren() []int { return childrenNamed("sh", t.victims()...) }

func (t *trial) watchdog() []int { return childrenNamed("gearbox-watchdog", t.current.cmd.Process.Pid) }

// strike stops a process before the later messages come, so that a kill finds it holding some.
func strike(find func(*trial) []int, signal syscall.Signal) func(*trial) error {
	return func(t *trial) error {
		pids := find(t)
		signalFirst(pids, syscall.SIGSTOP)
		t.goOn()
		t.probe()
		signalFirst(pids, signal)
		return nil
	}
}

func (t *trial) killSupervisor() error {
	t.current.run.End = promise.Killed
	t.current.kill()
	t.server.openGate()
	return t.runAgain()
}

func (t *trial) stopSupervisor() error {
	t.current.signal(syscall.SIGSTOP)
	defer t.current.signal(syscall.SIGCONT)
	t.goOn()
	return t.command(t.ctx, "status", "--help").Run() // It stays stopped for as long as a process takes to start.
}

func (t *trial) drain() error {
	t.current.drain()
	t.probe()
	t.server.openGate()
	if err := t.await(t.current.hasExited); err != nil {
		return err
	}
	return t.runAgain()
}

// halt sends a second signal to a drain that the gate holds up.
func (t *trial) halt() error {
	t.current.drain()
	if err := t.await(func() bool { return t.current.status.Draining || t.current.hasExited() }); err != nil {
		return err
	}
	t.current.run.End = promise.Halted
	t.current.signal(syscall.SIGTERM)
	if err := t.await(t.current.hasExited); err != nil {
		return err
	}
	t.server.openGate()
	return t.runAgain()
}

// runAgain starts another supervisor on the same state. An input that the first has deleted is there again, empty.
func (t *trial) runAgain() error {
	for name := range t.shape.Files() {
		file, err := t.appendTo(name)
		if err != nil {
			return err
		}
		_ = file.Close()
	}
	t.collect()
	return t.start()
}

func (t *trial) revise() error {
	return os.WriteFile(t.path(scenarioFile), []byte(t.shape.Scenario(1)), 0o600)
}

func (t *trial) reload() error {
	if err := t.revise(); err != nil {
		return err
	}
	return t.control("reload")
}

// replay follows a run that has ended. Its stdin is at its end, so the next run has only the dead letters to work on.
func (t *trial) replay() error {
	letters, err := t.letters()
	if err != nil || len(letters) == 0 {
		return err
	}
	t.seen.Replayed = len(letters)
	if said, err := t.command(t.ctx, "dlq", "replay").CombinedOutput(); err != nil {
		return fmt.Errorf("dlq replay: %w: %s", err, said)
	}
	if err := t.revise(); err != nil {
		return err
	}
	if err := t.runAgain(); err != nil {
		return err
	}
	return t.await(t.current.hasExited)
}

// control runs a command beside the traffic. The run may end first, so its outcome is not judged.
func (t *trial) control(args ...string) error {
	var done atomic.Bool
	cmd := t.command(t.ctx, args...)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait()
		done.Store(true)
	}()
	if err := t.awaitOrGoOn(1, done.Load); err != nil {
		return err
	}
	t.goOn()
	return t.await(done.Load)
}

// outage has the server refuse all until status shows it, or until several of the gear's timeouts have passed.
func (t *trial) outage() error {
	defer t.server.endOutage()
	t.goOn()
	shown := func() bool {
		return t.current.status.any(func(g gearStatus) bool { return !g.Healthy && g.Detail != "" })
	}
	refusing := t.server.hasRefused()
	err := t.awaitOrGoOn(min(t.Patience-1, 12), shown)
	t.seen.HealthyInOutage = refusing && !shown()
	return err
}

// flood offers large messages while the gate is shut, until the supervisor stops taking them.
func (t *trial) flood() error {
	defer t.feeder.endFlood()
	t.feeder.offerRest()
	for taken := -1; taken < t.feeder.finished(); {
		taken = t.feeder.finished()
		if err := t.awaitOrGoOn(1, func() bool { return false }); err != nil {
			return err
		}
	}
	return nil
}
