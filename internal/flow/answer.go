package flow

import (
	"bytes"
	"fmt"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// Answer takes a result frame, and returns how long the worker was busy with it.
// It keeps none of the frame's lists. An error means that the worker broke the protocol; the answers before it stand.
func (w *Worker) Answer(result *proto.Result, now time.Time) (busy time.Duration, err error) {
	g, h, firstID := w.gear, &w.held, w.held.firstID
	var refused, discarded []*delivery
	final := false
	for i := range result.Answers {
		answer := &result.Answers[i]
		var d *delivery
		if d, err = h.take(result.ID + uint64(i)); err != nil {
			break
		}
		if d.history != nil {
			d.history.clear()
		}
		switch {
		case answer.Failure != nil && g.shouldRetry(d, answer.Failure, now):
			refused = append(refused, d)
		case g.backlog.outgrows(d, answer):
			d.troubled()
			discarded = append(discarded, d)
		default:
			final = final || answer.Failure == nil || !answer.Failure.Retry
			g.complete(d, answer)
		}
	}
	if refused != nil {
		g.retryLater(refused, now)
	}
	if discarded != nil {
		g.backlog.requeue(discarded)
		h.window.Reset()
	}
	g.releaseAnswered()
	if h.firstID != firstID || w.ready.Flushes {
		w.progressAt = now
	}
	w.idle.heardAt = now
	busy = now.Sub(h.busySince)
	h.window.Observe(len(result.Answers), now.Sub(h.pacedSince), g.mayGrowWindow(h.window.Size()))
	h.busySince, h.pacedSince = now, now
	w.answered(final)
	g.health.movedAt, g.health.convictedInARow = now, 0
	g.fitQueue()
	return busy, err
}

// mostProgress fits in a frame's itemOverhead.
const mostProgress = 64

// Progress takes a progress frame. An error means that the worker broke the protocol.
func (w *Worker) Progress(frame *proto.Progress) error {
	for _, m := range frame.Memos {
		d, err := w.held.find(m.ID)
		if err != nil {
			return err
		}
		if len(m.Data) > mostProgress {
			return fmt.Errorf("its progress for id %d is over %d bytes", m.ID, mostProgress)
		}
		d.progress = m.Data
	}
	return nil
}

// complete records a delivery's final answer. Call releaseAnswered after a run of these.
func (g *Gear) complete(d *delivery, answer *proto.Answer) {
	b := &g.backlog
	if d.history != nil && !d.history.refusedAt.IsZero() {
		g.retry.end()
	}
	if !b.isNext(d) {
		d.answer, d.answered = proto.Answer{Outputs: append(d.oneOutput[:0], answer.Outputs...), Failure: answer.Failure}, true
		b.parked += d.size + outputsSize(answer)
		if b.parked > parkedBytes {
			detach(d.answer.Outputs)
		}
		return
	}
	if d.ordered {
		b.inOrder.PopFront()
	}
	g.release(d, answer)
}

// detach copies bodies out of the frame that they came in. A small one would
// otherwise keep in memory the large answers beside it that were discarded.
func detach(outputs []proto.Output) {
	for i := range outputs {
		outputs[i].Body = bytes.Clone(outputs[i].Body)
	}
}

// convict completes a delivery with a failure that no worker gave.
func (g *Gear) convict(d *delivery, verdict *Failure) {
	d.troubled().verdict = verdict
	g.complete(d, &proto.Answer{})
}

func (g *Gear) releaseAnswered() {
	b := &g.backlog
	for b.inOrder.Len() > 0 && b.inOrder.Front().answered {
		d := b.inOrder.PopFront()
		b.parked -= d.size + outputsSize(&d.answer)
		g.release(d, &d.answer)
	}
	g.review()
}

// release sends a delivery's outputs on their way, all in one step, and lets go of it.
func (g *Gear) release(d *delivery, answer *proto.Answer) {
	failure := g.judge(d, answer)
	if g.watcher != nil {
		g.watcher.Ended(d.seq, failure.kindFor(d.Receipt))
	}
	if failure == nil || (failure.Kind == KindFailed && g.onError(d.Receipt) != Reject) {
		g.forward(&d.Parcel, answer.Outputs)
	}
	if failure == nil {
		g.health.failedInARow = 0
	} else {
		g.fail(&d.Parcel, failure, answer.Failure)
	}
	receipt := d.Receipt
	g.backlog.end(d)
	g.net.release(receipt)
}

// judge returns why an answer is a failure, if it is one.
func (g *Gear) judge(d *delivery, answer *proto.Answer) *Failure {
	if d.history != nil && d.history.verdict != nil {
		return d.history.verdict
	}
	if err := proto.CheckOutputs(&d.Message, answer.Outputs, g.net.config.MaxMessage); err != nil {
		return g.tooLarge(err)
	}
	if answer.Failure != nil {
		return g.failureFrom(answer.Failure)
	}
	if g.policy.Vet != nil {
		return g.policy.Vet(answer.Outputs)
	}
	return nil
}

// forward routes the outputs of input.
func (g *Gear) forward(input *Parcel, outputs []proto.Output) {
	lineage := proto.NewLineage(input.Message, g.name, len(outputs))
	metaSize := input.size - len(input.Body) - len(input.Note())
	for i := range outputs {
		p := Parcel{Message: lineage.Message(i, &outputs[i]), Receipt: input.Receipt, trail: input.trail + 1 + uint64(i)}
		p.size = metaSize + len(p.Body)
		if outputs[i].Meta != nil {
			p.size = p.Size()
			if p.Meta[proto.MetaError] != "" && input.Meta[proto.MetaError] == "" {
				g.counts.Failed++ // The gear itself has passed a failed message on.
			}
		}
		g.route(outputs[i].Port, &p)
	}
}
