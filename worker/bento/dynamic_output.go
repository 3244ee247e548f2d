package bento

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/gammazero/deque"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// heldBatches is how many batches a member with a batch policy may hold.
const heldBatches = 64 << 10

// fanOut gives each batch to every member of a dynamic output, and acknowledges it when all have written it.
type fanOut struct {
	mu sync.Mutex
	// changed is signalled when a member has finished with a batch.
	changed *sync.Cond
	outlets map[string]*outlet
	// unplaced holds the batches that wait for there to be a member, or for open.
	unplaced []*parcel
	opened   bool
}

// parcel is a batch on its way to the members.
type parcel struct {
	write
	// owed counts the members that have yet to answer, and answered is set once one has.
	owed     int
	answered bool
	nack     error
}

// outlet is an id's place in a fanOut. It outlives a member that is replaced, so that the next gets its batches.
type outlet struct {
	// output is nil where the member could not be built.
	output *memberOutput
	// parcels holds what is unanswered, oldest first. The first sent of them have gone to the member.
	parcels deque.Deque[*parcel]
	sent    int
	// retrying counts the batches that the member has refused and is to get again.
	retrying int
}

// memberOutput is a member of a dynamic output.
type memberOutput struct {
	*service.OwnedOutput
	running runningOutput
	// limit is how many batches it gets at once.
	limit  int
	fanOut *fanOut
	outlet *outlet
	// A member that is stopping gets no more, and one that has stopped is not heard.
	stopping, stopped bool
}

// runningOutput is the part of the engine's own type that an OwnedOutput does not offer.
type runningOutput interface {
	TriggerCloseNow()
	WaitForClose(context.Context) error
}

func newFanOut() *fanOut {
	f := &fanOut{outlets: map[string]*outlet{}}
	f.changed = sync.NewCond(&f.mu)
	return f
}

func (d *dynamics) newOutput(m *member, path []string) (*memberOutput, error) {
	owned, err := d.host.FieldOutput(path...)
	if err != nil {
		return nil, err
	}
	// The results of these methods are of types that the engine keeps internal, so only reflection can call them.
	running := reflect.ValueOf(owned.XUnwrapper()).MethodByName("Unwrap").Call(nil)[0].Interface().(runningOutput)
	out := &memberOutput{OwnedOutput: owned, running: running, limit: min(m.plan.Concurrency, heldBatches)}
	if m.plan.Hold > 0 || d.gear.plan.Hold > 0 {
		out.limit = heldBatches
	}
	return out, nil
}

func (o *memberOutput) connected() bool {
	return o.everyLeaf(func(status reflect.Value) bool { return status.FieldByName("Connected").Bool() })
}

// failing is not the opposite of connected: an output that has yet to try is neither.
func (o *memberOutput) failing() bool {
	return !o.everyLeaf(func(status reflect.Value) bool { return status.FieldByName("Err").IsNil() })
}

func (o *memberOutput) everyLeaf(holds func(status reflect.Value) bool) bool {
	for _, status := range reflect.ValueOf(o.running).MethodByName("ConnectionStatus").Call(nil)[0].Seq2() {
		if !status.IsNil() && !holds(status.Elem()) {
			return false
		}
	}
	return true
}

// openPipe starts reading what the stream gives to a dynamic output.
func (d *dynamics) openPipe(set *memberSet) error {
	path := []string{config.Pipe}
	if err := d.place(path, true, set.PipeReader()); err != nil {
		return err
	}
	pipe, err := d.host.FieldInput(path...)
	if err != nil {
		return err
	}
	go func() {
		for {
			batch, ack, err := pipe.ReadBatch(context.Background())
			if err != nil {
				return
			}
			set.fanOut.mu.Lock()
			set.fanOut.place(&parcel{write: write{batch: batch, ack: ack}})
			set.fanOut.mu.Unlock()
		}
	}()
	return nil
}

func (f *fanOut) place(p *parcel) {
	if p.owed = len(f.outlets); p.owed == 0 || !f.opened {
		f.unplaced = append(f.unplaced, p)
		return
	}
	for _, to := range f.outlets {
		to.parcels.PushBack(p)
		f.feed(to)
	}
}

func (f *fanOut) placeWaiting() {
	waiting := f.unplaced
	f.unplaced = nil
	for _, p := range waiting {
		f.place(p)
	}
}

// open says that the members of a new worker are all there.
func (f *fanOut) open() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opened = true
	f.placeWaiting()
}

