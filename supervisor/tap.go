package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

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

func (t *tap) offer(port string, p *parcel) {
	if port != t.port {
		return
	}
	if t.bytes.Load() < inboxBytes && len(t.messages) < cap(t.messages) {
		t.bytes.Add(int64(len(p.Body)))
		t.messages <- p.Message // Only the holder of the ledger's lock sends, so there is room.
	} else {
		t.missed.Add(1)
	}
}

// noSuchPort counts as ErrNoSuchGear, and says what it is in its own words.
type noSuchPort struct{ error }

func (noSuchPort) Is(target error) bool { return target == ErrNoSuchGear }

// Tap calls see with each message that passes one of a gear's ports, until ctx
// or the run ends or see fails. It never slows the wire: missed counts the
// messages before this one that see was too slow for.
func (s *Supervisor) Tap(ctx context.Context, gearName, port string, see func(m proto.Message, missed uint64) error) error {
	t := &tap{port: port, messages: make(chan proto.Message, 4096), removed: make(chan struct{})}
	s.Lock()
	g, err := s.find(gearName)
	if err == nil && !slices.Contains(g.portNames(), port) {
		err = noSuchPort{fmt.Errorf("gear %q has no port %q\nhint: its ports are: %s", gearName, port, cmp.Or(strings.Join(g.portNames(), ", "), "none"))}
	}
	if err != nil {
		s.Unlock()
		return err
	}
	g.taps = append(g.taps, t)
	s.Unlock()
	defer func() {
		s.Lock()
		defer s.Unlock()
		g.taps = slices.DeleteFunc(g.taps, func(other *tap) bool { return other == t })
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
		case <-s.life.Done():
			if len(t.messages) == 0 {
				return nil
			}
		}
	}
	return err
}
