package session

import (
	"context"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// outbox holds frames for one goroutine to write. What piles up during a write
// goes out together in the next, so load makes batches and nothing waits on a timer.
type outbox struct {
	queued      *sync.Cond
	frames      []proto.Frame
	queuedBytes int
	writing     bool
}

func (s *Session) flushOutbox() {
	s.mu.Lock()
	for {
		for len(s.frames) == 0 {
			s.queued.Wait()
		}
		frames := s.frames
		s.frames, s.queuedBytes, s.writing = nil, 0, true
		s.changed.Broadcast()
		s.mu.Unlock()
		s.write(frames...)
		s.mu.Lock()
		s.writing = false
		s.changed.Broadcast()
	}
}

// write ignores errors: they mean that the supervisor has gone, which Listen reports.
func (s *Session) write(frames ...proto.Frame) { _ = s.conn.Send(frames...) }

func (s *Session) queue(frame proto.Frame) {
	s.frames = append(s.frames, frame)
	s.queued.Signal()
}

func (s *Session) lastQueued() proto.Frame {
	if len(s.frames) == 0 {
		return nil
	}
	return s.frames[len(s.frames)-1]
}

func (s *Session) outboxHasRoom() bool { return s.queuedBytes < proto.BatchBytes }

// Post queues a frame.
func (s *Session) Post(frame proto.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue(frame)
}

// Flush waits until all that is queued or counted has been written.
func (s *Session) Flush() {
	s.report()
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.await(context.Background(), func() bool { return len(s.frames) == 0 && !s.writing })
}

// Answer queues the answer to one delivery. Any goroutine may call it, in any order.
func (s *Session) Answer(id uint64, input *proto.Message, answer proto.Answer) {
	s.fit(input, &answer)
	size := sizeOf(&answer)
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.await(context.Background(), s.outboxHasRoom)
	s.queuedBytes += size
	if last, ok := s.lastQueued().(*proto.Result); ok && last.ID+uint64(len(last.Answers)) == id {
		last.Answers = append(last.Answers, answer)
		return
	}
	s.queue(&proto.Result{ID: id, Answers: []proto.Answer{answer}})
}

// maxReason keeps an error that quotes a large payload from making a large frame.
const maxReason = 64 << 10

// fit turns an answer that no frame could carry into a failure.
func (s *Session) fit(input *proto.Message, answer *proto.Answer) {
	if err := proto.CheckOutputs(input, answer.Outputs, s.Config.MaxMessage); err != nil {
		*answer = proto.Answer{Failure: &proto.Failure{Reason: proto.Text(err.Error()), At: "the message limit"}}
	}
	clip(answer.Failure)
}

func sizeOf(answer *proto.Answer) (size int) {
	for i := range answer.Outputs {
		size += 8 + (&proto.Message{Body: answer.Outputs[i].Body, Meta: answer.Outputs[i].Meta}).Size()
	}
	return size + 1 + clip(answer.Failure)
}

func clip(f *proto.Failure) (size int) {
	if f == nil {
		return 0
	}
	if len(f.Reason) > maxReason {
		f.Reason = f.Reason[:maxReason]
	}
	return len(f.Reason)
}

// answerDelay is the longest that an answer waits for the rest of its batch.
const answerDelay = 2 * time.Millisecond

// Replies writes the answers to one batch, in order, from the goroutine that works on it.
type Replies struct {
	// Before, if set, is called with the answers just before they are written, and may change them.
	Before func(answers []proto.Answer)

	session *Session
	result  proto.Result
	bytes   int
	since   time.Time
}

// Replies starts on the answers to a batch.
func (s *Session) Replies(batch *proto.Deliver) *Replies {
	return &Replies{
		session: s, since: time.Now(),
		result: proto.Result{ID: batch.ID, Answers: make([]proto.Answer, 0, len(batch.Items))},
	}
}

// Add takes the next answer. It reports whether that caused a write, after which
// the memory behind all earlier answers is free to use again.
func (r *Replies) Add(input *proto.Message, answer proto.Answer) (written bool) {
	r.session.fit(input, &answer)
	r.bytes += sizeOf(&answer)
	r.result.Answers = append(r.result.Answers, answer)
	if r.bytes < 2*proto.BatchBytes && time.Since(r.since) < answerDelay {
		return false
	}
	r.Flush()
	return true
}

// Flush writes the answers so far. Call it after the last.
func (r *Replies) Flush() {
	answers := r.result.Answers
	if len(answers) == 0 {
		return
	}
	if r.Before != nil {
		r.Before(answers)
	}
	r.session.write(&r.result)
	clear(answers)
	r.result = proto.Result{ID: r.result.ID + uint64(len(answers)), Answers: answers[:0]}
	r.bytes, r.since = 0, time.Now()
}
