package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/proto"
)

// stdinBatch bounds how many records are admitted in one step.
const stdinBatch = 2048

// stdin splits the supervisor's standard input into messages. Because the
// supervisor holds them, they outlive any worker.
type stdin struct {
	*inlet
	port  string
	codec codec.Codec
	// lockstep waits for each message's fate before it reads the next.
	lockstep bool
	// report tells the user of a message that was refused. It is called without the lock.
	report func(number uint64, err error)

	// admitting is set while it holds what it has read; a drain lets that through first.
	admitting bool
	open      int
}

func (in *stdin) settled(r *receipt) {
	if in.open--; in.lockstep {
		in.room.Broadcast()
	}
	if number, err := r.id, r.refusal; err != nil && in.report != nil && !errors.Is(err, ErrStopped) {
		// Until it is reported, the message counts as unsettled: the run must not end first.
		in.open++
		in.sup.unsettled++
		in.sup.afterUnlock = append(in.sup.afterUnlock, func() {
			in.report(number, err)
			in.sup.Lock()
			defer in.sup.Unlock()
			in.sup.unsettled--
			in.open--
			in.room.Broadcast()
			in.sup.overall.Broadcast()
		})
	}
}

// read runs until the input ends. Nobody waits for it to return: a read from stdin cannot be interrupted.
func (in *stdin) read(r io.Reader) {
	records := codec.NewReader(r, in.codec, in.sup.options.MaxMessage)
	if in.codec == codec.Lines {
		records.SkipBOM()
	}
	var messages []proto.Message
	for number := uint64(1); ; number += uint64(len(messages)) {
		var err error
		clear(messages)
		for messages = messages[:0]; err == nil; {
			var body []byte
			if body, err = records.Next(); err == nil {
				messages = append(messages, proto.Message{Body: body})
			}
			if in.lockstep || len(messages) == stdinBatch || !records.Ready() {
				break
			}
		}
		if !in.hand(messages, number, records.Ready()) {
			return
		}
		if err != nil {
			if !in.survives(err, number+uint64(len(messages))) {
				return
			}
			number++
		}
	}
}

// hand admits messages, and reports whether to go on reading.
func (in *stdin) hand(messages []proto.Message, number uint64, moreBuffered bool) bool {
	receipts := make([]receipt, len(messages))
	for i := range receipts {
		blank := in.codec == codec.Lines && !in.lockstep && codec.IsBlank(messages[i].Body)
		receipts[i] = receipt{origin: in, id: number + uint64(i), blankLine: blank}
	}
	s := in.sup
	s.Lock()
	defer s.Unlock()
	if in.finished {
		return false
	}
	in.admitting = true
	in.open += len(messages)
	_, err := in.admit(context.Background(), in.port, messages, receipts)
	if err == nil && in.lockstep {
		err = s.await(context.Background(), in.room, func() bool { return in.open == 0 })
	}
	if in.admitting = moreBuffered; s.draining && !moreBuffered {
		in.close()
	}
	return err == nil && !in.finished
}

// survives deals with a read error, and reports whether to go on reading.
func (in *stdin) survives(err error, number uint64) bool {
	var tooLarge *codec.TooLargeError
	skipped := in.codec == codec.Lines && errors.As(err, &tooLarge)
	if skipped {
		err = fmt.Errorf("skipped: it is longer than the limit of %d bytes\nhint: raise --max-message", tooLarge.Limit)
		if in.report != nil {
			in.report(number, err)
		} else {
			in.gear.log.Error().Msgf("line %d of stdin: %v", number, err)
		}
	}
	s := in.sup
	s.Lock()
	defer s.Unlock()
	switch {
	case skipped:
		s.failed++
		return true
	case !errors.Is(err, io.EOF):
		s.drain(fmt.Errorf("message %d of stdin: %w", number, err))
	}
	in.close()
	return false
}

// newStdout returns the outlet that owns standard output. One write carries
// whole messages only, so those of several gears never interleave.
func (s *Supervisor) newStdout(framing codec.Codec) *outlet {
	var buf []byte
	return s.newOutlet("stdout", func(parcels []parcel) error {
		buf = buf[:0]
		for i := range parcels {
			body := parcels[i].Body
			endsLine := framing == codec.Lines && len(body) > 0 && body[len(body)-1] == '\n'
			if endsLine || parcels[i].port == proto.PortStdoutRaw {
				buf = append(buf, body...)
			} else {
				buf = framing.Append(buf, body)
			}
		}
		_, err := s.options.Stdout.Write(buf)
		if err == nil {
			return nil
		}
		s.Lock()
		defer s.Unlock()
		if errors.Is(err, syscall.EPIPE) {
			s.halt(errStdoutClosed)
		} else {
			s.halt(fmt.Errorf("cannot write to stdout: %w", err))
		}
		return ErrStopped
	})
}

// errStdoutClosed ends a run quietly: whoever read its output has seen enough.
var errStdoutClosed = errors.New("stdout is closed")
