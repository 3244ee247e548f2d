package trial

import (
	"errors"
	"time"

	"github.com/gearbox-project/gearbox/chaos/shape"
)

// Waiting is counted in probes, not seconds. A probe starts the binary under test, so on a busy machine it slows as a worker does.
const (
	pollInterval  = 5 * time.Millisecond
	pollsPerProbe = 50
)

var (
	errStuck = errors.New("nothing moves")
	errEnded = errors.New("the supervisor has ended")
)

// await returns once a condition holds, the supervisor has ended or the run is stuck.
func (t *trial) await(holds func() bool) error {
	best, quiet := 0, 0
	for poll := 1; !holds(); poll++ {
		if t.current.hasExited() && !holds() {
			return errEnded
		}
		if err := t.ctx.Err(); err != nil {
			return err
		}
		time.Sleep(pollInterval)
		if poll%pollsPerProbe != 0 {
			continue
		}
		t.probe()
		quiet++
		if now := t.progress(); now > best {
			best, quiet = now, 0
		}
		if quiet > t.Patience {
			return errStuck
		}
	}
	return t.ctx.Err()
}

// awaitOrGoOn is await for a condition that need not come about. It gives up after that many probes.
func (t *trial) awaitOrGoOn(probes int, holds func() bool) error {
	polls := 0
	return t.await(func() bool {
		polls++
		return holds() || polls > probes*pollsPerProbe
	})
}

// progress has a bound, so that a run which repeats itself for ever counts as stuck.
func (t *trial) progress() int {
	distinct := map[string]bool{}
	for _, lines := range t.outputs() {
		for _, line := range lines {
			distinct[line.Text] = true
		}
	}
	const most = 20
	total := t.shape.Total()
	return min(len(distinct), most*total) + min(t.current.status.failed(), total) + t.feeder.finished()
}

// awaitMidRun returns when messages are under way, and with a fresh status.
func (t *trial) awaitMidRun() error {
	underWay := func() bool { return t.progress() > t.feeder.finished() }
	switch {
	case t.shape.Fault == "outage":
		underWay = t.server.hasRefused
	case t.shape.Has(shape.Gate):
		underWay = t.server.isHolding
	}
	if err := t.await(func() bool { return underWay() || t.current.status.isUp() }); err != nil {
		return err
	}
	// The early messages may all have failed or been filtered.
	if err := t.awaitOrGoOn(6, underWay); err != nil {
		return err
	}
	return t.awaitStatus()
}

// awaitStatus returns with a status that is fresh, so that its processes are still the run's.
func (t *trial) awaitStatus() error {
	t.current.status = status{}
	t.probe()
	return t.await(func() bool { return len(t.current.status.Gears) > 0 })
}

// awaitEmptyWires returns when a drain would leave nothing stored on a guaranteed wire.
func (t *trial) awaitEmptyWires() error {
	if err := t.awaitStatus(); err != nil || !t.shape.Has(shape.Guaranteed) {
		return err
	}
	// A message on its way from a source to the wire is in no count, so one look is not enough.
	polls := 0
	return t.await(func() bool {
		polls++
		if !t.current.status.isEmpty() {
			polls = 0
		}
		return polls > 2*pollsPerProbe
	})
}
