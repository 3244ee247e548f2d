package supervisor

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
)

// Engine is the stream engine that bento gears run on. Get it from bento.Init.
type Engine = engine.Engine

// NATS says how to reach a NATS server or cluster that has JetStream.
type NATS = bus.Server

// DefaultDrainTimeout is the default of Options.DrainTimeout.
const DefaultDrainTimeout = 25 * time.Second

// Options configures a supervisor. The zero value works for gears that are not of type bento.
type Options struct {
	// Engine is needed for bento gears.
	Engine *Engine
	// StateDir holds dead letters, checkpoints and sockets. It is created if need be, and
	// locked. Default: none, and a failed message is refused at its source.
	StateDir string
	// StateKey encrypts what is stored there. Default: no encryption.
	StateKey string
	// FromStart discards the checkpoints and the stored input that the last run left in StateDir. Default: the run resumes.
	FromStart bool
	// ReplayOnly makes the run of a finished job replay the queued dead letters, and read no file.
	ReplayOnly bool
	// Rack selects the gears that are deployed to it. Default: all gears run here.
	Rack string
	// NATS is an outside server for the guaranteed lane. Default: one that is embedded, in StateDir.
	NATS NATS
	// StreamSize is how many bytes a stream that the supervisor creates may hold. Default: 1 GiB.
	StreamSize int64
	// Log gets the supervisor's log and its workers'. Its level holds for gears that set no log_level. Default: discarded.
	Log zerolog.Logger
	// Stdin and Stdout serve gears with a stdin input or a stdout output. Default: the process's own.
	Stdin  io.Reader
	Stdout io.Writer
	// MaxMessage is the largest message in bytes. Default: 8 MiB.
	MaxMessage int
	// Memory bounds the resident bytes of all gears together, with shared pages counted once, by replacing
	// the largest. It is refused on macOS. Default: no limit.
	Memory int64
	// NoMetrics turns the collection of metrics off, in the workers too.
	NoMetrics bool
	// DrainTimeout is how long a drain may take before what is left is given up. Default: 25 s.
	DrainTimeout time.Duration
}

func (o Options) withDefaults() (Options, error) {
	if o.MaxMessage < 0 || o.MaxMessage > proto.LargestMaxMessage {
		return o, fmt.Errorf("the message limit must be between 1 byte and %d MiB", proto.LargestMaxMessage>>20)
	}
	if err := checkOverallMemoryLimit(o.Memory); err != nil {
		return o, err
	}
	o.MaxMessage = cmp.Or(o.MaxMessage, proto.DefaultMaxMessage)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, DefaultDrainTimeout)
	o.StreamSize = cmp.Or(o.StreamSize, bus.DefaultStreamLimit)
	if o.StreamSize < bus.LeastStreamLimit {
		return o, hint.New(fmt.Sprintf("a stream must hold at least %d KiB", bus.LeastStreamLimit>>10), "raise --stream-size")
	}
	o.Stdin = cmp.Or[io.Reader](o.Stdin, os.Stdin)
	o.Stdout = cmp.Or[io.Writer](o.Stdout, os.Stdout)
	return o, nil
}
