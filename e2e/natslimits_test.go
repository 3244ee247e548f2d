package e2e

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/rack"
)

// limitAccount sets the limits of a running broker's one account. Those that change leaves alone are unlimited.
func (b *broker) limitAccount(change func(*server.JetStreamAccountLimits)) {
	b.t.Helper()
	limits := server.JetStreamAccountLimits{MaxMemory: -1, MaxStore: -1, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1}
	change(&limits)
	must(b.t, b.server.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}))
}

func TestWiresKeepWithinAServersLimits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		server  server.JSLimitOpts
		store   int64
		account server.JetStreamAccountLimits
		warning string
	}{
		"batches of 100":        {server: server.JSLimitOpts{MaxBatchSize: 100, MaxRequestBatch: 100}},
		"batches of 20":         {server: server.JSLimitOpts{MaxBatchSize: 20, MaxRequestBatch: 3}},
		"duplicate_window":      {server: server.JSLimitOpts{Duplicates: time.Second}},
		"max_ack_pending":       {server: server.JSLimitOpts{MaxAckPending: 5}},
		"max_file_store":        {store: 1 << 20, warning: "max_file_store"},
		"max_file":              {account: server.JetStreamAccountLimits{MaxStore: 1 << 20, MaxBytesRequired: true}, warning: "max_file"},
		"disk_max_stream_bytes": {account: server.JetStreamAccountLimits{MaxStore: -1, StoreMaxStreamBytes: 1e6}, warning: "disk_max_stream_bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			r, b := newRig(t), newBroker(t)
			b.options.JetStreamLimits, b.options.JetStreamMaxStore = c.server, c.store
			b.start()
			if c.account.MaxStore != 0 {
				b.limitAccount(func(limits *server.JetStreamAccountLimits) { *limits = c.account })
			}
			run := r.scenario(sourceToPrint, "--nats", b.url).feed(numbers(1, 5000)).run(0).wantStdout(numbers(1, 5000))
			if c.warning != "" {
				run.wantStderr(c.warning, "--stream-size")
			}
		})
	}
}

func TestLimitThatCannotBeKeptIsNamed(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*server.JetStreamAccountLimits){
		"max_streams":   func(limits *server.JetStreamAccountLimits) { limits.MaxStreams = 1 },
		"max_consumers": func(limits *server.JetStreamAccountLimits) { limits.MaxConsumers = 1 },
		"--stream-size": func(limits *server.JetStreamAccountLimits) { limits.MaxStore = 10 << 10 },
	} {
		t.Run(name, func(t *testing.T) {
			r, b := newRig(t), newBroker(t).start()
			_, err := b.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other"})
			must(t, err)
			if name == "max_consumers" {
				must(t, rack.MakeStreams(t.Context(), b.js))
				_, err := rack.Listen(t.Context(), b.js, fromFeed)
				must(t, err)
			}
			b.limitAccount(limit)
			run := r.scenario(sourceToPrint, "--nats", b.url).feed("x\n").start()
			r.awaitUnhealthy("print", name)
			b.limitAccount(func(*server.JetStreamAccountLimits) {})
			run.wait(0).wantStdout("x\n")
		})
	}
}
