// Package embedded runs a NATS server with JetStream inside the process. It
// opens no port, and syncs every write before it acknowledges it.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

const (
	// MaxRecord is the most that JetStream's file store takes as one message,
	// subject and headers included. The connection carries more.
	MaxRecord = 32<<20 - 1<<10

	folder     = "store"
	maxPayload = 64 << 20
	// patience is how long a slow disk may take over one request.
	patience      = time.Minute
	reconnectWait = 20 * time.Millisecond
)

// ErrClosed is returned by every use of a Server after Close.
var ErrClosed = errors.New("the embedded store is closed")

// Options configure a Server. The zero value works.
type Options struct {
	// Key encrypts what is stored. Default: no encryption.
	Key string
	// Log receives the server's messages. Default: none are kept.
	Log zerolog.Logger
}

// Server is an embedded server that starts on first use. It is safe for
// concurrent use; only one may use a directory at a time.
type Server struct {
	dir     string
	options Options
	// running is read without mu by the connection when it reconnects.
	running atomic.Pointer[instance]

	mu     sync.Mutex
	js     jetstream.JetStream
	closed bool
}

// instance is one life of the NATS server, between a start and a stop.
type instance struct {
	*server.Server
	// healthy ends, with the cause, once the instance can no longer store.
	healthy context.Context
	fail    context.CancelCauseFunc
}

// New returns a Server that stores in a folder of the state directory dir.
// It touches nothing yet.
func New(dir string, o Options) *Server {
	return &Server{dir: filepath.Join(dir, folder), options: o}
}

// JetStream starts the server if need be, and restarts one that a write error
// has disabled. The handle, with its streams and consumers, stays good across
// restarts.
func (s *Server) JetStream(ctx context.Context) (jetstream.JetStream, error) {
	js, _, err := s.use(ctx)
	return js, err
}

// Do calls work with the server running. JetStream leaves a failed write
// unanswered, so Do ends work's context at once instead, and names the cause.
func (s *Server) Do(ctx context.Context, work func(context.Context, jetstream.JetStream) error) error {
	js, in, err := s.use(ctx)
	if err != nil {
		return err
	}
	workCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.healthy, cancel)()
	err = work(workCtx, js)
	if err == nil || ctx.Err() != nil {
		return err
	}
	if cause := context.Cause(in.healthy); cause != nil {
		return s.explain(cause)
	}
	// Explaining writes to the disk, so spare it the refusals that need none.
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.Code != http.StatusNotFound {
		return s.explain(err)
	}
	return err
}

// Exists reports whether a stream was ever created here. It starts nothing.
// A folder that cannot be read counts as existing, so that its use fails aloud.
func (s *Server) Exists() bool {
	streams, err := os.ReadDir(s.streamsDir())
	return len(streams) > 0 || err != nil && !os.IsNotExist(err)
}

// Dir returns the folder that the server stores in.
func (s *Server) Dir() string { return s.dir }

// HasStream reports whether the disk has files of a stream. It starts nothing.
func (s *Server) HasStream(name string) bool {
	return slices.ContainsFunc(s.streamDirs(name), func(dir string) bool {
		_, err := os.Stat(dir)
		return !os.IsNotExist(err)
	})
}

// RemoveStream deletes a stream, if there is one, and returns once its files are gone.
func (s *Server) RemoveStream(ctx context.Context, name string) error {
	err := s.Do(ctx, func(ctx context.Context, js jetstream.JetStream) error { return js.DeleteStream(ctx, name) })
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	for _, dir := range s.streamDirs(name) {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	return nil
}

// streamDirs returns a stream's directory, and the name under which JetStream removes that in the background.
func (s *Server) streamDirs(name string) []string {
	return []string{filepath.Join(s.streamsDir(), name), filepath.Join(s.streamsDir(), "."+name)}
}

// Close stops the server for good. All that was acknowledged is on disk.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.stop(ErrClosed)
	if s.js != nil {
		s.js.Conn().Close()
	}
}

func (s *Server) use(ctx context.Context) (jetstream.JetStream, *instance, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	if in := s.running.Load(); in == nil || in.healthy.Err() != nil || !in.JetStreamEnabled() {
		s.stop(errors.New("jetstream disabled itself"))
		if err := s.start(); err != nil {
			s.stop(err)
			return nil, nil, s.explain(err)
		}
	}
	in := s.running.Load()
	if err := s.connect(ctx, in); err != nil {
		return nil, nil, fmt.Errorf("connecting to the store in %s: %w", s.dir, err)
	}
	return s.js, in, nil
}

func (s *Server) start() error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	natsServer, err := server.NewServer(&server.Options{
		ServerName:    "gearbox",
		DontListen:    true,
		NoSigs:        true,
		MaxPayload:    maxPayload,
		MaxPending:    4 * maxPayload,
		WriteDeadline: patience,

		JetStream:              true,
		DisableJetStreamBanner: true,
		StoreDir:               s.dir,
		SyncAlways:             true,
		JetStreamKey:           s.options.Key,
		// Left unset, the limit would be a share of what was free at the start.
		JetStreamMaxStore:  math.MaxInt64 / 4,
		JetStreamMaxMemory: math.MaxInt64 / 4,
		JetStreamLimits:    server.JSLimitOpts{MaxBatchTimeout: patience},
	})
	if err != nil {
		return err
	}
	in := &instance{Server: natsServer}
	in.healthy, in.fail = context.WithCancelCause(context.Background())
	in.SetLogger(logger{log: s.options.Log, fail: in.fail}, false, false)
	in.Start()
	if err = context.Cause(in.healthy); err == nil {
		err = s.checkRecovered(in)
	}
	if err != nil {
		in.shutDown(err)
		return err
	}
	s.running.Store(in)
	return nil
}

func (s *Server) stop(cause error) {
	if in := s.running.Swap(nil); in != nil {
		in.shutDown(cause)
	}
}

func (in *instance) shutDown(cause error) {
	in.fail(cause)
	in.Shutdown()
	in.WaitForShutdown()
}

// connect returns once the one connection has reached this instance.
func (s *Server) connect(ctx context.Context, in *instance) error {
	if s.js == nil {
		conn, err := nats.Connect("", nats.InProcessServer(dialer{&s.running}), nats.Timeout(patience),
			nats.MaxReconnects(-1), nats.ReconnectWait(reconnectWait), nats.ReconnectJitter(0, 0),
			// A write that was reported as failed must not reach the next instance.
			nats.ReconnectBufSize(-1),
			nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
				s.options.Log.Warn().Err(err).Msg("embedded store connection")
			}))
		if err != nil {
			return err
		}
		if s.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(patience), jetstream.WithPublishAsyncTimeout(patience)); err != nil {
			conn.Close()
			return err
		}
	}
	for deadline := time.Now().Add(patience); s.js.Conn().ConnectedServerId() != in.ID(); {
		if s.js.Conn().IsClosed() {
			s.js = nil
			return s.connect(ctx, in)
		}
		if time.Now().After(deadline) {
			return nats.ErrTimeout
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reconnectWait / 4):
		}
	}
	return nil
}

// dialer leads the connection to whichever instance is running.
type dialer struct{ running *atomic.Pointer[instance] }

func (d dialer) InProcessConn() (net.Conn, error) {
	if in := d.running.Load(); in != nil {
		return in.InProcessConn()
	}
	return nil, nats.ErrNoServers
}
