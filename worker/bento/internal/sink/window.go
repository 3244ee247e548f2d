package sink

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// catchUp is how long a window stays open past its time while messages that were taken before then keep coming.
const catchUp = 250 * time.Millisecond

// windows is the system_window buffer. What decides whether a message is in time is when Gearbox took
// it, not when it got here, so neither a backlog nor a replay can make it late.
type windows struct {
	env *Env
	to  Sink
	// A window ends at each multiple of step, plus offset, and holds the timestamps in (end - size, end].
	size, step, offset, lateness time.Duration
	// timestamp is nil where messages go by the clock.
	timestamp *bloblang.Executor
	facts     blobl.Facts

	// open is in the order of their ends.
	open   []*window
	placed uint64
	// lastTaken is when the latest message was taken, and lastCame when it came here.
	lastTaken, lastCame time.Time
	timer               *loop.Timer
	timerAt             time.Time
}

// A window has the messages for which it is the next. So a message is kept once, however many windows it is part of.
type window struct {
	members       []member
	end, lastCame time.Time
}

type member struct {
	msg *service.Message
	origin
	// number orders them by arrival.
	number uint64
	// at is its timestamp.
	at time.Time
	// slide is nil unless the windows overlap.
	slide *slide
}

// Window returns the system_window buffer c, which writes to next.
func (t *Tree) Window(c tree.Component, next Sink) (_ Sink, err error) {
	size := tree.Duration(c.Fields, "size")
	if size <= 0 {
		return nil, hint.New("buffer.system_window: the size is not above zero", "write one such as size: 10s")
	}
	w := &windows{
		env: t.env, to: next, size: size, step: cmp.Or(max(0, tree.Duration(c.Fields, "slide")), size),
		offset: tree.Duration(c.Fields, "offset"), lateness: tree.Duration(c.Fields, "allowed_lateness"),
	}
	text := tree.Text(c.Fields, "timestamp_mapping")
	if plain := strings.Join(strings.Fields(text), ""); !slices.Contains([]string{"", "now()", "root=now()"}, plain) {
		w.timestamp, err = t.env.Bloblang.Parse(text)
		w.facts = blobl.Mapping(text)
	}
	t.hold(w)
	return w, err
}

func (w *windows) Write(batch service.MessageBatch, done Done) {
	write, now := NewGather(len(batch), done), time.Now()
	for i, msg := range batch {
		if written, at, hasSlid := slidTo(msg); hasSlid {
			w.resume(msg, origin{write, i}, written, at, now)
			continue
		}
		taken, isReplay, isDeadLetter := history(msg, now)
		at, err := w.timestampOf(batch, i, now)
		if w.timestamp == nil && isReplay {
			at = taken
		}
		if w.timestamp == nil || isDeadLetter {
			taken = time.Time{} // Someone has asked for a dead letter to go through.
		}
		switch {
		case err != nil:
			failure := &proto.Failure{Reason: proto.Text("timestamp mapping failed: " + err.Error()), At: "buffer.system_window.timestamp_mapping"}
			w.env.Emitter.Divert(msg, cmp.Or(w.env.Rules.Stops(msg), failure))
		case !w.place(msg, origin{write, i}, at, taken, now):
			w.env.Emitter.Divert(msg, lateFailure(at, taken))
		}
		w.lastTaken, w.lastCame = taken, now
		if w.timestamp == nil {
			w.lastTaken = at
		}
	}
	write.End()
	w.review(now)
}

// history returns when Gearbox first took a message, and whether it has been here before, or been a dead letter that said so.
func history(msg *service.Message, now time.Time) (taken time.Time, isReplay, isDeadLetter bool) {
	j := job.Of(msg)
	if j == nil {
		return now, false, false
	}
	taken, known := j.Input.ID.Time()
	if !known || taken.After(now) {
		return now, j.Input.Again, j.Input.Again
	}
	return taken, j.Input.Again, j.Input.Progress != nil
}

func lateFailure(at, taken time.Time) *proto.Failure {
	text := fmt.Sprintf("its timestamp is %s, and its window had closed when it came, at %s", at.UTC().Format(time.RFC3339Nano), taken.UTC().Format(time.RFC3339Nano))
	return &proto.Failure{
		At: proto.AtLate, Progress: []byte(proto.AtLate),
		Reason: proto.Text(hint.Join(text, "raise allowed_lateness, or replay it into a window of its own")),
	}
}

