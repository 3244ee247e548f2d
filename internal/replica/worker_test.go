package replica_test

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/replica"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// A worker carries frames between a Life and its process, as a supervisor does, and checks the Life.
type worker struct {
	world   *world
	replica *replica.Replica
	life    *replica.Life
	process *process

	state                            replica.State
	launched, wentWrong, wasOverdue  bool
	broke, saidLasting, hasBeenReady bool
	// owedSince is its last progress, while it holds a delivery or has been told to finish.
	bornAt, owedSince, retiredAt time.Time
}

func (k *worker) step() {
	p, now := k.process, k.world.now
	if !k.launched {
		k.launched = true
		k.life.Launched(p)
		return
	}
	owed := k.life.Load().Held > 0
	frames, _ := k.life.NextFrames(nil, now)
	if len(frames) > 0 && (k.replica.Role() == replica.Reserve || !k.hasBeenReady || p.signals > 0) {
		k.world.Fatalf("a worker that is on standby, not ready or killed is sent %s", frames[0].Kind())
	}
	for _, frame := range frames {
		p.receive(frame)
		if kind := frame.Kind(); kind == "finish" || (kind == "deliver" && !owed) {
			k.owedSince = now
		}
	}
	p.step()
	if p.exit != nil && k.life.State() != replica.Exited {
		k.life.Exited(p.exit.Clean())
	}
}

func (k *worker) read() {
	p := k.process
	switch {
	case k.life.MustWaitUnread():
	case len(p.stdout) > 0 && !k.broke:
		frame := p.stdout[0]
		p.stdout = p.stdout[1:]
		if k.life.Heeds(frame) {
			k.receive(frame)
		}
	case k.life.State() == replica.Exited:
		k.end(func() (replica.Consequence, error) {
			return k.life.End(link.Death{Exit: *p.exit, Read: p.hasRead}, k.world.now)
		})
	}
}

func (k *worker) receive(frame proto.Frame) {
	if _, err := k.life.Receive(frame, k.world.now); err != nil {
		if !k.wentWrong {
			k.world.Fatalf("a sound %s frame is refused: %v", frame.Kind(), err)
		}
		k.broke = true
		k.life.Broke(err)
		return
	}
	switch frame := frame.(type) {
	case *proto.Ready:
		k.hasBeenReady = true
	case *proto.Result:
		k.owedSince = k.world.now
	case *proto.Fault:
		k.saidLasting = k.saidLasting || frame.Lasting
	case *proto.End:
		if k.world.plan.Supervise.Restart == scenario.RestartAlways && !k.process.drained {
			k.noteRetired()
		}
	}
}

func (k *worker) noteRetired() {
	if k.retiredAt.IsZero() {
		k.retiredAt = k.world.now
	}
}

func (k *worker) failToLaunch(err error) {
	k.wentWrong = true
	k.end(func() (replica.Consequence, error) { return k.life.FailedToLaunch(err, k.world.now) })
}

func (k *worker) check() {
	w, state := k.world, k.life.State()
	switch {
	case k.replica.Life() != k.life:
		w.Fatalf("a replica has another worker than the one that fills it")
	case state < k.state:
		w.Fatalf("a worker went from state %d back to %d", k.state, state)
	case k.process.signals > 1 || (k.process.signals == 1 && state < replica.Killed):
		w.Fatalf("a worker in state %d has had %d signals", state, k.process.signals)
	case state == replica.Killed && k.launched && k.process.signals == 0:
		w.Fatalf("a worker counts as killed, and has had no signal")
	case k.process.signals > 0 && !k.wentWrong && !k.wasOverdue && k.retiredAt.IsZero():
		w.Fatalf("a sound worker was killed")
	}
	k.state = state
}

// checkDeadlines checks that a worker is killed when it is overdue, and no sooner.
func (k *worker) checkDeadlines() {
	w, before := k.world, k.life.State()
	owedFor, load := w.now.Sub(k.owedSince), k.life.Load()
	isLate := (load.Held > 0 && owedFor > timeout) || (k.process.finished && owedFor > link.Grace)
	mayBeLate := isLate || (!k.retiredAt.IsZero() && w.now.Sub(k.retiredAt) > timeout)
	// One that was retired as it finished has only the time to finish.
	isLate = (isLate || (mayBeLate && !k.process.finished)) && load.Downstream == 0
	if before != replica.Working {
		isLate = before == replica.Starting && w.now.Sub(k.bornAt) > startTimeout
		mayBeLate = isLate
	}
	k.life.CheckDeadlines(w.now)
	killed := k.life.State() != before
	if (killed && !mayBeLate) || (isLate && !killed) {
		w.Fatalf("killed = %t for a worker in state %d, with %+v owed for %s", killed, before, load, owedFor)
	}
	k.wasOverdue = k.wasOverdue || killed
}

// end checks what the worker's exit is taken to mean.
func (k *worker) end(end func() (replica.Consequence, error)) {
	w, role := k.world, k.replica.Role()
	w.set.Deaths = nil
	held, waiting := k.life.Load().Held, w.gear.Waiting()
	consequence, err := end()
	died, wasSound := len(w.set.Deaths) > 0, !k.wentWrong && !k.wasOverdue
	w.workers = slices.DeleteFunc(w.workers, func(other *worker) bool { return other == k })
	w.stopped = w.stopped || consequence == replica.Stop
	if consequence >= replica.Drain {
		w.noteRetired(replica.Active)
	}
	switch {
	case (consequence == replica.GoOn) != (err == nil) || k.replica.Life() != nil || len(w.set.Deaths) > 1:
		w.Fatalf("an exit has consequence %d and error %v, and %d deaths", consequence, err, len(w.set.Deaths))
	case wasSound && (died || consequence != replica.GoOn):
		w.Fatalf("the exit of a sound worker is a death %+v, or has error %v", w.set.Deaths, err)
	case !died && held > 0 && k.retiredAt.IsZero():
		w.Fatalf("a worker left %d messages unanswered, and that is no death", held)
	case w.gear.Waiting() < waiting+held && (!died || held > 1):
		w.Fatalf("of %d messages that a worker held, %d are replayed", held, w.gear.Waiting()-waiting)
	case died && role != replica.Active && (consequence != replica.GoOn || k.replica.Role() != replica.Removed || k.replica.Failure == ""):
		w.Fatalf("the death of a worker of role %d has consequence %d", role, consequence)
	case died && role == replica.Active && w.plan.Supervise.Restart == scenario.RestartNever && consequence < replica.Drain:
		w.Fatalf("a worker has died, its restart is never, and the run goes on")
	case consequence == replica.Drain && w.plan.Supervise.Restart != scenario.RestartNever:
		w.Fatalf("a gear that is to be restarted gives up: %v", err)
	case consequence == replica.Stop && w.set.EverReady && !k.saidLasting:
		w.Fatalf("a gear that has been ready stops the run: %v", err)
	}
}
