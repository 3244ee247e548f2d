package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
)

// A tap copies what passes a port, and drops what its reader is too slow for.
type tap struct {
	port     string
	messages chan proto.Message
	bytes    atomic.Int64
	missed   atomic.Uint64
	// removed is closed when a reload has taken the gear away.
	removed chan struct{}
}

func (t *tap) offer(port string, m proto.Message) {
	if port != t.port {
		return
	}
	if t.bytes.Load() < flow.QueueBytes && len(t.messages) < cap(t.messages) {
		t.bytes.Add(int64(len(m.Body)))
		t.messages <- m // Only the holder of the host's lock sends, so there is room.
	} else {
		t.missed.Add(1)
	}
}

// noSuchPort counts as ErrNoSuchGear, and says what it is in its own words.
type noSuchPort struct{ error }

func (e noSuchPort) Unwrap() error      { return e.error }
func (noSuchPort) Is(target error) bool { return target == ErrNoSuchGear }

// Tap calls see with each message that passes one of a gear's ports, until ctx
// or the run ends or see fails. It never slows the wire: missed counts the
// messages before this one that see was too slow for.
func (s *Supervisor) Tap(ctx context.Context, gearName, port string, see func(m proto.Message, missed uint64) error) error {
	t := &tap{port: port, messages: make(chan proto.Message, 4096), removed: make(chan struct{})}
	s.host.Lock()
	g, err := s.find(gearName)
	if err == nil && !slices.Contains(g.portNames(), port) {
		err = noSuchPort{hint.New(fmt.Sprintf("gear %q has no port %q", gearName, port), "its ports are: "+cmp.Or(strings.Join(g.portNames(), ", "), "none"))}
	}
	if err != nil {
		s.host.Unlock()
		return err
	}
	g.watcher.taps = append(g.watcher.taps, t)
	g.watch()
	s.host.Unlock()
	defer func() {
		s.host.Lock()
		defer s.host.Unlock()
		g.watcher.taps = slices.DeleteFunc(g.watcher.taps, func(other *tap) bool { return other == t })
		g.watch()
	}()
	for err == nil {
		select {
		case m := <-t.messages:
			t.bytes.Add(-int64(len(m.Body)))
			err = see(m, t.missed.Swap(0))
		case <-ctx.Done():
			return ctx.Err()
		case <-t.removed:
			if len(t.messages) == 0 {
				return fmt.Errorf("%w any more: a reload removed %q", ErrNoSuchGear, gearName)
			}
		case <-s.host.Life().Done():
			if len(t.messages) == 0 {
				return nil
			}
		}
	}
	return err
}