func (w *windows) timestampOf(batch service.MessageBatch, index int, now time.Time) (time.Time, error) {
	if w.timestamp == nil {
		return now, nil
	}
	if !w.facts.UsesBatch() {
		// A copy is parsed, since the document would take many times the room of the bytes while it waits.
		batch, index = service.MessageBatch{batch[index].Copy()}, 0
		if w.facts.ReadsDocument() {
			w.env.Rules.View.Parse(batch[0])
		}
	}
	stamp, err := batch.BloblangExecutor(w.timestamp).Query(index)
	if err != nil || stamp == nil {
		return now, cmp.Or(err, errors.New("it deleted the message"))
	}
	value, err := stamp.AsStructured()
	if err != nil {
		value, _ = stamp.AsBytes()
	}
	return bloblang.ValueAsTimestamp(value)
}

// place puts msg in the first of its windows that was open when it was taken, and reports whether there was one.
func (w *windows) place(msg *service.Message, from origin, at, taken, now time.Time) bool {
	at = at.Round(0)
	for end := w.endAfter(at.Add(-1)); end.Add(-w.size).Before(at); end = end.Add(w.step) {
		if taken.After(end.Add(w.lateness)) {
			continue
		}
		w.admit(end, now, member{msg: msg, origin: from, at: at})
		return true
	}
	return false
}

// resume puts a replay in the first of its windows that has not been written with it, if there is one.
func (w *windows) resume(msg *service.Message, from origin, written, at, now time.Time) {
	// A reload may have changed the windows.
	if end := w.endAfter(written); end.Add(-w.size).Before(at) {
		w.admit(end, now, member{msg: msg, origin: from, at: at})
	}
	w.lastTaken, w.lastCame = at, now
}

// endAfter returns the first end of a window that is later than t.
func (w *windows) endAfter(t time.Time) time.Time {
	return t.Add(-w.offset).Truncate(w.step).Add(w.step + w.offset)
}

func (w *windows) admit(end, now time.Time, m member) {
	m.write.Add()
	w.placed++
	m.number = w.placed
	if w.step < w.size {
		m.slide = newSlide(m.msg)
	}
	w.join(end, now, m)
}

func (w *windows) join(end, came time.Time, m member) {
	i, found := slices.BinarySearchFunc(w.open, end, func(open *window, end time.Time) int { return open.end.Compare(end) })
	if !found {
		w.open = slices.Insert(w.open, i, &window{end: end})
	}
	w.open[i].members = append(w.open[i].members, m)
	if came.After(w.open[i].lastCame) {
		w.open[i].lastCame = came
	}
}

// Due implements loop.Holder.
func (w *windows) Due() (at time.Time, keeps bool) {
	if len(w.open) == 0 {
		return at, false
	}
	oldest := w.open[0]
	at = oldest.end.Add(w.lateness)
	last := w.lastCame
	if w.lastTaken.After(at) {
		if !oldest.lastCame.After(at) {
			return at, true
		}
		last = oldest.lastCame
	}
	if quiet := last.Add(catchUp); quiet.After(at) {
		return quiet, true
	}
	return at, true
}

// review lets go of the windows that are due, and sets the timer for the next.
func (w *windows) review(now time.Time) {
	at, keeps := w.Due()
	for ; keeps && !at.After(now); at, keeps = w.Due() {
		w.release()
	}
	if !keeps || (w.timer != nil && !at.Before(w.timerAt)) {
		return
	}
	w.timer.Stop()
	w.timerAt, w.timer = at, w.env.Loop.After(at.Sub(now), func() {
		w.timer = nil
		w.review(time.Now())
	})
}

// Flush implements loop.Holder.
func (w *windows) Flush(full bool) {
	if full {
		w.env.Log.Warn().Int("messages", len(w.open[0].members)).Str(hint.Field, "raise supervise.memory, or make the window shorter").
			Msg("the gear can hold no more, so a window is emitted in parts")
	}
	w.release()
}

func (w *windows) release() {
	oldest := w.open[0]
	w.open[0], w.open = nil, w.open[1:]
	end := oldest.end.UTC().Format(time.RFC3339Nano)
	slices.SortFunc(oldest.members, func(a, b member) int { return cmp.Compare(a.number, b.number) })
	var out held
	for _, m := range oldest.members {
		msg := m.msg.Copy()
		msg.MetaSetMut("window_end_timestamp", end)
		out.add(msg, m.write, m.index)
		if m.slide != nil {
			m.slide.writing, m.slide.latest = m.slide.writing+1, oldest.end
		}
		if next := oldest.end.Add(w.step); next.Add(-w.size).Before(m.at) {
			w.join(next, oldest.lastCame, m)
		} else {
			m.write.End() // It stays open for out.
		}
	}
	out.writeTo(Func(func(batch service.MessageBatch, done Done) {
		w.to.Write(batch, func(refusals []error) {
			w.wrote(oldest.members, refusals)
			done(refusals)
		})
	}))
}
