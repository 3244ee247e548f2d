package flow_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// A worker is the supervisor's end of a process: it carries frames to and from a flow.Worker.
type worker struct {
	gear    *gear
	flow    *flow.Worker
	process *process
	name    string

	mayWrite, mayRead bool
	standby, retired  bool
	// crashed is set if it died by accident.
	crashed bool

	held      map[uint64]*delivery
	heldBytes int
	delivered uint64
	// emits has a receipt for each emit id, and downstream counts the unsettled ones that left the gear.
	emits                       []*receipt
	downstream, untold, refused int
	told                        proto.Settle
	// reading is set until it has sent end.
	reading, drained, finished bool
	// saidOnPurpose is when it last said that it waits by design.
	saidOnPurpose time.Time
	// said is its last held frame, and givenAt the time of its last delivery.
	said    proto.Held
	givenAt time.Time
}

func (g *gear) startWorker(p program, opensSource bool) *worker {
	w := g.world
	g.started++
	k := &worker{gear: g, name: fmt.Sprintf("%s/%d", g.name, g.started), held: map[uint64]*delivery{}, mayRead: true}
	k.process = &process{world: w, gear: g, program: p, readyAt: w.now.Add(p.StartTime), emitter: emitter{unsettled: map[uint64]emit{}}}
	k.reading = opensSource && p.Source.Records > 0
	g.workers = append(g.workers, k)
	k.flow = g.flow.AddWorker(flow.Sizing{FramesPerWindow: p.FramesPerWindow, FrameBytes: proto.BatchBytes, MaxInFlight: p.MaxInFlight, Memory: int64(p.Memory)})
	w.logf("%s starts", k.name)
	return k
}

func (k *worker) serve() {
	p := k.process
	p.reading, p.cursor = k.reading, cursorIn(k.gear.flow.Kept())
	if !p.program.Flushes {
		k.gear.stall.hold = max(k.gear.stall.hold, p.program.Hold)
	}
	k.gear.parkLimit = max(pauseParked, p.program.Memory/8)
	k.flow.Serve(proto.Ready{
		Source: k.reading, Awaited: k.reading && p.program.Source.Awaited, Concurrency: p.program.Concurrency, HoldMS: p.program.Hold.Milliseconds(),
		HoldCount: p.program.HoldCount, Flushes: p.program.Flushes, Windows: p.program.Memory > 0, Eager: p.program.Source.Eager,
	})
}

func (k *worker) awaited() bool {
	return k.flow.Stage() != flow.Waiting && k.process.program.Source.Awaited && k.isSource()
}

func (k *worker) isSource() bool { return k.flow.Reading() || k.flow.SourceEnded() }

func (k *worker) retire() {
	k.retired = true
	k.flow.Retire()
}

func (k *worker) write() bool {
	if !k.mayWrite {
		return false
	}
	k.mayWrite = false
	frames := k.flow.NextFrames(nil, k.gear.world.now)
	for i, frame := range frames {
		if deliver, ok := frame.(*proto.Deliver); ok {
			frames[i] = &proto.Deliver{ID: deliver.ID, Items: slices.Clone(deliver.Items)} // As a pipe would.
		}
		k.checkFrame(frame)
		k.mayWrite = true
	}
	k.process.stdin = append(k.process.stdin, frames...)
	return len(frames) > 0
}

// read takes one frame. What a process wrote before it died still counts.
func (k *worker) read() bool {
	p := k.process
	switch {
	case k.flow.Stage() == flow.Left:
		return false
	case p.exited && len(p.stdout) == 0:
		k.reap()
		return true
	case k.flow.Stage() == flow.Waiting:
		if k.standby || k.gear.world.now.Before(p.readyAt) {
			return false
		}
		k.serve()
		return true
	case !k.mayRead || len(p.stdout) == 0:
		return false
	case k.gear.flow.Overflows():
		k.mayRead = false
		return false
	}
	k.gear.checkMayBeRead()
	frame := p.stdout[0]
	p.stdout = p.stdout[1:]
	if err := k.take(frame); err != nil {
		k.gear.world.failf("%s is said to have broken the protocol: %v", k.name, err)
	}
	return true
}

