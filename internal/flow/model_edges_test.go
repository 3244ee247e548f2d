package flow_test

import (
	"errors"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

type inlet struct {
	inletScript
	gear     *gear
	flow     *flow.Inlet
	awake    bool
	receipts []*receipt
}

func (g *gear) addInlet(s inletScript) *inlet {
	in := &inlet{inletScript: s, gear: g, awake: true}
	in.flow = g.flow.NewInlet(func() { in.awake = true })
	if s.Caller {
		in.flow.WantsAck = true
		in.flow.SetPatience(flow.MayWait)
	}
	g.world.inlets = append(g.world.inlets, in)
	return in
}

func (in *inlet) turn() bool {
	if !in.awake || in.flow.Closed() {
		return false
	}
	if in.Messages == 0 || in.gear.flow.Draining() {
		in.flow.Close()
		return true
	}
	in.awake = in.flow.WantsBatch()
	for n := 1 + in.gear.world.random.IntN(40); in.awake && n > 0 && in.Messages > 0 && in.flow.Room() > 0; n-- {
		in.put()
	}
	return in.awake
}

func (in *inlet) put() {
	g, w := in.gear, in.gear.world
	r := &receipt{returnable: in.Returnable, wantsAck: in.Caller, blank: w.oneIn(30), tooOld: in.Returnable && w.oneIn(10)}
	handed := &flow.Receipt{Source: outside{w, r}, Returnable: r.returnable, BlankLine: r.blank}
	if r.tooOld {
		handed.Stored = &flow.Stored{Age: time.Hour}
	}
	in.Messages--
	in.receipts = append(in.receipts, r)
	p := parcel{body: w.newBody(in.Size), port: proto.PortIn, receipt: r}
	w.open(r, func() { g.enter(p) })
	in.flow.Put(p.port, &proto.Message{Body: p.body}, handed, w.now)
}

type outlet struct {
	world   *world
	flow    *flow.Outlet
	queue   *queue
	awake   bool
	writing []parcel
	batch   []flow.Parcel
	// writingFor leaves out a suspension.
	writingFor time.Duration
	// A write begins at takenAt. It does not end before stuckUntil, and it fails before failsUntil.
	takenAt, stuckUntil, failsUntil time.Time
}

func (w *world) addOutlet(name string) {
	out := &outlet{world: w}
	out.flow = w.net.NewOutlet(name, func() { out.awake = true })
	if name == "stdout" {
		out.flow.FillsBuffer()
	}
	out.queue = newQueue(name, &out.flow.Queue)
	w.outlets = append(w.outlets, out)
}

func (out *outlet) turn() bool {
	w := out.world
	switch {
	case out.writing != nil:
		return out.finishWrite()
	case !out.awake:
		return false
	}
	out.batch = out.flow.Take()
	for _, p := range out.batch {
		out.writing = append(out.writing, w.expect(out.queue, p.Port, p.Body))
	}
	out.awake, out.takenAt = out.writing != nil, w.now
	return out.awake
}

func (out *outlet) finishWrite() bool {
	w := out.world
	if w.now.Before(out.stuckUntil) || w.now.Sub(out.takenAt) < w.script.WriteTime {
		return false
	}
	var err error
	if w.now.Before(out.failsUntil) {
		err = errors.New("the disk is full")
	}
	for _, p := range out.writing {
		p.receipt.refusedByOutlet = p.receipt.refusedByOutlet || (err != nil && !p.receipt.refused)
		p.receipt.refused = p.receipt.refused || err != nil
		w.release(p.receipt)
	}
	out.writing, out.writingFor = nil, 0
	for _, p := range out.batch {
		if err != nil {
			p.Receipt.Refuse(err)
		}
	}
	out.flow.Wrote(len(out.batch))
	return true
}

type letterStore struct {
	world *world
	awake bool
	// writing counts the letters of the batch that was taken at takenAt.
	writing            int
	takenAt, downUntil time.Time
	// complained is set from a failed write until one succeeds.
	complained bool
}

func (s *letterStore) turn() bool {
	w := s.world
	switch {
	case s.writing == 0:
		return s.awake && s.take()
	case w.now.Sub(s.takenAt) < w.script.WriteTime:
		return false
	case w.now.Before(s.downUntil):
		w.net.Letters.CannotStore("the disk is full")
		isNews := !s.complained
		s.complained = true
		return isNews
	}
	s.store()
	return true
}

func (s *letterStore) take() bool {
	w := s.world
	batch := w.net.Letters.Oldest()
	if len(batch) > len(w.ledger.letters) || (len(batch) == 0 && len(w.ledger.letters) > 0) {
		w.failf("%d letters, want %d", len(batch), len(w.ledger.letters))
	}
	for i, got := range batch {
		want := w.ledger.letters[i]
		if !isSameBody(got.Body, want.body) || got.Port != want.port || got.Failure.Gear != want.gear.name || got.Failure.Kind != want.kind ||
			(!got.Output && got.Note() != want.note) {
			w.failf("a letter of message %d at %s with %+v, want %d at %s, %s in %s",
				numberOf(got.Body), got.Port, got.Failure, numberOf(want.body), want.port, want.kind, want.gear.name)
		}
	}
	s.writing, s.takenAt, s.awake = len(batch), w.now, len(batch) > 0
	return s.awake
}

func (s *letterStore) store() {
	w := s.world
	for _, l := range w.ledger.letters[:s.writing] {
		l.gear.letterBytes -= len(l.body)
		w.release(l.receipt)
	}
	w.ledger.letters = w.ledger.letters[s.writing:]
	w.net.Letters.Stored(s.writing)
	s.writing, s.complained = 0, false
}
