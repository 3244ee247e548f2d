package supervisor

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/gammazero/deque"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/proto"
)

// worker is the supervisor's side of the conversation with one process. All of
// it is guarded by the ledger's lock; the methods here decide, and never touch its pipes.
type worker struct {
	gear      *gear
	slot      *slot
	plan      *plan.Gear
	link      *link.Worker
	startedAt time.Time
	meters    workerMeters

	hello *proto.Hello
	ready *proto.Ready

	// tasks holds the delivery with id firstID+i at index i, or nil once it is answered.
	tasks        deque.Deque[*task]
	firstID      uint64
	count, bytes int
	window       pace.Window
	// probe is the suspect that it holds, alone.
	probe    *task
	answered bool
	// proven is set once a command or a reload has seen it come up.
	proven bool
	// lastSeq is the place in the gear's input of the last message that it answered.
	lastSeq uint64
	// progressAt starts the hang timer, and busyAt the time that sizes the window.
	progressAt, busyAt time.Time
	waitingOn          string
	// unconnected says which of its own inputs and outputs is not connected.
	unconnected string

	nextEmit, credit uint64
	emitsToSelf      bool
	// emitSize is the mean size of the bodies in its last emit.
	emitSize int
	// resumable is set once it has had messages accepted together with a note of how far it has got.
	resumable bool
	// suspendedAt is when a source that has not emitted since was first seen stopped by a signal.
	emittedAt, suspendedAt time.Time
	// emitting counts its unsettled emits, and relaying those of them that went downstream.
	emitting, relaying int
	settle             proto.Settle
	toldInherited      int
	refusedEmits       int
	// saved is the answer that it is owed to a save.
	saved *proto.Saved

	// retireBy is set once it is to be stopped in good order.
	retireBy                     time.Time
	sentDrain, ended, sentFinish bool
	// unread is set while its frames are left in the pipe, for lack of room downstream.
	unread bool
	// cause is why the supervisor killed it.
	cause             *cause
	dead, exitedClean bool
}

func (w *worker) holds() bool    { return w.ready != nil && w.ready.HoldMS > 0 }
func (w *worker) retiring() bool { return !w.retireBy.IsZero() }
func (w *worker) isFresh() bool  { return w.count == 0 && !w.answered }
func (w *worker) reading() bool  { return w.ready.Source && !w.ended }

// hasEndedWell reports whether the worker is a source that has exited because it was done.
func (w *worker) hasEndedWell() bool { return w.exitedClean && w.ready != nil && w.ready.Source }

// onHold reports whether the worker is up, and waits for a reload to decide whether it is wanted.
func (w *worker) onHold() bool {
	return w.slot.standby && w.ready != nil && w.cause == nil && (!w.dead || w.hasEndedWell())
}

// fits reports whether a frame that has frameBytes so far may take another message.
func (w *worker) fits(frameBytes int) bool {
	limit := windowBytes
	if w.holds() {
		limit = holdingBytes
	}
	return frameBytes < w.plan.FrameBytes && w.bytes+frameBytes < limit
}

func (w *worker) hand(tasks []*task, now time.Time) *proto.Deliver {
	if w.count == 0 {
		w.progressAt, w.busyAt = now, now
	}
	deliver := &proto.Deliver{ID: w.firstID + uint64(w.tasks.Len()), Items: make([]proto.Item, len(tasks))}
	for i, t := range tasks {
		deliver.Items[i] = proto.Item{Message: t.Message, Port: t.port, Again: t.trouble != nil || t.receipt.again}
		if t.receipt.again {
			deliver.Items[i].Progress = t.progress()
		}
		w.tasks.PushBack(t)
		w.bytes += t.size
	}
	w.count += len(tasks)
	return deliver
}

// nextFrames appends what there is to tell the worker now.
func (w *worker) nextFrames(frames []proto.Frame, now time.Time) []proto.Frame {
	g := w.gear
	if w.ready == nil || w.slot.standby {
		return frames
	}
	if !w.retiring() && !w.sentFinish {
		if deliver := g.nextDelivery(w, now); deliver != nil {
			frames = append(frames, deliver)
		}
	}
	if w.saved != nil {
		frames, w.saved = append(frames, w.saved), nil
	}
	if settle := w.nextSettle(); settle != nil {
		frames = append(frames, settle)
	}
	if w.reading() && !w.sentDrain && (w.retiring() || g.isDraining()) {
		w.sentDrain = true
		frames = append(frames, &proto.Drain{})
	}
	if !w.sentFinish && w.count == 0 && !w.reading() && (w.retiring() || g.exhausted()) {
		w.sentFinish, w.progressAt = true, now
		frames = append(frames, &proto.Finish{})
	}
	return frames
}

