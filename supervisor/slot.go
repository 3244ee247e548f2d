package supervisor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/proto"
)

// A slot is the place of one replica. One goroutine starts every worker that
// ever fills it, so no race of commands and restarts can give it two.
type slot struct {
	gear     *gear
	plan     *plan.Gear
	restarts pace.Restarts
	// startAt is the end of its back-off.
	startAt time.Time
	// filled is set from the decision to start a worker until that worker is gone.
	filled, everFilled bool
	// standby keeps traffic from its worker; removed ends the slot.
	standby, removed bool
	// failure is why its standby worker did not come up.
	failure string
}

func (g *gear) addSlots(p *plan.Gear, standby bool) []*slot {
	slots := make([]*slot, p.Supervise.Replicas)
	for i := range slots {
		slots[i] = g.addSlot(p, standby)
	}
	return slots
}

func (g *gear) addSlot(p *plan.Gear, standby bool) *slot {
	s := &slot{gear: g, plan: p, standby: standby, removed: g.sup.halted}
	if !s.removed {
		g.slots = append(g.slots, s)
		g.sup.goroutines.Go(s.keepFilled)
	}
	return s
}

func (g *gear) hasProcess() bool {
	return slices.ContainsFunc(g.slots, func(s *slot) bool { return s.filled })
}

func (s *slot) keepFilled() {
	g, sup := s.gear, s.gear.sup
	sup.Lock()
	defer sup.Unlock()
	for !sup.halted && !s.removed {
		if g.isDraining() && g.sourceOpen && !g.hasProcess() {
			g.sourceOpen = false // There is no point in starting a source only to stop it.
			g.review()
		}
		if !s.standby && (g.stopped || g.gone || g.exhausted() || time.Now().Before(s.startAt)) {
			g.wake.Wait()
			continue
		}
		s.filled = true
		s.runWorker()
		s.filled, s.everFilled = false, true
		g.review()
		sup.overall.Broadcast()
	}
	g.slots = slices.DeleteFunc(g.slots, func(other *slot) bool { return other == s })
	sup.overall.Broadcast()
}

// runWorker sees one worker through its life. It is called with the lock held, and lets go of it meanwhile.
func (s *slot) runWorker() {
	g, sup := s.gear, s.gear.sup
	w := &worker{gear: g, slot: s, plan: s.plan, startedAt: time.Now()}
	configure := s.plan.Configure
	configure.Kept, configure.SourceEnded, configure.Restarted = maps.Clone(g.kept), !g.sourceOpen && !s.standby, g.everReady
	configure.NoMetrics, configure.Traced = sup.options.NoMetrics, sup.tracer != nil
	if s.everFilled {
		g.counts.Restarts++
	}

	sup.Unlock()
	var process *link.Worker
	err := w.loadSaved(&configure)
	if err == nil {
		process, err = sup.launch(s.plan, g.relayLog(s.plan))
	}
	sup.Lock()
	if err != nil {
		w.cause = &cause{unfit: true, text: err.Error()}
		w.died(link.Death{})
		return
	}
	w.link = process
	g.workers = append(g.workers, w)
	if sup.halted || (g.stopped && !s.standby) || s.removed {
		w.retire()
	}
	sup.Unlock()
	death := w.converse(&configure)
	sup.Lock()
	g.workers = slices.DeleteFunc(g.workers, func(other *worker) bool { return other == w })
	w.died(death)
}

// converse exchanges frames with the worker until it is gone.
func (w *worker) converse(configure *proto.Configure) link.Death {
	sup := w.gear.sup
	written := make(chan struct{})
	go func() {
		defer close(written)
		w.write(configure)
	}()
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		<-w.link.Done()
		w.link.AbortSend()
		sup.Lock()
		defer sup.Unlock()
		w.dead, w.exitedClean = true, w.link.Exit().Clean()
		w.gear.wake.Broadcast()
	}()
	if err := w.read(); link.IsEnd(err) {
		w.link.KillAfter(link.Grace) // It is most likely exiting, and its own status says more than ours.
	} else {
		sup.Lock()
		w.kill(w.breach(err))
		sup.Unlock()
	}
	<-gone
	<-written
	return w.link.Wait()
}

// breach returns the cause for ending a worker whose frames have stopped with err.
func (w *worker) breach(err error) *cause {
	switch {
	case errors.Is(err, command.ErrReplace):
		return &cause{planned: true}
	case errors.Is(err, command.ErrSurplus):
		return &cause{kind: KindSurplus, text: err.Error()}
	case errors.Is(err, command.ErrHung):
		return &cause{kind: KindHung, text: fmt.Sprintf("%v (%s)", err, w.plan.Supervise.Timeout)}
	case errors.As(err, new(command.Unworkable)):
		return &cause{unfit: true, hopeless: true, text: err.Error()}
	case errors.As(err, new(link.Unfit)):
		return &cause{unfit: true, text: err.Error()}
	}
	if w.hello == nil && w.plan.Kind.MustSayHello {
		return &cause{unfit: true, text: fmt.Sprintf("%s does not speak Gearbox's frames: %v\n"+
			"hint: a plain command needs type exec; `gearbox conform` tests a worker", w.plan.Command.Name, err)}
	}
	return &cause{kind: KindCrashed, text: err.Error()}
}

func (w *worker) write(configure *proto.Configure) {
	sup := w.gear.sup
	for frames := []proto.Frame{configure}; w.link.Send(frames...) == nil; {
		clear(frames)
		sup.Lock()
		for frames = frames[:0]; !w.dead && w.cause == nil; w.gear.wake.Wait() {
			if frames = w.nextFrames(frames, time.Now()); len(frames) > 0 {
				break
			}
		}
		sup.Unlock()
		if len(frames) == 0 {
			return
		}
	}
}

func (w *worker) read() error {
	g, sup := w.gear, w.gear.sup
	for {
		frame, err := w.link.Recv()
		if err != nil {
			return err
		}
		g.record(frame)
		sup.Lock()
		if w.heeds(frame) {
			err = w.receive(frame, time.Now())
		}
		// What a dead worker has left in its pipe is little, and is wanted.
		for w.unread = true; err == nil && (w.onHold() || (!w.dead && g.overflows())); {
			g.wake.Wait()
		}
		w.unread = false
		sup.Unlock()
		if err != nil {
			return err
		}
	}
}

// heeds reports whether a frame from the worker still counts.
func (w *worker) heeds(frame proto.Frame) bool {
	if w.ready == nil {
		return w.cause == nil
	}
	// A standby is read past its ready only if it has died, and what it emitted must not get out.
	// What any other worker said before we killed it stands.
	_, emits := frame.(*proto.Emit)
	return !w.slot.standby || (w.cause == nil && !emits)
}

// retire stops the worker once it has answered what it holds.
func (w *worker) retire() {
	switch {
	case w.gear.sup.halted:
		w.kill(&cause{planned: true})
	case w.ready == nil || w.slot.standby:
		w.kill(&cause{planned: true}) // It holds nothing yet.
	case !w.retiring():
		w.retireBy = time.Now().Add(min(w.timeout(), w.gear.sup.options.DrainTimeout))
		w.gear.wake.Broadcast()
	}
}

func (w *worker) timeout() time.Duration {
	return w.plan.Supervise.Timeout + time.Duration(w.ready.HoldMS)*time.Millisecond
}
