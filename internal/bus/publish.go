package bus

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/hint"
)

const (
	// rackLimit is the largest message that a fluxrig Rack accepts.
	rackLimit = 2 << 20
	// headerRoom is more than our headers and a subject ever take.
	headerRoom = 1 << 10
	// blankLineHeader marks a blank line of input, which is dropped where it cannot be processed.
	blankLineHeader = "Gearbox-Blank-Line"
)

// Outgoing is one message to store.
type Outgoing struct {
	// Data is a marshalled envelope.
	Data []byte
	// DedupeID makes a second copy of the message count as stored. It may be empty.
	DedupeID  string
	BlankLine bool

	// These are kept from one try to the next. renewals counts the ids that a cluster has spoilt.
	unconfirmedSince time.Time
	renewals         int
}

// IsEmbedded reports whether the server runs in this process, where a publish cannot be lost on the way.
func (b *Bus) IsEmbedded() bool { return b.store != nil }

// Limit returns the size of the largest envelope that can be stored on subject.
func (b *Bus) Limit(ctx context.Context, subject string) (limit int, err error) {
	err = b.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		config, err := b.stream(ctx, js, messageStream)
		limit = min(int(js.Conn().MaxPayload()), embedded.MaxRecord)
		for _, other := range []int{int(config.MaxMsgSize), int(config.MaxBytes), int(b.sizeOf(config) / drawDivisor)} {
			if other > 0 {
				limit = min(limit, other)
			}
		}
		return err
	})
	if b.audienceOf(subject).Foreign {
		limit = min(limit, rackLimit)
	}
	return limit - headerRoom, err
}

// Publish stores as many of messages as there is room for, in order, and returns how many are stored for certain.
// Try the rest again from the same slice, in which it keeps notes.
func (b *Bus) Publish(ctx context.Context, subject string, messages []Outgoing) (stored int, err error) {
	err = b.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		config, err := b.stream(ctx, js, messageStream)
		if err != nil {
			return err
		}
		n, err := b.admit(ctx, js, b.sizeOf(config), subject, messages)
		if err != nil {
			return err
		}
		stored, err = b.publisher.Publish(ctx, js, b.records(subject, messages[:n]), config.AllowAtomicPublish)
		if unconfirmed, ok := errors.AsType[*embedded.UnconfirmedError](err); ok {
			quorum, now := hasQuorum(ctx, js), time.Now()
			for _, i := range unconfirmed.Indexes {
				messages[i].noteUnconfirmed(quorum, now)
			}
		} else if embedded.IsStreamFull(err) {
			return hint.Wrap(fmt.Errorf("%w: %w", ErrFull, err), "raise that limit of the stream, whose size --stream-size sets when Gearbox makes it")
		}
		return err
	})
	return stored, err
}

func (b *Bus) records(subject string, messages []Outgoing) []*nats.Msg {
	var stamped []string
	if readers := b.audienceOf(subject).Consumers; len(readers) > 0 && !b.IsEmbedded() {
		stamped = []string{stampFor(b.scenario, readers).String()}
	}
	slab, records := make([]nats.Msg, len(messages)), make([]*nats.Msg, len(messages))
	for i, m := range messages {
		slab[i], records[i] = nats.Msg{Subject: subject, Data: m.Data, Header: nats.Header{}}, &slab[i]
		if m.DedupeID != "" {
			slab[i].Header.Set(jetstream.MsgIDHeader, m.id())
		}
		if stamped != nil {
			slab[i].Header[stampHeader] = stamped
		}
		if m.BlankLine {
			slab[i].Header.Set(blankLineHeader, "1")
		}
	}
	return records
}

// Why a message from the bus was set aside, in fluxrig's words.
const (
	reasonDecode   = "decode"
	reasonValidate = "validate"
)

// setAside stores what came off the bus and is not a message, as a Rack would.
func (b *Bus) setAside(ctx context.Context, msg jetstream.Msg, key, reason string, deliveries uint64) error {
	record := &nats.Msg{Subject: "flux.dlq." + msg.Subject(), Data: msg.Data(), Header: nats.Header{}}
	record.Header.Set("Flux-DLQ-Origin-Subject", msg.Subject())
	record.Header.Set("Flux-DLQ-Reason", reason)
	record.Header.Set("Flux-DLQ-Deliveries", strconv.FormatUint(deliveries, 10))
	record.Header.Set("Flux-DLQ-At", time.Now().UTC().Format(time.RFC3339))
	record.Header.Set(jetstream.MsgIDHeader, key)
	return b.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		if _, err := b.stream(ctx, js, poisonStream); err != nil {
			return err
		}
		_, err := b.publisher.Publish(ctx, js, []*nats.Msg{record}, false)
		if errors.Is(err, nats.ErrMaxPayload) {
			record.Header = nil // The bytes matter more than the headers that no longer fit beside them.
			_, err = b.publisher.Publish(ctx, js, []*nats.Msg{record}, false)
		}
		return err
	})
}