func (w *worker) nextSettle() *proto.Settle {
	// Credit counts messages, so large ones get less of it.
	room := uint64(min(w.gear.emitRoom(w), 1+creditBytes/(1+w.emitSize)))
	inherited := w.gear.emitting - w.emitting
	runningLow := w.nextEmit+room > w.credit && w.credit <= w.nextEmit+room/2
	if !runningLow && w.settle.Done == nil && w.settle.Refused == nil && (inherited == 0) == (w.toldInherited == 0) {
		return nil
	}
	settle := w.settle
	w.settle, w.toldInherited, w.credit = proto.Settle{}, inherited, max(w.credit, w.nextEmit+room)
	settle.Credit, settle.Inherited, settle.RefusedEarlier = w.credit, inherited, w.gear.refusedEmits > w.refusedEmits
	return &settle
}

// receive acts on one frame from the worker. An error means that it broke the protocol.
func (w *worker) receive(frame proto.Frame, now time.Time) error {
	switch f := frame.(type) {
	case *proto.Hello:
		return w.onHello(f)
	case *proto.Fault:
		w.onFault(f)
	case *proto.Ready:
		return w.onReady(f)
	case *proto.Result:
		return w.onResult(f, now)
	case *proto.Emit:
		return w.onEmit(f, now)
	case *proto.End:
		w.onEnd()
	case *proto.Alive:
		w.progressAt, w.waitingOn = now, string(f.WaitingOn)
	case *proto.Connection:
		w.unconnected = string(f.Down)
	case *proto.Hold:
		w.holdLonger(f)
	case *proto.Save:
		return w.onSave(f)
	case *command.Doubt:
		w.onDoubt(f)
	case *proto.Configure:
		return errors.New("it sends back what it is sent")
	case *proto.Metrics:
		w.gear.counts.In += f.In
		w.gear.counts.Out += f.Out
	}
	return nil
}

func (w *worker) onHello(hello *proto.Hello) error {
	if hello.Protocol != proto.Version {
		w.kill(&cause{unfit: true, text: link.VersionError(w.plan.Command.Name, hello.Protocol).Error()})
		return nil
	}
	w.hello = hello
	return nil
}

func (w *worker) onFault(fault *proto.Fault) {
	switch {
	case fault.Fatal:
		w.kill(&cause{unfit: true, hopeless: fault.Lasting, text: string(fault.Text)})
	case fault.Hung:
		w.kill(&cause{kind: KindHung, text: fmt.Sprintf("%s (%s)", fault.Text, w.plan.Supervise.Timeout)})
	case fault.Doubted > 0:
		w.gear.doubt(fault.Doubted)
		w.gear.log.Error().Msg(string(fault.Text))
	default:
		w.gear.sup.failed++
		w.gear.log.Error().Msg(string(fault.Text))
	}
}

func (w *worker) onDoubt(doubt *command.Doubt) {
	g := w.gear
	g.doubt(doubt.Count)
	which := fmt.Sprintf("the last %d messages that this worker answered", doubt.Count)
	if w.plan.Supervise.Replicas == 1 {
		which = fmt.Sprintf("the gear's messages %d to %d", w.lastSeq+2-uint64(doubt.Count), w.lastSeq+1)
	}
	g.log.Error().Stringer("first_flux_id", doubt.First).Stringer("last_flux_id", doubt.Last).
		Msgf("surplus output came after its replies had been passed on; %s may have got the wrong replies", which)
}

func (w *worker) onReady(ready *proto.Ready) error {
	if w.hello == nil || w.ready != nil {
		return errors.New("ready must come once, after hello")
	}
	g := w.gear
	w.ready, g.everReady, g.startTime = ready, true, time.Since(w.startedAt)
	w.resetWindow()
	if !ready.Source && !w.slot.standby {
		g.sourceOpen = false
	}
	g.log.Debug().Int("pid", w.link.PID()).Msg("worker ready")
	g.fitInbox()
	g.review()
	g.sup.overall.Broadcast()
	return nil
}

func (w *worker) resetWindow() {
	least, most := w.plan.FramesPerWindow/2*max(1, min(w.ready.Concurrency, pace.MaxWindow)), pace.MaxWindow
	if w.holds() {
		least, most = holdingWindow, holdingWindow
	}
	if limit := w.plan.Supervise.MaxInFlight; limit > 0 {
		most = limit
	}
	w.window = pace.NewWindow(least, most)
}

// holdLonger widens the window of a worker that has been given a batch policy.
func (w *worker) holdLonger(hold *proto.Hold) {
	if w.ready != nil && hold.HoldMS > w.ready.HoldMS {
		w.ready.HoldMS = hold.HoldMS
		w.resetWindow()
		w.gear.fitInbox()
		w.gear.wake.Broadcast()
	}
}

func (w *worker) onEnd() {
	if w.ready == nil || !w.reading() {
		return
	}
	w.ended = true
	w.gear.sourceEnded(w)
}

