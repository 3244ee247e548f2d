package flow_test

import (
	"bytes"
	"maps"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// places is the world's account of a gear's emit frames.
type places struct {
	// pending begins with the oldest frame that has an unsettled or abandoned emit.
	pending []*place
	// kept is as of the last frame, and settled as of the last before pending.
	kept    map[string][]byte
	settled flow.Checkpoint
	// seen is what the Net last gave as its checkpoint.
	seen                flow.Checkpoint
	unsettled, refusals int
	startedOver         bool
}

type place struct {
	kept                map[string][]byte
	open                int
	refused, startsOver bool
}

// accept books a frame. The records of a source must come with no gap and no repeat, whatever died in between.
func (g *gear) accept(frame *proto.Emit) *place {
	ps := &g.places
	if frame.Keep[keyCursor] != nil && cursorIn(frame.Keep) != cursorIn(ps.kept)+len(frame.Items) {
		g.world.failf("%s went from record %d to %d with %d emits", g.name, cursorIn(ps.kept), cursorIn(frame.Keep), len(frame.Items))
	}
	if frame.Keep != nil {
		kept := map[string][]byte{}
		maps.Copy(kept, ps.kept)
		maps.Copy(kept, frame.Keep)
		ps.kept = kept
	}
	p := &place{kept: ps.kept, open: len(frame.Items)}
	ps.pending = append(ps.pending, p)
	ps.unsettled += p.open
	return p
}

func (ps *places) startOver() {
	ps.kept, ps.startedOver = nil, true
	ps.pending = append(ps.pending, &place{startsOver: true})
}

func (ps *places) settle(p *place, r *receipt) {
	ps.unsettled--
	if !r.abandoned {
		p.open--
	}
	if r.refused {
		p.refused = true
		ps.refusals++
	}
}

func (g *gear) resume(c flow.Checkpoint) {
	g.places = places{kept: c.Kept, settled: c, seen: c}
	if c.Refused {
		g.places.refusals = 1
	}
	g.flow.Resume(c)
}

func isSameKept(a, b map[string][]byte) bool { return maps.EqualFunc(a, b, bytes.Equal) }

func (g *gear) checkCheckpoint() {
	ps := &g.places
	for len(ps.pending) > 0 && ps.pending[0].open == 0 {
		p := ps.pending[0]
		ps.settled.Kept, ps.settled.Refused = p.kept, p.refused || (ps.settled.Refused && !p.startsOver)
		ps.pending = ps.pending[1:]
	}
	got := g.flow.Checkpoint()
	// A refusal that comes after its source has started over may count for the new pass too. That errs on the safe side.
	isLateRefusal := got.Refused && ps.startedOver && ps.refusals > 0
	switch {
	case !isSameKept(got.Kept, ps.settled.Kept) || (got.Refused != ps.settled.Refused && !isLateRefusal):
		g.world.failf("%s has checkpoint %q, refused %t, want %q, %t", g.name, got.Kept, got.Refused, ps.settled.Kept, ps.settled.Refused)
	case got.Version == ps.seen.Version && (!isSameKept(got.Kept, ps.seen.Kept) || got.Refused != ps.seen.Refused):
		g.world.failf("the checkpoint of %s has changed, and its version has not", g.name)
	}
	ps.seen = got
}

// checkSourceWasRead is for a run that is over.
func (g *gear) checkSourceWasRead() {
	if at := cursorIn(g.flow.Kept()); at < g.program.Source.Records && !g.flow.Draining() && !g.flow.Gone() {
		g.world.failf("the run is over, and %s has read %d of %d records", g.name, at, g.program.Source.Records)
	}
}
