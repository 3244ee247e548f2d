package observe

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Connections follows whether the gear's own inputs and outputs are connected.
// The engine cannot be asked about inputs, so those are followed by their connection counters.
type Connections struct {
	// changed wakes the goroutine that reports.
	changed chan struct{}
	anyDown atomic.Bool

	mu sync.Mutex
	// seen counts the inputs that have begun to connect, and down holds the paths of those that are not connected.
	seen int
	down map[string]bool
}

// NewConnections returns one that knows of none.
func NewConnections() *Connections {
	return &Connections{changed: make(chan struct{}, 1), down: map[string]bool{}}
}

// listener returns what is to be called when the given counter rises, or nil if it is no connection's.
// An input creates its counters just before it first connects.
func (c *Connections) listener(counter, path string) func(by int64) {
	switch counter {
	case benthos.InputUp:
		c.mark(path, true, 1)
		return func(int64) { c.mark(path, false, 0) }
	case benthos.InputFailed, benthos.InputLost:
		return func(int64) { c.mark(path, true, 0) }
	case benthos.OutputUp, benthos.OutputFailed, benthos.OutputLost:
		return func(int64) { c.Changed() }
	}
	return nil
}

// Ended keeps an input that has ended from passing for one that is down.
func (c *Connections) Ended(input string) { c.mark(input, false, 0) }

// SetDown is for an input that the engine does not run, and so does not count.
func (c *Connections) SetDown(input string, down bool) { c.mark(input, down, 0) }

func (c *Connections) mark(input string, down bool, seen int) {
	c.mu.Lock()
	c.seen += seen
	if down {
		c.down[input] = true
	} else {
		delete(c.down, input)
	}
	c.anyDown.Store(len(c.down) > 0)
	c.mu.Unlock()
	c.Changed()
}

// Changed has Report look again.
func (c *Connections) Changed() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *Connections) inputsDown(firstInputs int) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	down := slices.Sorted(maps.Keys(c.down))
	if c.seen < firstInputs {
		down = append(down, "input")
	}
	return down
}

// Report tells the supervisor how things stand now, and then of every change. firstInputs is how many
// inputs are about to connect, and others returns the paths of whatever else is not connected.
func (c *Connections) Report(s *session.Session, firstInputs int, others func() []string) {
	told := ""
	tell := func() {
		now := ""
		if down := append(c.inputsDown(firstInputs), others()...); len(down) > 0 {
			now = down[0] + " is not connected"
		}
		if now != told {
			told = now
			s.Post(&proto.Connection{Down: proto.Text(now)})
		}
	}
	tell()
	go func() {
		const soon, seldom = time.Millisecond, 500 * time.Millisecond
		for delay := soon; ; tell() {
			// An output is counted as up before it says so, and may be removed in silence.
			var again <-chan time.Time
			if told != "" {
				again = time.After(delay)
			}
			select {
			case <-c.changed:
				delay = soon
			case <-again:
				delay = min(2*delay, seldom)
			}
		}
	}()
}
