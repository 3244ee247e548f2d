package supervisor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/replica"
	"github.com/gearbox-project/gearbox/internal/telemetry"
	"github.com/gearbox-project/gearbox/proto"
)

// addReplicas gives the gear as many more replicas as p asks for.
func (g *gear) addReplicas(p *plan.Gear, role replica.Role) []*replica.Replica {
	added := make([]*replica.Replica, p.Supervise.Replicas)
	for i := range added {
		added[i] = g.addReplica(p, role)
	}
	return added
}

// addReplica starts the one goroutine that starts all of a replica's workers,
// so that no race of commands and restarts can give it two.
func (g *gear) addReplica(p *plan.Gear, role replica.Role) *replica.Replica {
	r := g.replicas.Add(p, role)
	if h := g.sup.host; !h.Halted() {
		h.Go(func() { h.Locked(func() { g.keepFilled(r) }) })
	}
	return r
}

func (g *gear) keepFilled(r *replica.Replica) {
	h := g.sup.host
	for !h.Halted() && r.Role() != replica.Removed {
		switch wanted, notBefore := r.WantsWorker(); {
		case !wanted:
			g.wake.Wait()
		case time.Now().Before(notBefore):
			timer := time.AfterFunc(time.Until(notBefore), func() { h.Locked(g.wake.Wake) })
			g.wake.Wait()
			timer.Stop()
		default:
			g.sup.heed(g.runWorker(r))
		}
	}
}

// worker is the goroutines of one process. They move frames, and leave every decision to its life.
type worker struct {
	gear     *gear
	plan     *plan.Gear
	life     *replica.Life
	link     *link.Worker
	reporter *telemetry.Reporter
	// These are guarded by the host's lock. saved is the answer that it is owed to a save.
	saved  *proto.Saved
	meters workerMeters
}

// runWorker sees one worker through its life. It lets go of the lock meanwhile.
func (g *gear) runWorker(r *replica.Replica) (replica.Consequence, error) {
	s, h := g.sup, g.sup.host
	life, configure := r.Begin(time.Now())
	configure.NoMetrics, configure.Traced = s.options.NoMetrics, s.exporters.tracer != nil
	w := &worker{gear: g, plan: r.Plan, life: life, reporter: g.meters.reported.NewReporter()}
	var err error
	h.Unlocked(func() { w.link, err = s.launch(w.plan, &configure, g.relayLog(w.plan)) })
	if err != nil {
		return life.FailedToLaunch(err, time.Now())
	}
	life.Launched(process{w.link})
	g.workers = append(g.workers, w)
	var death link.Death
	h.Unlocked(func() { death = w.converse(&configure) })
	w.noteCPU(death.CPU)
	g.workers = slices.DeleteFunc(g.workers, func(other *worker) bool { return other == w })
	if h.Halted() {
		life.Dismiss()
	}
	return life.End(death, time.Now())
}

// process is a replica.Process.
type process struct{ *link.Worker }

func (p process) Quit()      { go p.Worker.Quit() }
func (p process) Terminate() { go p.Worker.Terminate() }

// converse exchanges frames with the worker until it is gone.
func (w *worker) converse(configure *proto.Configure) link.Death {
	h := w.gear.sup.host
	written, gone := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(written)
		w.write(configure)
	}()
	go func() {
		defer close(gone)
		select {
		case <-w.link.Done():
		case <-h.Life().Done():
			h.Locked(w.life.Dismiss)
			w.link.Kill() // It may have been given time to exit, which is now up.
			<-w.link.Done()
		}
		w.link.AbortSend()
		w.reporter.Close()
		h.Locked(func() { w.life.Exited(w.link.Exit().Clean()) })
	}()
	if err := w.read(); link.IsEnd(err) {
		w.link.KillAfter(link.Grace) // It is most likely exiting, and its own status says more than ours.
	} else {
		h.Locked(func() { w.life.Broke(err) })
	}
	<-gone
	<-written
	return w.link.Wait()
}

func (w *worker) write(configure *proto.Configure) {
	frames := []proto.Frame{configure}
	for len(frames) > 0 && w.link.Send(frames...) == nil {
		clear(frames)
		frames = w.awaitFrames(frames[:0])
	}
}

// awaitFrames appends the next frames for the worker, or none if there will be no more.
func (w *worker) awaitFrames(frames []proto.Frame) []proto.Frame {
	h := w.gear.sup.host
	h.Lock()
	defer h.Unlock()
	for ; !h.Halted(); w.gear.wake.Wait() {
		if w.saved != nil {
			frames, w.saved = append(frames, w.saved), nil
		}
		var open bool
		frames, open = w.life.NextFrames(frames, time.Now())
		if len(frames) > 0 || !open {
			break
		}
	}
	return frames
}

func (w *worker) read() error {
	for {
		frame, err := w.link.Borrow()
		if err != nil {
			return err
		}
		w.record(frame)
		if err := w.receive(frame); err != nil {
			return err
		}
	}
}

// receive acts on a frame, and returns when the next may be read.
func (w *worker) receive(frame proto.Frame) error {
	g, h := w.gear, w.gear.sup.host
	h.Lock()
	defer h.Unlock()
	if !w.life.Heeds(frame) {
		return nil
	}
	busy, err := w.life.Receive(frame, time.Now())
	switch f := frame.(type) {
	case *proto.Result:
		g.meters.processing.Observe(len(f.Answers), busy)
	case *proto.Save:
		err = w.save(f.Value)
	}
	if err == nil {
		_ = g.wake.Await(context.Background(), func() bool { return !w.life.MustWaitUnread() }) // After a halt, the rest is wanted at once.
	}
	return err
}

// save lets go of the lock while it writes. The worker's frames wait, so its successor cannot overtake the write.
func (w *worker) save(value []byte) error {
	s := w.gear.sup
	if !w.plan.Saves() || s.stores == nil {
		return errors.New("it has nothing to save")
	}
	answer := new(proto.Saved)
	s.host.Unlocked(func() {
		if err := s.stores.saved.Save(s.host.Life(), w.plan.Name, value); err != nil {
			answer.Error = proto.Text(err.Error())
		}
	})
	w.saved = answer
	w.gear.wake.Wake()
	return nil
}
