package source

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sockets"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

const (
	// socketGrace is longer than a socket waits for its senders.
	socketGrace = 2 * time.Second
	// fairTurns is more batches than other inputs of a broker can hand over while a socket has one waiting.
	fairTurns = 64
)

// An ending puts off closing an input whose sockets are handing over what they have received, as closing would drop that.
type ending struct {
	hasSocket, isWrapped bool

	// busy is set while a batch is being taken. drained counts the batches of draining sockets, and others those since the last.
	busy            atomic.Bool
	drained, others atomic.Uint64
}

// within takes an input and all that it reads.
func (e *ending) within(inputs []tree.Component) {
	e.hasSocket = slices.ContainsFunc(inputs, func(c tree.Component) bool { return sockets.EndsByItself(c.Kind) || linked.Inputs[c.Kind].AtMostOnce })
	e.isWrapped = len(inputs) > 1
}

func (e *ending) taking(batch service.MessageBatch) {
	e.busy.Store(true)
	if e.hasSocket && slices.ContainsFunc(batch, isDrained) {
		e.drained.Add(1)
		e.others.Store(0)
	} else {
		e.others.Add(1)
	}
}

func (e *ending) taken() { e.busy.Store(false) }

// await returns when the input has ended. A wrapper may never end, so there it is enough that its sockets have fallen silent.
func (e *ending) await(ctx context.Context, ended <-chan struct{}) {
	e.others.Store(0)
	for e.hasSocket {
		before, wasBusy := e.drained.Load(), e.busy.Load()
		select {
		case <-ended:
			return
		case <-ctx.Done():
			return
		case <-time.After(socketGrace):
		}
		hadTheirTurn := (!wasBusy && !e.busy.Load()) || e.others.Load() > fairTurns
		if e.isWrapped && hadTheirTurn && e.drained.Load() == before {
			return
		}
	}
}

func isDrained(msg *service.Message) bool {
	return sockets.IsDrained(msg) || msg.Context().Value(linked.Drained{}) != nil
}
