package flow_test

import (
	"math/bits"

	"github.com/gearbox-project/gearbox/internal/flow"
)

// deaths counts those that poison has caused in a gear.
type deaths struct {
	caused, poisons int
	// each is the most that one poison message may cost. excused are allowed besides.
	each, excused int
}

// culprit books a worker's end, and returns the delivery that is to be convicted for it, if any.
//
// A message is charged an attempt when it is the first and only one that a worker held. A worker
// never answers poison, so a run can end only when all of it has been convicted.
func (k *worker) culprit(held []*delivery, death *flow.Death) *delivery {
	g := k.gear
	if death == nil || len(held) == 0 {
		return nil
	}
	k.countDeath(held)
	for _, d := range held {
		d.mayBeSuspect = true
	}
	if len(held) > 1 || k.delivered > 1 {
		return nil
	}
	d := held[0]
	d.attempts++
	if d.attempts < g.program.Attempts {
		return nil
	}
	if d.kills == 0 && d.accidents < g.program.Attempts {
		g.world.failf("%s convicts delivery %d, which is no poison", g.name, d.seq)
	}
	d.convicted = true
	return d
}

func (k *worker) countDeath(held []*delivery) {
	g, killer := k.gear, k.process.killer
	if killer == nil {
		for _, d := range held {
			d.accidents++
		}
		return
	}
	d := g.delivery(seqOf(&killer.Message))
	c := &g.deaths
	if d.kills == 0 {
		c.poisons++
	}
	d.kills++
	c.caused++
	c.each = max(c.each, g.deathsToConvict())
	if c.caused > c.poisons*c.each+c.excused {
		g.world.failf("%d poison messages have killed %d workers of %s", c.poisons, c.caused, g.name)
	}
}

// deathsToConvict is the most that one poison message may cost: for each replica a death among others
// and one as a suspect, and then the attempts. Where messages are batched there are two replays and the halving too.
func (g *gear) deathsToConvict() int {
	most := 2*g.program.Replicas + g.program.Attempts
	if g.program.holds() {
		most += 2 + bits.Len(uint(len(g.deliveries)))
	}
	return most
}
