package nats

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// longestRest bounds the time between two rounds of tend, so that it sees a reconnection or a lost pull.
	longestRest = time.Second
	// inspectionTime is that between two looks at a consumer.
	inspectionTime = 5 * time.Second
)

// tend sends the answers, keeps all that is held in progress, and pulls.
func (r *streamReader) tend(ctx context.Context) {
	var renewed time.Time
	rest := time.NewTimer(0)
	defer rest.Stop()
	for {
		select {
		case <-r.due:
		case <-rest.C:
		case <-ctx.Done():
			return
		}
		s, err := r.link.current()
		if err != nil || r.sendOwed(s) != nil {
			rest.Reset(reconnectWait)
			continue
		}
		now := time.Now()
		var renewals []answer
		r.mu.Lock()
		period := r.consumer.renewalTime()
		if now.Sub(renewed) >= period {
			renewed, renewals = now, r.ledger.renewals(now, period)
		}
		r.mu.Unlock()
		_, _ = r.send(s, renewals) // What comes again is recognised.
		r.askForMore(s, now)
		rest.Reset(min(time.Until(renewed.Add(period)), longestRest))
	}
}

// sendOwed keeps what it cannot send. An answer that is lost on its way costs a redelivery.
func (r *streamReader) sendOwed(s *session) error {
	r.mu.Lock()
	owed := r.ledger.owed
	r.ledger.owed = nil
	c := r.consumer
	r.mu.Unlock()
	unsent, err := r.send(s, owed)
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.consumer.Created.Equal(c.Created) {
			r.ledger.owed = append(unsent, r.ledger.owed...)
		}
	}
	return err
}

func (r *streamReader) send(s *session, answers []answer) (unsent []answer, err error) {
	var text []byte
	for i, a := range answers {
		text = append(text[:0], a.text...)
		if err := s.Publish(a.to, text); err != nil {
			return answers[i:], worded(err)
		}
		if a.text == answerDone {
			r.lastDone = a.to
		}
	}
	return nil, nil
}

func (r *streamReader) askForMore(s *session, now time.Time) {
	maxPayload := int(s.MaxPayload())
	r.mu.Lock()
	if r.pull != nil && r.pull.session != s {
		r.pull = nil
	} else if r.pull != nil && now.After(r.pull.deadline) {
		r.pull = nil
		r.fail(errNoAnswer)
	}
	c, size := r.consumer, r.demand.size(now)
	mayPull := r.pull == nil && r.fault == nil && r.conn == s.Conn && !c.isPushed() && r.host.Reading().Err() == nil
	if !mayPull || r.ledger.ahead.Len() > size/2 || r.ledger.aheadBytes > pullBytes {
		r.mu.Unlock()
		return
	}
	p, request := newPull(c.Config, size, maxPayload, now)
	r.pulls++
	r.pull, p.session, p.reply = p, s, r.inbox+strconv.FormatUint(r.pulls, 36)
	r.mu.Unlock()
	// If this fails, the session is over.
	_ = s.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.MSG.NEXT."+c.Stream+"."+c.Name, p.reply, request)
}

// inspect learns what no message tells: that a push consumer is gone, or how far a temporary one has come.
func (r *streamReader) inspect(ctx context.Context) {
	ticker := time.NewTicker(inspectionTime)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		r.mu.Lock()
		c := r.consumer
		r.mu.Unlock()
		s, err := r.link.current()
		if err != nil || !c.isPushed() && !r.plan.isTemporary() {
			continue
		}
		var info *jetstream.ConsumerInfo
		js, err := jetstream.New(s.Conn, jetstream.WithDefaultTimeout(patience))
		if err == nil {
			info, err = lookUp(ctx, js, c.Stream, c.Name)
		}
		if err == nil && !info.Created.Equal(c.Created) {
			err = errors.New("it has been replaced")
		}
		seen := &consumer{ConsumerInfo: info, streamCreated: c.streamCreated}
		r.mu.Lock()
		if r.consumer == c && err != nil {
			r.fail(worded(err))
		} else if r.consumer == c {
			r.consumer = seen
		}
		r.mu.Unlock()
		if err == nil && seen.place() != c.place() {
			r.keepPlace(seen)
		}
	}
}
