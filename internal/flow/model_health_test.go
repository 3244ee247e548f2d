package flow_test

import (
	"slices"
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// stall is what the world knows of a gear since its last progress.
type stall struct {
	// sure is how long it has had work and no excuse.
	sure time.Duration
	// mayBeIll is set if anything has gone wrong with the gear itself.
	mayBeIll bool
	// hold is the longest hold_ms of any of its workers so far.
	hold time.Duration
}

func (s *stall) noteAnswer(answer *proto.Answer) {
	if kindOf(answer.Failure) != flow.KindRefused {
		s.sure, s.mayBeIll = 0, false
	}
}

// noteEmit is for an emit that left the gear. That is progress only where no delivery is open.
func (g *gear) noteEmit(item *proto.Item) {
	if len(g.deliveries) == 0 && item.Failure == nil {
		g.stall.sure = 0
	}
}

func (g *gear) timeStall(elapsed time.Duration) {
	s := &g.stall
	switch {
	case g.flow.Stopped() || len(g.deliveries)+len(g.queue.parcels) == 0:
		s.sure = 0
	case !g.mayHaveExcuse():
		s.sure += elapsed
	}
	s.mayBeIll = s.mayBeIll || g.isFaulty()
}

func (g *gear) mayHaveExcuse() bool {
	// What a gear that is gone turns away in this very tick may fill a queue that the two share.
	turnsAway := func(other *gear) bool { return other.flow.Gone() && other.flow.Waiting() > 0 }
	if g.flow.BlockedOn() != "" || slices.ContainsFunc(g.world.gears, turnsAway) {
		return true
	}
	return slices.ContainsFunc(g.workers, func(k *worker) bool {
		waitsOnPurpose := g.world.now.Sub(k.saidOnPurpose) <= timeout+g.stall.hold
		return k.flow.Stage() == flow.Waiting || waitsOnPurpose || k.keeps() || (k.downstream > 0 && len(k.held) > 0)
	})
}

// isFaulty leaves out an open batch, a start, a wait on purpose and all that is wrong elsewhere.
func (g *gear) isFaulty() bool {
	isStuck := func(k *worker) bool {
		return k.process.isFrozen() || (!k.process.wait.until.IsZero() && !k.process.wait.onPurpose)
	}
	return g.flow.Gone() || g.outputIsDown() || slices.ContainsFunc(g.workers, isStuck) ||
		slices.ContainsFunc(g.deliveries, (*delivery).isBeingRetried)
}

func (g *gear) checkHealth() {
	w := g.world
	for _, k := range g.workers {
		k.checkHang()
	}
	switch trouble := g.flow.Trouble(w.now); {
	case trouble == "" && g.stall.sure > timeout+g.stall.hold+2*tickPeriod:
		w.failf("%s is healthy after a stall of %s", g.name, g.stall.sure)
	case strings.HasPrefix(trouble, "no progress") && !g.stall.mayBeIll:
		w.failf("nothing is wrong with %s, and it has %q", g.name, trouble)
	}
	g.checkOutputTrouble()
}

func (g *gear) checkOutputTrouble() {
	w := g.world
	isTroubled := g.letterBytes > 0 && w.store.complained
	for _, out := range w.outlets {
		leadsThere := slices.ContainsFunc(g.routes, func(r route) bool { return r.queue == out.queue })
		isTroubled = isTroubled || (leadsThere && out.writingFor > timeout)
	}
	if trouble := g.flow.OutputTrouble(); (trouble != "") != isTroubled {
		w.failf("%s has output trouble %q, want %t", g.name, trouble, isTroubled)
	}
}

// checkHang kills a worker that has hung. It must be one that was made to, so no kill ever frees a Net that is stuck.
func (k *worker) checkHang() {
	p, w := k.process, k.gear.world
	if p.exited || len(k.held) == 0 || k.flow.QuietFor(w.now) <= timeout+k.flow.Hold() {
		return
	}
	if p.killer == nil && p.frozenUntil.IsZero() {
		w.failf("%s is taken to have hung", k.name)
	}
	p.exited, k.crashed = true, true
}