// attach starts a member. Any other with its id has been stopped.
func (f *fanOut) attach(m *member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	to := new(outlet)
	if old := f.outlets[m.id]; old != nil {
		for p := range old.parcels.Iter() {
			if p != nil {
				to.parcels.PushBack(p)
			}
		}
	}
	f.outlets[m.id] = to
	if out := m.output; m.broken == nil {
		to.output, out.fanOut, out.outlet = out, f, to
		_ = out.PrimeBuffered(out.limit) // It fails only the second time.
		go func() {
			_ = out.running.WaitForClose(context.Background())
			m.ended.Store(true)
		}()
	}
	f.feed(to)
	f.placeWaiting()
}

// detach removes a member that has been stopped. A batch that no member has written waits for the next.
func (f *fanOut) detach(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	from := f.outlets[id]
	delete(f.outlets, id)
	for p := range from.parcels.Iter() {
		if p != nil {
			f.release(p)
		}
	}
}

func (f *fanOut) release(p *parcel) {
	if p.owed--; p.owed == 0 && p.answered {
		go func() { _ = p.ack(context.Background(), p.nack) }()
	} else if p.owed == 0 {
		f.place(p)
	}
}

func (f *fanOut) feed(to *outlet) {
	for out := to.output; out != nil && !out.stopping && to.retrying == 0 && to.sent < min(out.limit, to.parcels.Len()); to.sent++ {
		f.send(to, to.parcels.At(to.sent), 0)
	}
}

func (f *fanOut) send(to *outlet, p *parcel, refusals int) {
	out := to.output
	// There is room, as its buffer is as long as its limit.
	_ = out.WriteBatchNonBlocking(p.batch.Copy(), func(_ context.Context, nack error) error {
		final := nack == nil || isFinal(p.batch, nack)
		f.mu.Lock()
		defer f.mu.Unlock()
		defer f.changed.Broadcast()
		switch {
		case out.stopped:
		case final:
			f.answer(to, p, nack, refusals > 0)
		default:
			// Retrying here spares the other members a second copy.
			if refusals == 0 {
				to.retrying++
			}
			time.AfterFunc(pace.Delay(refusals+1), func() {
				f.mu.Lock()
				defer f.mu.Unlock()
				if !out.stopping {
					f.send(to, p, refusals+1)
				}
			})
		}
		return nil
	})
}

func (f *fanOut) answer(to *outlet, p *parcel, nack error, retried bool) {
	if retried {
		to.retrying--
	}
	if p.answered = true; errors.Is(nack, errRefused) {
		p.nack = errRefused
	} else if nack != nil {
		p.nack = errors.New(nack.Error()) // The engine's error may count the messages of another batch.
		if errors.As(nack, new(processingError)) {
			p.nack = processingError{p.nack}
		}
	}
	to.parcels.Set(to.parcels.Index(func(other *parcel) bool { return other == p }), nil)
	for ; to.sent > 0 && to.parcels.Front() == nil; to.sent-- {
		to.parcels.PopFront()
	}
	f.release(p)
	f.feed(to)
}

// stop lets the writes that are under way end, so that they are not made twice, and closes the output.
func (o *memberOutput) stop() {
	f := o.fanOut
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	context.AfterFunc(ctx, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.changed.Broadcast()
	})
	f.mu.Lock()
	for o.stopping = true; o.outlet.sent > 0 && o.outlet.retrying == 0 && !o.failing() && ctx.Err() == nil; {
		f.changed.Wait()
	}
	idle := o.outlet.sent == 0 && o.connected()
	o.stopped = true
	f.mu.Unlock()

	if !idle {
		o.running.TriggerCloseNow()
	}
	closing, cancelClosing := context.WithTimeout(context.Background(), time.Second)
	defer cancelClosing()
	_ = o.Close(closing)
	o.running.TriggerCloseNow()
}

// discard closes an output that was never started.
func (o *memberOutput) discard() {
	o.running.TriggerCloseNow()
	_ = o.Prime() // Only one that has been started closes what it holds.
	go func() { _ = o.Close(context.Background()) }()
}

func (f *fanOut) waitingOn(base string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.unplaced) > 0 {
		return "an output to be posted to " + base
	}
	for id, to := range f.outlets {
		if to.parcels.Len() > 0 && (to.output == nil || to.retrying > 0 || !to.output.connected()) {
			return fmt.Sprintf("its output %q", id)
		}
	}
	return ""
}
