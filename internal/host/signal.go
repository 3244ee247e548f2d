package host

import (
	"context"
	"sync"

	"github.com/gearbox-project/gearbox/internal/flow"
)

// A Signal says that something may have changed for those who wait on it. A halt wakes every one.
type Signal struct {
	host    *Host
	cond    sync.Cond
	waiters int
}

// NewSignal returns a signal. It needs no lock.
func (h *Host) NewSignal() *Signal { return &Signal{host: h, cond: sync.Cond{L: h}} }

// Wake ends every Wait.
func (s *Signal) Wake() {
	if s.waiters > 0 {
		s.cond.Broadcast()
	}
}

// Wait lets go of the lock until the next Wake.
func (s *Signal) Wait() {
	s.waiters++
	s.host.awaited[s] = struct{}{}
	s.cond.Wait()
	s.waiters--
	if s.waiters == 0 {
		delete(s.host.awaited, s)
	}
}

// Await waits until ready holds. It returns flow.ErrStopped if the run halts first, or ctx's error.
func (s *Signal) Await(ctx context.Context, ready func() bool) error {
	if ready() {
		return nil
	}
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() { s.host.Locked(s.Wake) })()
	}
	for !ready() {
		if s.host.halted {
			return flow.ErrStopped
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.Wait()
	}
	return nil
}
