package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// inactiveTime is how long the server keeps the temporary consumer of a worker that has died, unless ack_wait is longer.
const inactiveTime = 30 * time.Second

var deliverPolicies = map[string]jetstream.DeliverPolicy{
	"all": jetstream.DeliverAllPolicy, "last": jetstream.DeliverLastPolicy,
	"last_per_subject": jetstream.DeliverLastPerSubjectPolicy, "new": jetstream.DeliverNewPolicy,
}

// A consumerPlan says which consumer an input reads, and how that is made if there is none.
type consumerPlan struct {
	// stream is empty if it has to be found by the subject.
	stream    string
	config    jetstream.ConsumerConfig
	mustExist bool
}

// A consumer is one that has been found or made.
type consumer struct {
	*jetstream.ConsumerInfo
	// streamCreated is known only for a temporary consumer.
	streamCreated time.Time
}

func planOf(f *connector.Fields) consumerPlan {
	subject, durable, queue := f.Text("subject"), f.Text("durable"), f.Text("queue")
	policy, known := deliverPolicies[strings.ToLower(f.Text("deliver"))]
	p := consumerPlan{stream: f.Text("stream"), config: jetstream.ConsumerConfig{
		Durable: cmp.Or(durable, queue), FilterSubject: subject, DeliverPolicy: policy, AckPolicy: jetstream.AckExplicitPolicy,
		MaxAckPending: f.Number("max_ack_pending"),
	}}
	if f.Text("ack_wait") != "" {
		p.config.AckWait = f.Duration("ack_wait")
	}
	p.mustExist = connector.Optional(f, f.FieldBool, "bind") && p.stream != "" && durable != ""

	problems := []error{f.Err, checkName("stream", p.stream), checkName("the consumer's name", p.config.Durable)}
	if subject != "" {
		problems = append(problems, checkFilter(subject))
	} else if p.stream == "" {
		problems = append(problems, hint.New("there is nothing to read from", "set subject or stream"))
	} else if policy == jetstream.DeliverLastPerSubjectPolicy {
		p.config.FilterSubject = ">" // The server insists on one.
	}
	if !known {
		problems = append(problems, hint.New("deliver is not known", "use all, last, last_per_subject or new"))
	}
	if p.config.AckWait < 0 {
		problems = append(problems, errors.New("ack_wait is negative"))
	}
	f.Err = errors.Join(problems...)
	return p
}

func (p consumerPlan) isTemporary() bool { return p.config.Durable == "" }

// attach finds or makes the consumer. earlier is the one that has been read so far, if any, and inherited the last worker's place.
func (p consumerPlan) attach(ctx context.Context, conn *nats.Conn, earlier *consumer, inherited place) (*consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	stream, found := p.stream, (*consumer)(nil)
	if stream == "" {
		stream, err = js.StreamNameBySubject(ctx, p.config.FilterSubject)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil, noStreamFor(p.config.FilterSubject)
		}
	}
	if err == nil && p.isTemporary() {
		found, err = p.attachTemporary(ctx, js, stream, earlier, inherited)
	} else if err == nil {
		found, err = p.attachDurable(ctx, js, stream)
	}
	switch {
	case err == nil:
		return found, p.check(found.Config)
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, hint.Wrap(fmt.Errorf("there is no stream %s", stream), "create it")
	case errors.Is(err, nats.ErrNoResponders):
		return nil, hint.New("JetStream does not answer", "enable it on the server, and for this account")
	}
	return nil, explained(err, conn)
}

func (p consumerPlan) attachDurable(ctx context.Context, js jetstream.JetStream, stream string) (*consumer, error) {
	info, err := lookUp(ctx, js, stream, p.config.Durable)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		if p.mustExist {
			return nil, hint.Wrap(fmt.Errorf("stream %s has no consumer %s", stream, p.config.Durable), "create it, or remove bind")
		}
		info, err = create(ctx, js, stream, p.config)
	}
	return &consumer{ConsumerInfo: info}, err
}

// attachTemporary goes on where earlier was, even if the server has removed that meanwhile.
func (p consumerPlan) attachTemporary(ctx context.Context, js jetstream.JetStream, name string, earlier *consumer, from place) (*consumer, error) {
	if earlier != nil {
		info, err := lookUp(ctx, js, name, earlier.Name)
		if !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return &consumer{ConsumerInfo: info, streamCreated: earlier.streamCreated}, err
		}
		from = earlier.place()
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	config, created := p.config, stream.CachedInfo().Created
	config.InactiveThreshold = max(inactiveTime, config.AckWait)
	if from.streamCreated.Equal(created) {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, from.settled+1
	} else if !from.streamCreated.IsZero() {
		config.DeliverPolicy = jetstream.DeliverAllPolicy
	}
	info, err := create(ctx, js, name, config)
	return &consumer{ConsumerInfo: info, streamCreated: created}, err
}

func lookUp(ctx context.Context, js jetstream.JetStream, stream, name string) (*jetstream.ConsumerInfo, error) {
	pulled, err := js.Consumer(ctx, stream, name)
	if err == nil {
		return pulled.CachedInfo(), nil
	}
	if !errors.Is(err, jetstream.ErrNotPullConsumer) {
		return nil, err
	}
	pushed, err := js.PushConsumer(ctx, stream, name)
	if err != nil {
		return nil, err
	}
	return pushed.CachedInfo(), nil
}

func create(ctx context.Context, js jetstream.JetStream, stream string, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	made, err := js.CreateConsumer(ctx, stream, config)
	if err != nil {
		return nil, err
	}
	return made.CachedInfo(), nil
}

// check refuses a consumer that would lose messages, or give others than were asked for.
func (p consumerPlan) check(found jetstream.ConsumerConfig) error {
	filters := found.FilterSubjects
	if found.FilterSubject != "" {
		filters = []string{found.FilterSubject}
	}
	switch subject := p.config.FilterSubject; {
	case found.AckPolicy != jetstream.AckExplicitPolicy:
		return hint.Wrap(fmt.Errorf("consumer %s has the policy %s, so it could forget a message that is not settled", found.Durable, found.AckPolicy),
			"use a consumer with explicit acknowledgements")
	case subject != "" && len(filters) > 0 && !slices.Contains(filters, subject):
		return hint.Wrap(fmt.Errorf("consumer %s reads %s, and not %s", found.Durable, strings.Join(filters, ", "), subject),
			"choose another durable, or change the consumer on the server")
	}
	return nil
}

func (c *consumer) isPushed() bool { return c.Config.DeliverSubject != "" }

// renewalTime is both how often deliveries are looked over and the age at which they are renewed, so half of the ack wait is to spare.
func (c *consumer) renewalTime() time.Duration {
	return max(slices.Min(append([]time.Duration{c.Config.AckWait}, c.Config.BackOff...))/4, time.Millisecond)
}
