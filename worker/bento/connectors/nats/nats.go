// Package nats has the inputs and outputs nats and nats_jetstream, and the cache nats_kv.
package nats

import (
	"context"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// patience is how long the server may take over a handshake, a request or an acknowledgement.
	patience = 5 * time.Second
)

// Register adds the NATS components to the engine.
func Register() {
	extracting, injecting := []string{"extract_tracing_map", "new_root_span_with_link"}, []string{"inject_tracing_map"}
	connector.RegisterInput("nats", coreInputSpec(), connector.Traits{AtMostOnce: true, Answers: true, Lacks: extracting}, newCoreReader)
	connector.RegisterInput("nats_jetstream", streamInputSpec(), connector.Traits{Lacks: extracting}, newStreamReader)
	connector.RegisterOutput("nats", outputSpec("Publishes to a NATS subject.", 64),
		connector.Traits{Coalesces: true, Lacks: injecting}, newCoreWriter)
	connector.RegisterOutput("nats_jetstream", outputSpec("Stores messages in a JetStream stream.", 1024),
		connector.Traits{Coalesces: true, Lacks: injecting}, newStreamWriter)
	connector.RegisterCache("nats_kv", bucketSpec(), connector.Traits{}, newBucket)
}

// gear is what an input needs of its connector.Host.
type gear interface {
	Reading() context.Context
	PassOver(error)
	Kept() map[string][]byte
	Keep(key string, value []byte)
	Hide(error) error
	Logger() *service.Logger
}

// A signal wakes the one goroutine that waits for it. Those that nobody has seen yet count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