func (k *worker) take(frame proto.Frame) error {
	w := k.gear.world
	switch frame := frame.(type) {
	case *proto.Result:
		return k.takeResult(frame)
	case *proto.Emit:
		return k.takeEmit(frame)
	case *proto.Alive:
		if frame.OnPurpose {
			k.saidOnPurpose = w.now
		}
		k.flow.Alive(frame, w.now)
	case *proto.Held:
		w.logf("%s says %+v", k.name, *frame)
		k.said, k.gear.stall.sure = *frame, 0
		k.flow.Held(frame, w.now)
	case *proto.End:
		w.logf("%s ends its source", k.name)
		k.reading = false
		if k.flow.End() {
			k.gear.places.startOver()
			k.retire()
		}
	}
	return nil
}

func (k *worker) takeResult(result *proto.Result) error {
	g, w := k.gear, k.gear.world
	w.logf("%s answers %d from id %d", k.name, len(result.Answers), result.ID)
	final := map[*delivery]*proto.Answer{}
	for i := range result.Answers {
		answer, d := &result.Answers[i], k.letGo(result.ID+uint64(i))
		if g.retries(answer.Failure, d.receipt) {
			g.stall.mayBeIll = true
			if answer.Failure.Untried {
				continue // However long that goes on, it needs a worker again, in its turn.
			}
			if d.refusedAt.IsZero() {
				d.refusedAt = w.now
			}
			if w.now.Sub(d.refusedAt) < g.program.RetryFor {
				continue
			}
		}
		g.setAnswer(d, answer)
		final[d] = answer
	}
	parked := g.answerBytes + g.answeredInputBytes
	_, err := k.flow.Answer(result, w.now)
	replays := g.flow.Replays()
	for d, answer := range final {
		if slices.Contains(replays, d.seq) {
			g.discard(d, parked)
		} else {
			g.stall.noteAnswer(answer)
		}
	}
	return err
}

func (k *worker) letGo(id uint64) *delivery {
	d := k.held[id]
	delete(k.held, id)
	d.holder = nil
	k.heldBytes -= len(d.body)
	return d
}

func (k *worker) takeEmit(frame *proto.Emit) error {
	g, w := k.gear, k.gear.world
	w.logf("%s emits %d from id %d", k.name, len(frame.Items), frame.ID)
	count, bytes := g.queue.flow.Unbuffered()
	mayRetry := k.inherited() == 0 || bytes <= overflow+proto.EmitBytes
	if k.process.program.Source.Eager {
		mayRetry = bytes+128*count <= overflow+proto.EmitBytes
	}
	before := 0
	place := g.accept(frame)
	g.hadCallers = g.hadCallers || k.awaited()
	for i := range frame.Items {
		r, left := &receipt{awaited: k.awaited(), returnable: k.awaited()}, false
		item := &frame.Items[i]
		r.wantsAck = len(frame.Keep) == 0 && k.wantsAck(item.Port == proto.PortSelf || item.Failure != nil)
		r.onSettled = func() {
			k.untold++
			g.places.settle(place, r)
			if left {
				k.downstream--
			}
		}
		k.emits = append(k.emits, r)
		w.open(r, func() {
			left = g.emit(item, r, mayRetry, before)
			before = numberOf(item.Body)
			if left {
				before = 0
				k.downstream++
				g.noteEmit(item)
			}
		})
	}
	return k.flow.Emit(frame, w.now)
}

// kill ends the process for a cause that no message is blamed for.
func (k *worker) kill() { k.process.exited, k.process.killer = true, nil }

func (k *worker) reap() {
	g, w := k.gear, k.gear.world
	if k.standby {
		g.cancelSwap()
		return
	}
	if !k.crashed && k.process.killer == nil {
		k.leave(nil)
		return
	}
	g.stall.mayBeIll = true
	if w.oneIn(4) {
		g.restartAt = w.now.Add(200 * time.Millisecond)
	}
	k.leave(&flow.Death{Kind: flow.KindCrashed, Exit: "signal: killed"})
}

func (k *worker) leave(death *flow.Death) {
	g := k.gear
	k.process.exited = true
	g.workers = slices.DeleteFunc(g.workers, func(other *worker) bool { return other == k })
	var held []*delivery
	for id := range k.held {
		held = append(held, k.letGo(id))
	}
	if len(held) > 0 {
		g.world.stir()
	}
	culprit := k.culprit(held, death)
	blame := k.flow.Leave(death)
	g.world.logf("%s leaves with %d held, died %t, blame %d", k.name, len(held), death != nil, blame)
	if (blame == flow.Convicted) != (culprit != nil) {
		g.world.failf("the blame for the end of %s is %d", k.name, blame)
	}
}
