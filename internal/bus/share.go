package bus

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// A gap is a run of a subject's messages that are not for a reader: those after one sequence, up to another.
type gap struct{ after, upTo uint64 }

const endless = math.MaxUint64

// LastSequence returns a sequence that parts the messages now on subject from all that are stored later.
func (b *Bus) LastSequence(ctx context.Context, subject string) (sequence uint64, err error) {
	err = b.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, messageStream)
		if err != nil {
			return err
		}
		last, err := stream.GetLastMsgForSubject(ctx, subject)
		if err == nil {
			sequence = last.Sequence
		}
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	return sequence, err
}

// LeaveAfter has the reader pass over every message after sequence, and count as empty once the others are settled.
func (r *Reader) LeaveAfter(sequence uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gaps = append(r.gaps, gap{sequence, endless})
}

// JoinAfter has a reader that is new, or that has left, take the messages after sequence.
func (r *Reader) JoinAfter(sequence uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.gaps); n > 0 && r.gaps[n-1].upTo == endless {
		r.gaps[n-1].upTo = sequence
	} else {
		r.gaps = append(r.gaps, gap{0, sequence})
	}
}

func (r *Reader) passesOver(sequence uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.gaps, func(g gap) bool { return g.after < sequence && sequence <= g.upTo })
}

// hasLeft reports whether all that came before a LeaveAfter was settled when we last asked.
func (r *Reader) hasLeft() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := len(r.gaps)
	return n > 0 && r.gaps[n-1].upTo == endless && r.floor >= r.gaps[n-1].after
}
