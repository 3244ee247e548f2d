// Package bus carries guaranteed wires on NATS JetStream, embedded or outside,
// with fluxrig's subjects, streams and message bytes.
package bus

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/hint"
)

// requestTimeout bounds one request to an outside server. All of them are tried again.
const requestTimeout = 5 * time.Second

// Server says how to reach an outside server or cluster.
type Server struct {
	// URL may list several, separated by commas.
	URL string
	// CAFile, CertFile, KeyFile and CredsFile are paths. Default: none.
	CAFile, CertFile, KeyFile, CredsFile string
	// InboxPrefix is for accounts that may not subscribe to _INBOX. Default: _INBOX.
	InboxPrefix string
}

// Dial connects, with extra options on top of the server's own.
func (s Server) Dial(extra ...nats.Option) (*nats.Conn, error) {
	options := append([]nats.Option{nats.Name("gearbox")}, extra...)
	if s.CAFile != "" {
		options = append(options, nats.RootCAs(s.CAFile))
	}
	if (s.CertFile == "") != (s.KeyFile == "") {
		return nil, hint.New("a client certificate for NATS needs its key, and a key its certificate", "give both --nats-cert and --nats-key")
	} else if s.CertFile != "" {
		options = append(options, nats.ClientCert(s.CertFile, s.KeyFile))
	}
	if s.CredsFile != "" {
		options = append(options, nats.UserCredentials(s.CredsFile))
	}
	if s.InboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(s.InboxPrefix))
	}
	conn, err := nats.Connect(s.URL, options...)
	if bad, ok := errors.AsType[*url.Error](err); ok {
		err = fmt.Errorf("bad URL: %w", bad.Err) // The whole error would quote the password in it.
	}
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("cannot connect to NATS: %w", err), "check --nats and the --nats-* files")
	}
	return conn, nil
}

// Bus is one supervisor's use of a server.
type Bus struct {
	log zerolog.Logger
	// Exactly one of these is set.
	store   *embedded.Server
	outside jetstream.JetStream

	publisher embedded.Publisher
	purges    purges

	// These are for an outside server, which we share with others.
	scenario label
	presence *presence
	// claiming is a lock that can be waited for with a context. It guards claimed.
	claiming chan struct{}
	claimed  claimState
	refused  atomic.Pointer[RefusedError]
	warned   sync.Map

	mu sync.Mutex
	// streamLimit is the size of a stream that we create.
	streamLimit int64
	// streams holds what is known of each stream, until a request about it fails.
	streams map[string]jetstream.StreamConfig
	// subjects holds who must have read a subject's messages before they are removed.
	subjects        map[string]Audience
	subjectsVersion uint64
	// racks are those whose consumers are this supervisor's.
	racks []string
	usage usage
	// refusal is why the outside server last turned us away.
	refusal error
}

// DefaultStreamLimit is the size of the streams that a Mixer makes.
const DefaultStreamLimit = 1 << 30

// LeastStreamLimit still leaves room for a message of a few KiB.
const LeastStreamLimit = 64 << 10

func newBus(streamLimit int64, log zerolog.Logger) *Bus {
	return &Bus{log: log, streamLimit: streamLimit, streams: map[string]jetstream.StreamConfig{}}
}

// Embedded returns a bus on the server in the state directory. It starts nothing.
func Embedded(store *embedded.Server, streamLimit int64, log zerolog.Logger) *Bus {
	b := newBus(streamLimit, log)
	b.store = store
	return b
}

// Connect returns a bus on an outside server, which need not be up. It reconnects for ever.
func Connect(server Server, scenario string, streamLimit int64, log zerolog.Logger) (*Bus, error) {
	b := newBus(streamLimit, log)
	b.scenario, b.claiming = labelOf(scenario), make(chan struct{}, 1)
	note := func(_ *nats.Conn, err error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if err != nil && (b.refusal == nil || b.refusal.Error() != err.Error()) {
			log.Warn().Err(err).Msg("no connection to NATS; trying again")
		}
		b.refusal = err
	}
	connected := func(conn *nats.Conn) {
		note(conn, nil)
		log.Info().Str("server", conn.ConnectedUrlRedacted()).Msg("connected to NATS")
	}
	conn, err := server.Dial(
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.NoEcho(),
		nats.ReconnectWait(250*time.Millisecond), nats.PingInterval(5*time.Second),
		nats.ReconnectBufSize(-1), // What we were told had failed must not go out later, out of order.
		nats.DisconnectErrHandler(note), nats.ReconnectErrHandler(note),
		nats.ConnectHandler(connected), nats.ReconnectHandler(connected),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn().Err(err).Msg("NATS reports an error") }),
	)
	if err != nil {
		return nil, err
	}
	if b.outside, err = jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout), jetstream.WithPublishAsyncTimeout(requestTimeout)); err != nil {
		conn.Close()
		return nil, err
	}
	b.presence = newPresence(conn, b.scenario)
	return b, nil
}

// Conn returns the connection to the outside server, or nil for the embedded one.
func (b *Bus) Conn() *nats.Conn {
	if b.outside == nil {
		return nil
	}
	return b.outside.Conn()
}

// Disconnected says why there is no connection to the outside server, if there is none.
func (b *Bus) Disconnected() error {
	if b.outside == nil || b.outside.Conn().IsConnected() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refusal != nil {
		return fmt.Errorf("not connected to NATS: %w", b.refusal)
	}
	return errors.New("not connected to NATS")
}

// do calls work with the server. After a failure, nothing that we knew of its streams is trusted.
func (b *Bus) do(ctx context.Context, work func(context.Context, jetstream.JetStream) error) error {
	var err error
	if b.store != nil {
		err = b.store.Do(ctx, work)
	} else {
		err = b.doOutside(ctx, work)
	}
	if err != nil && !errors.Is(err, ErrFull) {
		b.mu.Lock()
		defer b.mu.Unlock()
		clear(b.streams)
	}
	return err
}

func (b *Bus) doOutside(ctx context.Context, work func(context.Context, jetstream.JetStream) error) error {
	err := b.Disconnected()
	if err == nil {
		err = b.claim(ctx)
	}
	if err == nil {
		err = work(ctx, b.outside)
	}
	if refused, ok := errors.AsType[*RefusedError](err); ok {
		b.refused.CompareAndSwap(nil, refused)
	}
	return nameLimit(err)
}

func (b *Bus) warnOnce(warning error) {
	_, warned := b.warned.LoadOrStore(warning.Error(), true)
	if !warned {
		hint.Log(b.log.Warn(), warning)
	}
}

// Close closes the connection to an outside server. The embedded one is its owner's to close.
func (b *Bus) Close() {
	if conn := b.Conn(); conn != nil {
		_ = conn.FlushTimeout(time.Second)
		conn.Close()
	}
}
