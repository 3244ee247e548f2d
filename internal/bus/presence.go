package bus

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// presencePrefix is outside flux.>, all of which a Mixer stores.
	presencePrefix = "gearbox.claim."
	// presenceTimeout is spent only where a listener is silent, or we may not ask.
	presenceTimeout = 2 * time.Second
)

var errContended = errors.New("another supervisor is claiming the same wires")

// presence tells other supervisors which scenario is running on a subject, and asks them.
// An answer is the scenario's label, or empty while its claim is still being made.
// The connection has no echo, so a question that nobody else hears is answered at once by the server.
type presence struct {
	conn     *nats.Conn
	scenario label

	mu sync.Mutex
	// held and pending are by the subject of the question.
	held, pending map[string]*nats.Subscription
}

func newPresence(conn *nats.Conn, scenario label) *presence {
	return &presence{conn: conn, scenario: scenario, held: map[string]*nats.Subscription{}, pending: map[string]*nats.Subscription{}}
}

// questions maps what is asked to the subject that it is asked for. A foreign gear's subject is anyone's to read, so only consumers are claimed there.
func questions(subjects map[string]Audience) map[string]string {
	all := map[string]string{}
	for subject, audience := range subjects {
		if !audience.ForeignSource {
			all[presencePrefix+subject] = subject
			continue
		}
		for _, consumer := range audience.Consumers {
			all[presencePrefix+consumer] = subject
		}
	}
	return all
}

// unclaimed returns those of subjects that we do not hold in full.
func (p *presence) unclaimed(subjects map[string]Audience) map[string]Audience {
	p.mu.Lock()
	defer p.mu.Unlock()
	rest := map[string]Audience{}
	for question, subject := range questions(subjects) {
		if p.held[question] == nil {
			rest[subject] = subjects[subject]
		}
	}
	return rest
}

// keepOnly gives up all other subjects.
func (p *presence) keepOnly(subjects map[string]Audience) {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := questions(subjects)
	for question, subscription := range p.held {
		if kept[question] == "" {
			_ = subscription.Unsubscribe() // It fails only on a closed connection.
			delete(p.held, question)
		}
	}
}

// announce begins to answer for subjects. Call conclude next, whatever it returns.
func (p *presence) announce(subjects map[string]Audience) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for question := range questions(subjects) {
		if p.held[question] != nil {
			continue
		}
		subscription, err := p.conn.Subscribe(question, p.answer)
		if err != nil {
			return err
		}
		p.pending[question] = subscription
	}
	return nil
}

// conclude holds what was announced, or takes it back.
func (p *presence) conclude(claimed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if claimed {
		maps.Copy(p.held, p.pending)
	} else {
		for _, subscription := range p.pending {
			_ = subscription.Unsubscribe()
		}
	}
	clear(p.pending)
}

func (p *presence) answer(question *nats.Msg) {
	var answer label
	p.mu.Lock()
	if p.held[question.Subject] != nil {
		answer = p.scenario
	}
	p.mu.Unlock()
	_ = question.Respond([]byte(answer))
}

// ask returns the other scenarios that run on any of subjects, by subject. All who hold
// a subject run one scenario, so the first answer is enough. Silence counts as nobody:
// a machine that has died must not keep its own scenario from starting elsewhere.
func (p *presence) ask(ctx context.Context, subjects map[string]Audience) (others map[string]label, err error) {
	asking, cancel := context.WithTimeout(ctx, presenceTimeout)
	defer cancel()
	others = map[string]label{}
	var results sync.Mutex
	var askers sync.WaitGroup
	for question, subject := range questions(subjects) {
		askers.Go(func() {
			answer, failure := p.conn.RequestWithContext(asking, question, nil)
			results.Lock()
			defer results.Unlock()
			switch {
			case errors.Is(failure, nats.ErrNoResponders), errors.Is(failure, context.DeadlineExceeded) && ctx.Err() == nil:
			case failure != nil:
				err = failure
			case len(answer.Data) == 0:
				err = errContended
			case label(answer.Data) != p.scenario:
				others[subject] = label(answer.Data)
			}
		})
	}
	askers.Wait()
	return others, err
}