func (w *worker) onResult(result *proto.Result, now time.Time) error {
	g, firstID := w.gear, w.firstID
	defer g.releaseAnswered()
	var again []*task
	var refusedAt proto.Text
	defer func() {
		if again != nil {
			g.retry(again, refusedAt, now)
		}
	}()
	for i, answer := range result.Answers {
		t, err := w.takeTask(result.ID + uint64(i))
		if err != nil {
			return err
		}
		if w.lastSeq = t.seq; t.trouble != nil {
			t.trouble.suspect, w.probe = false, nil
		}
		if answer.Failure != nil && g.shouldRetry(t, answer.Failure, now) {
			again, refusedAt = append(again, t), answer.Failure.At
		} else {
			g.complete(t, answer)
		}
	}
	if w.firstID != firstID {
		w.progressAt = now
	}
	g.meters.processing.Observe(len(result.Answers), now.Sub(w.busyAt))
	w.window.Observe(len(result.Answers), now.Sub(w.busyAt), true)
	w.answered, w.waitingOn, w.busyAt, g.movedAt = true, "", now, now
	g.fitInbox()
	return nil
}

func (w *worker) takeTask(id uint64) (*task, error) {
	index := id - w.firstID
	if index >= uint64(w.tasks.Len()) || w.tasks.At(int(index)) == nil {
		return nil, fmt.Errorf("it answered id %d, which it does not hold", id)
	}
	t := w.tasks.At(int(index))
	w.tasks.Set(int(index), nil)
	for w.tasks.Len() > 0 && w.tasks.Front() == nil {
		w.tasks.PopFront()
		w.firstID++
	}
	w.count--
	w.bytes -= t.size
	return t, nil
}

func (w *worker) onEmit(emit *proto.Emit, now time.Time) error {
	if w.ready == nil || emit.ID != w.nextEmit {
		return fmt.Errorf("it emitted id %d where %d was due, or before ready", emit.ID, w.nextEmit)
	}
	g := w.gear
	maps.Copy(g.kept, emit.Keep)
	w.resumable = w.resumable || (len(emit.Keep) > 0 && len(emit.Items) > 0)
	receipts := make([]receipt, len(emit.Items))
	metaSize, bodies := 0, 0
	for i := range emit.Items {
		item, r := &emit.Items[i], &receipts[i]
		if i == 0 || !proto.SameMeta(item.Meta, emit.Items[i-1].Meta) {
			item.AdoptID()
			metaSize = item.Size() - len(item.Body)
		}
		if item.ID.IsZero() {
			item.ID = proto.NewUUID(now)
		}
		*r = receipt{origin: (*relayed)(w), id: emit.ID + uint64(i), awaited: w.ready.Awaited}
		r.blankLine = w.ready.Lines && codec.IsBlank(item.Body)
		bodies += len(item.Body)
		g.sup.open(r)
		w.emitting++
		g.emitting++
		w.accept(item, parcel{Message: item.Message, port: proto.PortSelf, receipt: r, size: len(item.Body) + metaSize})
		g.sup.release(r)
	}
	if len(emit.Items) > 0 {
		w.emitSize = bodies / len(emit.Items)
	}
	w.nextEmit += uint64(len(emit.Items))
	w.emittedAt, g.movedAt = now, now
	g.wake.Broadcast()
	return nil
}

func (w *worker) accept(item *proto.Item, p parcel) {
	g := w.gear
	retry := item.Failure != nil && !p.receipt.awaited && g.isRetried(item.Failure, p.receipt)
	if err := p.CheckSize(p.size, g.sup.options.MaxMessage); err != nil {
		w.relaying++
		g.refuseOversize(p, err)
		return
	}
	if item.Port == proto.PortSelf || retry {
		w.emitsToSelf = w.emitsToSelf || !retry
		p.receipt.origin = (*looped)(w)
		g.inbox.put(p)
		return
	}
	if w.relaying++; g.sup.tracer != nil {
		w.traceEmit(item, &p)
	}
	if item.Failure != nil {
		g.fail(p, g.failureFrom(item.Failure))
		return
	}
	g.failedInARow = 0
	g.route(item.Port, p)
}

// A worker is the origin of two kinds of emit. One that went downstream excuses
// a late answer; one that came back to the gear cannot, or no hang would ever show.
type (
	relayed worker
	looped  worker
)

func (w *relayed) settled(r *receipt) {
	w.relaying--
	(*looped)(w).settled(r)
}

func (w *looped) settled(r *receipt) {
	w.emitting--
	w.gear.emitting--
	if r.refusal != nil {
		w.refusedEmits++
		w.gear.refusedEmits++
	}
	if !w.dead && r.refusal == nil {
		w.settle.Done = proto.AddID(w.settle.Done, r.id)
	} else if !w.dead {
		w.settle.Refused = proto.AddID(w.settle.Refused, r.id)
	}
	w.gear.wake.Broadcast()
}
