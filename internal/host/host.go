// Package host is the one lock around a flow.Net, and the means to wait under it.
// The packages that carry messages in and out of a run share it.
//
// The lock is taken once for each batch, and no message is read or written under
// it. Methods need it held, unless they say otherwise.
package host

import (
	"context"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
)

// Host is one run, from its start until it halts.
type Host struct {
	Net *flow.Net
	// Changed is woken when the run may be over, or a gear's or a wire's state has changed.
	Changed *Signal

	mu sync.Mutex
	// afterUnlock holds users' callbacks. There are likely to be about as many as last time.
	afterUnlock   []Callback
	lastCallbacks int
	// awaited has the signals that someone waits on, for a halt to wake.
	awaited map[*Signal]struct{}
	outlets map[*Outlet]struct{}

	life       context.Context
	endLife    context.CancelFunc
	goroutines sync.WaitGroup
	chores     int
	halted     bool
	err        error
}

// New returns a host with an empty Net. It sets config's Wake itself.
func New(config flow.Config) *Host {
	h := &Host{awaited: map[*Signal]struct{}{}, outlets: map[*Outlet]struct{}{}}
	h.Changed = h.NewSignal()
	config.Wake = h.Changed.Wake
	h.Net = flow.NewNet(config)
	h.life, h.endLife = context.WithCancel(context.Background())
	return h
}

// Lock takes the lock.
func (h *Host) Lock() { h.mu.Lock() }

// Unlock gives it up, and then makes the calls that AfterUnlock has collected.
func (h *Host) Unlock() {
	callbacks := h.afterUnlock
	if callbacks == nil {
		h.mu.Unlock()
		return
	}
	h.afterUnlock, h.lastCallbacks = nil, len(callbacks)
	h.mu.Unlock()
	for _, callback := range callbacks {
		callback.Call()
	}
}

// A Callback is a call that must not be made under the lock. Unlike a closure, it need not be allocated.
type Callback interface{ Call() }

// CallbackFunc is a function as a Callback.
type CallbackFunc func()

// Call implements Callback.
func (f CallbackFunc) Call() { f() }

// AfterUnlock has callback called as soon as the lock is given up.
func (h *Host) AfterUnlock(callback Callback) {
	if h.afterUnlock == nil {
		h.afterUnlock = make([]Callback, 0, h.lastCallbacks)
	}
	h.afterUnlock = append(h.afterUnlock, callback)
}

// Locked calls do with the lock, which the caller must not hold.
func (h *Host) Locked(do func()) {
	h.Lock()
	defer h.Unlock()
	do()
}

// Unlocked lets go of the lock while it calls do.
func (h *Host) Unlocked(do func()) {
	h.Unlock()
	defer h.Lock()
	do()
}

// Pause lets go of the lock for a while, or until the run halts.
func (h *Host) Pause(d time.Duration) {
	h.Unlocked(func() {
		select {
		case <-time.After(d):
		case <-h.life.Done():
		}
	})
}

// Life ends when the run halts. It needs no lock.
func (h *Host) Life() context.Context { return h.life }

// Go starts a goroutine that must return once the run has halted. It needs no lock.
func (h *Host) Go(run func()) { h.goroutines.Go(run) }

// WaitForGoroutines returns when those have. The lock must not be held.
func (h *Host) WaitForGoroutines() { h.goroutines.Wait() }

// BeginChore keeps the run from being over until EndChore.
func (h *Host) BeginChore() { h.chores++ }

// EndChore ends one BeginChore.
func (h *Host) EndChore() {
	h.chores--
	h.Changed.Wake()
}

// HasChores reports whether any is under way.
func (h *Host) HasChores() bool { return h.chores > 0 }

// Spoil makes err the run's outcome, whenever it ends. The first error stands.
func (h *Host) Spoil(err error) {
	if h.err == nil {
		h.err = err
	}
}

// Err returns that outcome.
func (h *Host) Err() error { return h.err }

// Halt ends the run now, with err as for Spoil. Only the first call counts.
func (h *Host) Halt(err error) {
	if h.halted {
		return
	}
	h.halted = true
	h.Spoil(err)
	h.endLife()
	for signal := range h.awaited {
		signal.Wake()
	}
}

// Halted reports whether Halt has been called.
func (h *Host) Halted() bool { return h.halted }
