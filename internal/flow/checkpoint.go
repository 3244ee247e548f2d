package flow

import "maps"

// A Checkpoint is what a gear's workers had asked to keep, as of the last emit up to which all is settled.
type Checkpoint struct {
	Kept map[string][]byte
	// Refused is set if a message up to there was refused, so that its source must keep what it has read.
	Refused bool
	// Version changes whenever the rest does.
	Version uint64
}

// emitted is what all of a gear's workers have emitted, dead ones too.
type emitted struct {
	open, refused int
	// kept is as of the last accepted emit. The next worker goes on from there, since we hold the rest.
	kept map[string][]byte
	// checkpoint is for the next run, which holds nothing.
	checkpoint Checkpoint
	// last is the newest of the places between the two.
	last *place
}

// A place is a frame with unsettled emits. It carries what was to be kept with
// that frame, and with the settled ones between it and the next place.
type place struct {
	previous, next *place
	// open counts its emits that are not settled. One that the run has abandoned never is.
	open int
	step
}

// A step is a change to a checkpoint.
type step struct {
	// startsOver discards all that came before.
	startsOver bool
	keep       map[string][]byte
	refused    bool
}

func (s *step) add(later step) {
	if later.startsOver {
		*s = later
		return
	}
	s.keep, s.refused = merged(s.keep, later.keep), s.refused || later.refused
}

func merged(into, from map[string][]byte) map[string][]byte {
	if into == nil {
		return maps.Clone(from)
	}
	maps.Copy(into, from)
	return into
}

// withoutEmptied drops from kept the keys that change has given an empty value, which stands for none.
// A step holds on to those, since it has yet to remove them from the checkpoint.
func withoutEmptied(kept, change map[string][]byte) map[string][]byte {
	for key, value := range change {
		if len(value) == 0 {
			delete(kept, key)
		}
	}
	return kept
}

// accept takes a frame of count emits and its keep, and returns its place if it has any emits.
func (e *emitted) accept(keep map[string][]byte, count int) *place {
	e.open += count
	e.kept = withoutEmptied(merged(e.kept, keep), keep)
	if count == 0 {
		e.takeAfter(e.last, step{keep: keep})
		return nil
	}
	p := &place{previous: e.last, open: count, step: step{keep: maps.Clone(keep)}}
	if e.last != nil {
		e.last.next = p
	}
	e.last = p
	return p
}

func (e *emitted) startOver() {
	e.kept = nil
	e.takeAfter(e.last, step{startsOver: true})
}

func (e *emitted) settle(p *place, refused, abandoned bool) {
	e.open--
	if refused {
		e.refused++
		p.refused = true
	}
	if !abandoned {
		p.open--
	}
	if p.open > 0 {
		return
	}
	if p.previous != nil {
		p.previous.next = p.next
	}
	if p.next != nil {
		p.next.previous = p.previous
	} else {
		e.last = p.previous
	}
	e.takeAfter(p.previous, p.step)
}

// takeAfter takes a step once p is settled, or now if there is no p.
func (e *emitted) takeAfter(p *place, s step) {
	if p != nil {
		p.add(s)
		return
	}
	c := &e.checkpoint
	if s.startsOver || len(s.keep) > 0 || (s.refused && !c.Refused) {
		all := step{keep: c.Kept, refused: c.Refused}
		all.add(s)
		c.Kept, c.Refused = withoutEmptied(all.keep, s.keep), all.refused
		c.Version++
	}
}

// Kept returns what the gear's next worker is to be given.
func (g *Gear) Kept() map[string][]byte { return maps.Clone(g.emitted.kept) }

// Checkpoint returns where the next run could go on, and lose nothing.
func (g *Gear) Checkpoint() Checkpoint {
	c := g.emitted.checkpoint
	c.Kept = maps.Clone(c.Kept)
	return c
}

// CheckpointVersion is the Version of Checkpoint, without the cost of a copy.
func (g *Gear) CheckpointVersion() uint64 { return g.emitted.checkpoint.Version }

// Resume makes a gear that has had no worker go on from an earlier run's checkpoint.
func (g *Gear) Resume(c Checkpoint) {
	g.emitted.kept, c.Kept = maps.Clone(c.Kept), maps.Clone(c.Kept)
	g.emitted.checkpoint = c
	if c.Refused {
		g.emitted.refused = 1
	}
}
