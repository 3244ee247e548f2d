package source

import (
	"context"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/inside"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/files"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/repeat"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/tail"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Env is what sources need of the worker. Each function may be nil, unless the layout has a use for Serve or Dynamic.
type Env struct {
	Session *session.Session
	Builder *benthos.Builder
	Log     zerolog.Logger
	Inside  *inside.Watch
	// Poison returns the worker's one, which the leaves of dynamic inputs share with the others. It is first called before the worker is ready.
	Poison func() *repeat.Poison
	// Member is nil for the gear's own input.
	Member *feed.Member

	// Direct returns the port to which a route's messages go as they are, or "" if they have to come back.
	Direct func(route string) (port string)
	// Awaited reports whether a caller waits for a response to the batch that begins with a message.
	Awaited func(*service.Message) bool
	// Serve takes such a batch, on its leaf's goroutine, and may block. The batch has been counted in
	// Session.Count, and has the trace's metadata. The leaf does not end before ack is called.
	Serve func(route string, batch service.MessageBatch, ack func(error))
	// Counted is told what the engine does not count: the messages that a leaf of ours
	// has read, and those of any leaf that went straight to a port.
	Counted func(at tree.Component, received, sentDirect int)
	// BeforeStop is called when Session.Reading ends. The engine's inputs are read until it returns.
	BeforeStop func()
	// Ended is told the path of each input of the engine's that has closed.
	Ended func(path string)
	// Down is told when a leaf of ours cannot read, and when it can again.
	Down func(path string, isDown bool)
	// Read is called in the place of posting proto.End, and told whether all leaves have ended by themselves.
	Read func(finished bool)
	// Dynamic returns the leaf for a dynamic input.
	Dynamic func(at tree.Component) Leaf
}

// A Leaf is one input that the worker reads.
type Leaf interface {
	// Run reads, and returns as soon as it will emit no more. It reports whether the input ended by itself.
	Run() (finished bool)
	// Stop makes Run return, once what has been read is handed over or ctx ends. It may come before Run, or after.
	Stop(ctx context.Context)
	// Wait, after Run, returns once every acknowledgement has been given. It waits for no settle that nobody is to hear of.
	Wait()
}

// Register puts our file and stdin inputs in the place of the engine's, for the inputs that the engine
// runs. With no session they read nothing. rawStdin says that os.Stdin is the supervisor's.
func Register(env *service.Environment, s *session.Session, log zerolog.Logger, rawStdin bool) error {
	return errors.Join(files.Register(env, files.Host{Session: s, Log: log, HasStdin: rawStdin}), tail.Register(env, s == nil))
}

func (e Env) reading() context.Context      { return e.Member.Reading(e.Session) }
func (e Env) kept() map[string][]byte       { return e.Member.Kept(e.Session) }
func (e Env) keep(change map[string][]byte) { e.Member.Keep(e.Session, change) }

// portOf returns the port that a route's messages are emitted to.
func (e Env) portOf(route string) string {
	if e.Direct != nil {
		if port := e.Direct(route); port != "" {
			return port
		}
	}
	return proto.PortSelf
}

func (e Env) newFeed(at tree.Component, route, port string) *feed.Feed {
	return &feed.Feed{Session: e.Session, Member: e.Member, Route: route, Port: port, Bound: session.Eager, Counted: func(received, sentDirect int) {
		if e.Counted != nil {
			e.Counted(at, received, sentDirect)
		}
	}}
}

func (e Env) logAt(path string) zerolog.Logger { return e.Log.With().Str("path", path).Logger() }
