package lane

import (
	"context"
	"errors"
	"time"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/plan"
)

// fetcher brings one guaranteed wire's messages to its gear.
type fetcher struct {
	plan.FetchedWire
	lane   *Lane
	inlet  *flow.Inlet
	room   *host.Signal
	reader *bus.Reader
	// These are nil until it has started.
	stopReading, stopAcking context.CancelFunc
	// stopped: it reads no more. emptied: it ended because there was no more to read.
	stopped, emptied bool
	// held counts its unsettled messages. leaving is set once its wire has left the scenario.
	held    int
	leaving bool
	// excluded: what its port puts out now is not for it. handovers counts those that it still waits for.
	excluded  bool
	handovers int
	// lags is set if nothing more will be stored, and the server last counted messages that are not held here.
	lags bool
	// siding has what a hot wire that has taken its place may not deliver yet.
	siding *flow.Queue
}

func (l *Lane) newFetcher(wire plan.FetchedWire, to *flow.Gear, foreignSource bool) *fetcher {
	f := &fetcher{FetchedWire: wire, lane: l, room: l.host.NewSignal(), reader: l.bus.NewReader(wire.Subject, wire.Consumer, foreignSource)}
	f.inlet = to.NewInlet(f.room.Wake)
	l.fetchers = append(l.fetchers, f)
	return f
}

func (l *Lane) startFetchers() {
	for _, f := range l.fetchers {
		if l.started && f.stopReading == nil && !f.stopped && f.handovers == 0 {
			f.start()
		}
	}
}

func (f *fetcher) start() {
	h := f.lane.host
	var reading, acking context.Context
	reading, f.stopReading = context.WithCancel(h.Life())
	acking, f.stopAcking = context.WithCancel(h.Life())
	h.Go(func() { f.reader.Acknowledge(acking) })
	h.Go(func() {
		f.reader.Read(reading, func() (int, error) { return f.awaitRoom(reading) }, f.deliver)
		h.Locked(f.inlet.Close)
	})
}

// stop reads no more. What is left on the wire stays stored.
func (f *fetcher) stop() {
	f.stopped = true
	if f.stopReading != nil {
		f.stopReading()
	} else {
		f.inlet.Close()
	}
}

func (f *fetcher) awaitRoom(ctx context.Context) (int, error) {
	f.lane.host.Lock()
	defer f.lane.host.Unlock()
	err := f.room.Await(ctx, func() bool { return f.inlet.WantsBatch() && !f.inlet.Gear().Stopped() })
	return f.inlet.Room(), err
}

// fetched is the source of one message from the bus.
type fetched struct {
	*bus.Delivery
	fetcher *fetcher
	receipt flow.Receipt
	stored  flow.Stored
}

// deliver waits for no room: the messages were asked for when there was some.
func (f *fetcher) deliver(deliveries []*bus.Delivery) {
	h, now := f.lane.host, time.Now()
	h.Lock()
	defer h.Unlock()
	if h.Halted() {
		return
	}
	f.lane.moves++
	f.held += len(deliveries)
	f.emptied = false
	f.inlet.SetCaughtUp(false)
	f.inlet.Reopen()
	for _, delivery := range deliveries {
		source := &fetched{Delivery: delivery, fetcher: f, stored: flow.Stored{Place: delivery, ID: delivery.Message.ID}}
		if delivery.Again {
			source.stored.Age = delivery.Age()
		}
		source.receipt = flow.Receipt{Source: source, Stored: &source.stored, Returnable: true, BlankLine: delivery.BlankLine, Again: delivery.Again}
		f.inlet.Put(f.To.Port, &delivery.Message, &source.receipt, now)
	}
}

// Settled implements flow.Source.
func (f *fetched) Settled(r *flow.Receipt) {
	f.fetcher.held--
	if r.Refusal() != nil {
		f.fetcher.inlet.SetCaughtUp(false) // It will come again.
	}
	if !errors.Is(r.Refusal(), flow.ErrStopped) {
		f.Settle(r.Refusal() != nil)
	}
}

// makeWay lets in what a hot wire has put behind f, and leads that wire straight to the gear.
func (f *fetcher) makeWay() {
	if f.siding != nil {
		f.inlet.Gear().Merge(f.siding)
		f.siding = nil
	}
}
