package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// Subjects and consumers are named after gears, so two scenarios on one outside server can come upon the
// same ones. A supervisor therefore claims its subjects before it uses them. The claim fails if another
// scenario is running on one (presence.go), or has left messages there (stamp.go). Otherwise it takes over.

const (
	// contentionTries is how often a claim is tried at once while other supervisors are making theirs.
	contentionTries = 20
	contentionPause = 100 * time.Millisecond
)

// RefusedError means that this scenario must not use the server. Waiting does not help.
type RefusedError struct{ error }

func (e *RefusedError) Unwrap() error { return e.error }

// takenBy refuses a subject to our scenario. What the other has done there is told by verb.
func (b *Bus) takenBy(other label, verb, subject, remedy string) *RefusedError {
	return &RefusedError{hint.New(
		fmt.Sprintf("scenario %s %s on %s of this NATS server, and scenario %s would take its messages",
			other.quoted(), verb, subject, b.scenario.quoted()),
		fmt.Sprintf("give this one another --rack, other gear names or a NATS account of its own, or %s; "+
			"if they are one scenario, set meta.name to %s", remedy, other.quoted()),
	)}
}

func (b *Bus) runBy(other label, subject string) *RefusedError {
	return b.takenBy(other, "is running", subject, "stop the other")
}

func (b *Bus) leftBy(other label, subject string) *RefusedError {
	return b.takenBy(other, "has a backlog", subject,
		fmt.Sprintf("let the other read to the end (nats stream purge %s --subject %s gives its backlog up)", messageStream, subject))
}

// Refused returns why the scenario must not go on using the server, once that is known.
func (b *Bus) Refused() error {
	if refused := b.refused.Load(); refused != nil {
		return refused
	}
	return nil
}

// Claim makes the claim now, which the first use of the server would otherwise do. Refused tells the outcome.
func (b *Bus) Claim(ctx context.Context) {
	if b.outside != nil {
		_ = b.do(ctx, func(context.Context, jetstream.JetStream) error { return nil })
	}
}

// WouldRefuse returns the RefusedError that SetAudiences(subjects) would lead to, if the server can tell now.
func (b *Bus) WouldRefuse(ctx context.Context, subjects map[string]Audience) error {
	if b.outside == nil || len(subjects) == 0 || b.Disconnected() != nil {
		return nil
	}
	if refused, ok := errors.AsType[*RefusedError](b.checkFree(ctx, b.presence.unclaimed(subjects))); ok {
		return refused
	}
	return nil
}

// claim returns nil once all of our subjects are claimed on this connection.
func (b *Bus) claim(ctx context.Context) error {
	select {
	case b.claiming <- struct{}{}:
		defer func() { <-b.claiming }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := b.Refused(); err != nil {
		return err
	}
	b.mu.Lock()
	subjects, version := b.subjects, b.subjectsVersion
	b.mu.Unlock()
	now := claimState{subjectsVersion: version, reconnects: b.Conn().Stats().Reconnects}
	if now == b.claimed {
		return nil
	}
	if now.reconnects != b.claimed.reconnects {
		// While we were away another scenario could take over, and the server could change.
		b.presence.keepOnly(nil)
		b.publisher.Forget()
	}
	b.presence.keepOnly(subjects)
	err := b.claimNew(ctx, subjects)
	for tries := 1; errors.Is(err, errContended) && tries < contentionTries; tries++ {
		sleep(ctx, rand.N(contentionPause))
		err = b.claimNew(ctx, subjects)
	}
	if err == nil {
		b.claimed = now
	}
	return err
}

// claimState is what a claim holds for.
type claimState struct{ subjectsVersion, reconnects uint64 }

func (b *Bus) claimNew(ctx context.Context, subjects map[string]Audience) error {
	wanted := b.presence.unclaimed(subjects)
	if len(wanted) == 0 {
		return nil
	}
	// We answer before we ask, so that of two who start together at least one sees the other.
	err := b.presence.announce(wanted)
	if err == nil {
		err = b.checkFree(ctx, wanted)
	}
	b.presence.conclude(err == nil)
	if err == nil {
		// Before anything new is stored. A failure leaves it to the next Tidy.
		_ = b.tidy(ctx, b.outside)
	}
	return err
}

// checkFree returns a RefusedError if the server is too old, or another scenario has one of the subjects.
func (b *Bus) checkFree(ctx context.Context, subjects map[string]Audience) error {
	if err := checkVersion(b.Conn()); err != nil {
		return err
	}
	others, err := b.presence.ask(ctx, subjects)
	for _, subject := range slices.Sorted(maps.Keys(others)) {
		return b.runBy(others[subject], subject)
	}
	if err != nil {
		return err
	}
	stream, err := b.outside.Stream(ctx, messageStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	consumers, err := listConsumers(ctx, stream)
	if err != nil {
		return err
	}
	for _, subject := range slices.Sorted(maps.Keys(subjects)) {
		if err := b.checkStored(ctx, stream, subject, subjects[subject], consumers); err != nil {
			return err
		}
	}
	return nil
}

// checkStored looks for another scenario in a subject's consumers and messages.
func (b *Bus) checkStored(ctx context.Context, stream jetstream.Stream, subject string, audience Audience, all []*jetstream.ConsumerInfo) error {
	var rivals []*jetstream.ConsumerInfo
	for _, consumer := range all {
		// Scenarios that read a foreign gear each get a copy, unless they share a consumer.
		sharesSender := !audience.ForeignSource && !hasForeignSource(consumer) && strings.HasPrefix(consumer.Name, consumerPrefix)
		if consumer.Config.FilterSubject == subject && (sharesSender || slices.Contains(audience.Consumers, consumer.Name)) {
			rivals = append(rivals, consumer)
		}
	}
	for _, consumer := range rivals {
		if err := b.checkConsumer(ctx, stream, consumer); err != nil {
			return err
		}
	}
	if audience.ForeignSource {
		return nil
	}
	return b.checkAbsentReaders(ctx, stream, subject, rivals)
}

func (b *Bus) checkConsumer(ctx context.Context, stream jetstream.Stream, consumer *jetstream.ConsumerInfo) error {
	subject, owner := consumer.Config.FilterSubject, ownerOf(consumer)
	if owner.isOther(b.scenario) && consumer.NumWaiting > 0 {
		return b.runBy(owner, subject)
	}
	waiting, err := waitingFor(ctx, stream, consumer)
	for _, stamp := range waiting {
		scenario := stamp.scenario
		if scenario == "" || hasForeignSource(consumer) {
			scenario = owner
		}
		if scenario.isOther(b.scenario) {
			return b.leftBy(scenario, subject)
		}
	}
	return err
}

// checkAbsentReaders looks for messages that another scenario has stored for a rack that has never run.
func (b *Bus) checkAbsentReaders(ctx context.Context, stream jetstream.Stream, subject string, consumers []*jetstream.ConsumerInfo) error {
	last, err := lastOn(ctx, stream, subject)
	if last == nil {
		return err
	}
	stamp, present := stampOn(last.Header), 0
	for _, consumer := range consumers {
		if ownerOf(consumer) == b.scenario && consumer.AckFloor.Stream >= last.Sequence {
			return nil // We have taken over before, and may have swept its readers away.
		} else if stamp.isFor(consumer.Name) {
			present++
		}
	}
	if stamp.scenario.isOther(b.scenario) && present < max(1, len(stamp.readers)) {
		return b.leftBy(stamp.scenario, subject)
	}
	return nil
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
