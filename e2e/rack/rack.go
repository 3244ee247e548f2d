// Package rack plays a fluxrig Mixer and Rack on the bus, for tests. It is written from the
// description of fluxrig's formats and imports nothing of Gearbox, so no mistake can be common to both.
package rack

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/nats-io/nats.go/jetstream"
)

// The streams that a Mixer makes.
const (
	Messages    = "flux-msg"
	DeadLetters = "flux-dlq"
)

// MakeStreams creates or rewrites both streams, as a Mixer does when it starts.
func MakeStreams(ctx context.Context, js jetstream.JetStream) error {
	for _, config := range []jetstream.StreamConfig{
		{Name: Messages, Subjects: []string{"flux.msg.>", "flux.ctrl.>", "flux.agent.>", "flux.rack.>"}, MaxAge: 24 * time.Hour},
		{Name: DeadLetters, Subjects: []string{"flux.dlq.>"}, MaxAge: 720 * time.Hour},
	} {
		config.Storage, config.Retention, config.MaxBytes = jetstream.FileStorage, jetstream.LimitsPolicy, 1<<30
		if _, err := js.CreateOrUpdateStream(ctx, config); err != nil {
			return err
		}
	}
	return nil
}

// Message is the CBOR map, with no types of ours to cover up a wrong one.
type Message map[string]any

// NewMessage returns a message with all ten keys and the given raw body.
func NewMessage(raw string) Message {
	return Message{
		"id": NewID(), "ref_id": make([]byte, 16), "src_id": NewID(), "trace": "", "meta": map[string]string{},
		"data": map[string]any{}, "flags": 0, "raw": []byte(raw), "path": nil, "ts": time.Now().UnixNano(),
	}
}

// NewID returns the bytes of a version 7 UUID.
func NewID() []byte {
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	id[6], id[8] = id[6]&0x0f|0x70, id[8]&0x3f|0x80
	return id
}

// NewHop returns one step of a path.
func NewHop() map[string]any {
	return map[string]any{"g": NewID(), "p": NewID(), "t": time.Now().UnixNano()}
}

// Publish sends one message and waits until it is stored.
func Publish(ctx context.Context, js jetstream.JetStream, subject string, m Message) error {
	data, err := cbor.Marshal(m)
	if err == nil {
		_, err = js.Publish(ctx, subject, data, jetstream.WithMsgID(rand.Text()))
	}
	return err
}

// Listen reads a subject as a Rack does: through an ephemeral consumer, from what is new.
func Listen(ctx context.Context, js jetstream.JetStream, subject string) (jetstream.Consumer, error) {
	return js.CreateConsumer(ctx, Messages, jetstream.ConsumerConfig{
		FilterSubject: subject, DeliverPolicy: jetstream.DeliverNewPolicy, AckPolicy: jetstream.AckExplicitPolicy, InactiveThreshold: time.Hour,
	})
}

// Decode reads a message's bytes. Like a Rack, it refuses text that is not UTF-8.
func Decode(data []byte) (m Message, err error) {
	err = cbor.Unmarshal(data, &m)
	return m, err
}
