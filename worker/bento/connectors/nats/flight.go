package nats

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A flight is one write to JetStream.
type flight struct {
	link      *link
	session   *session
	id, inbox string
	hearing   *hearing
	verdicts  chan verdict
	errs      results
	// awaited has the subject of each message that is not yet answered, and open counts them.
	awaited []string
	open    int
	// blocked has the subjects that have met an outage, and doubted those that did so last time.
	blocked, doubted map[string]error
	// cutShort is set once nothing more can be sent or awaited.
	cutShort error
}

// publish sends a message, unless it would overtake one of its subject that has failed.
func (f *flight) publish(ctx context.Context, index int, msg *nats.Msg, maxInFlight int) error {
	f.await(ctx, maxInFlight-1)
	if f.cutShort == nil && f.session.isLost() {
		f.cut(f.link.broken())
	}
	if f.cutShort != nil {
		return f.cutShort
	}
	if err := f.blocked[msg.Subject]; err != nil {
		return err
	}
	msg.Reply = f.inbox + strconv.Itoa(index)
	if err := sorted(f.session.PublishMsg(msg)); err != nil {
		if connector.IsOutage(err) {
			f.cut(err)
		}
		return err
	}
	f.awaited[index] = msg.Subject
	f.open++
	if f.doubted[msg.Subject] != nil {
		// If the outage ended in the middle of a batch, its tail would be stored before its head.
		f.await(ctx, 0)
		delete(f.doubted, msg.Subject)
	}
	return nil
}

// await returns when at most so many are unanswered.
func (f *flight) await(ctx context.Context, most int) {
	for f.open > most {
		select {
		case v := <-f.verdicts:
			f.record(v)
		default:
			f.block(ctx)
		}
	}
}

func (f *flight) block(ctx context.Context) {
	select {
	case v := <-f.verdicts:
		f.record(v)
	case <-f.hearing.heard:
		for i, subject := range f.awaited {
			if subject == "" {
				continue
			}
			if err := f.hearing.denial(subject); err != nil {
				f.record(verdict{index: i, err: err})
			}
		}
	case <-time.After(patience):
		f.cut(connector.Outage(fmt.Errorf("no stream has acknowledged the message: %w", explained(errNoAnswer, f.session.Conn))))
	case <-f.session.lost:
		f.cut(f.link.broken())
	case <-ctx.Done():
		f.cut(connector.Outage(ctx.Err()))
	}
}

func (f *flight) record(v verdict) {
	if v.index < 0 || v.index >= len(f.awaited) || f.awaited[v.index] == "" {
		return
	}
	subject, err := f.awaited[v.index], v.err
	if errors.Is(err, nats.ErrNoResponders) {
		err = noStreamFor(subject)
	}
	if !connector.IsOutage(err) {
		err = sorted(err)
	}
	if connector.IsOutage(err) {
		if f.blocked == nil {
			f.blocked = map[string]error{}
		}
		f.blocked[subject] = err
	}
	f.errs[v.index], f.awaited[v.index] = err, ""
	f.open--
}

// cut fails all that are unanswered, though some may have been stored.
func (f *flight) cut(outage error) {
	f.cutShort = outage
	for len(f.verdicts) > 0 {
		f.record(<-f.verdicts)
	}
	for i := range f.awaited {
		f.record(verdict{index: i, err: outage})
	}
}

func noStreamFor(subject string) error {
	return connector.Outage(hint.Wrap(fmt.Errorf("no stream takes subject %.200q", subject), "create one, or add the subject to one"))
}
