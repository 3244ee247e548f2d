// Package worker is the Go SDK for gears of type worker and plugin. A whole
// gear is one function and one call:
//
//	func main() {
//		worker.Serve(func(m *worker.Message) error {
//			m.Send(bytes.ToUpper(m.Body))
//			return nil
//		})
//	}
//
// The same program runs as either type. A panic ends the process; the
// supervisor starts another, replays what this one held, and finds the message
// that was to blame. What the program prints on stdout goes to the gear's log.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Handler handles one message. It is called for one after another, in order.
// An error fails the message, and nothing that it sent goes out. A message for
// which nothing is sent is filtered, or, in a sink, confirmed.
type Handler func(m *Message) error

// Serve runs handle for every message, and ends the process when the supervisor has no more.
func Serve(handle Handler) { Connect().Serve(handle) }

// Gear is the worker's link to its supervisor.
type Gear struct {
	Name string
	// Inputs and Outputs are its ports.
	Inputs, Outputs []string
	// Settings is config.settings from the scenario.
	Settings map[string]any
	// Log writes to the gear's log, with levels and fields intact.
	Log *slog.Logger

	session *session.Session
	// port is where Send sends to.
	port string
}

// Connect is for a gear that needs its settings, metrics or log before it
// serves. The time until Serve or Source counts against start_timeout.
func Connect() *Gear {
	s, err := open()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	config := s.Config
	return &Gear{
		Name: config.Gear, Inputs: config.Inputs, Outputs: config.Outputs, Settings: config.Settings,
		Log: newLogger(config.LogLevel), session: s, port: config.DefaultPort(),
	}
}

// Fail ends the process because the gear cannot work at all, as with bad
// settings. If it has never been ready, the run ends too, with err as its reason.
func (g *Gear) Fail(err error) {
	g.session.Fail(err)
	os.Exit(1)
}

// Serve runs handle for every message, and ends the process when the supervisor has no more.
func (g *Gear) Serve(handle Handler) {
	g.session.Post(&proto.Ready{})
	g.session.Flush()
	m := &Message{gear: g}
	go func() {
		<-g.session.Working.Done()
		g.exit(nil)
	}()
	g.exit(g.session.Listen(func(batch *proto.Deliver) {
		replies := g.session.Replies(batch)
		for i := range batch.Items {
			if item := &batch.Items[i]; replies.Add(&item.Message, m.handle(item, handle)) {
				m.memory.Reset()
			}
		}
		replies.Flush()
		m.memory.Reset()
	}))
}

// Source runs read, which makes messages of its own with Emit, and ends the
// process when read has returned and all are settled. Its ctx ends when the
// gear is to stop. An error from read counts as a crash.
func (g *Gear) Source(read func(ctx context.Context) error) {
	s := g.session
	s.Post(&proto.Ready{Source: !s.Config.SourceEnded})
	go func() {
		g.exit(s.Listen(func(batch *proto.Deliver) {
			for i := range batch.Items {
				s.Answer(batch.ID+uint64(i), &batch.Items[i].Message, proto.Answer{Failure: &proto.Failure{Reason: "this gear is a source, and takes no input"}})
			}
		}))
	}()
	if !s.Config.SourceEnded {
		if err := read(s.Reading); err != nil && !errors.Is(err, s.Reading.Err()) {
			g.exit(err)
		}
		_ = s.AwaitSettled(context.Background())
		s.Post(&proto.End{})
	}
	<-s.Working.Done()
	g.exit(nil)
}

// Emission is a message that a source makes.
type Emission struct {
	// Port defaults to the gear's first output port.
	Port string
	// Body and Meta must not be changed after Emit.
	Body []byte
	Meta map[string]string
	// Settled, if set, is called once all that came of the message is written,
	// filtered or stored, or else with refused set. That is the time to
	// acknowledge it where it came from. It must not block.
	Settled func(refused bool)
}

// Emit hands over a message from within Source. It waits while downstream has no room.
func (g *Gear) Emit(ctx context.Context, e Emission) error {
	item := proto.Item{Port: cmp.Or(e.Port, g.port), Message: proto.Message{Body: e.Body, Meta: e.Meta}}
	if err := item.CheckSize(item.Size(), g.session.Config.MaxMessage); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return g.session.Emit(ctx, []proto.Item{item}, nil, e.Settled)
}

func (g *Gear) exit(err error) {
	if errors.Is(err, session.ErrOrphaned) {
		os.Exit(1)
	}
	if g.session.Flush(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
