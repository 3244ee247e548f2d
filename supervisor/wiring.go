package supervisor

import (
	"errors"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/lane"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

var errNoBus = errors.New("a guaranteed wire needs Options.StateDir or Options.NATS")

// openLane readies the bus. An embedded server still waits for its first use.
func (s *Supervisor) openLane(w plan.Wiring) error {
	options := &s.options
	config := lane.Config{Scenario: s.name, ReadsStdin: func() bool { return s.stdin.IsOpen() }}
	switch {
	case options.NATS.URL != "":
		outside, err := bus.Connect(options.NATS, s.name, options.StreamSize, options.Log)
		if err != nil {
			return err
		}
		s.lane = lane.New(s.host, outside, config)
		if err := outside.AnswerStatus(func() any { return s.Inspect(s.host.Life()) }); err != nil {
			return err
		}
	case s.stores != nil:
		s.lane = lane.New(s.host, s.embeddedBus(), config)
	default:
		return nil
	}
	return s.lane.Claim(w)
}

func (s *Supervisor) embeddedBus() *bus.Bus {
	return bus.Embedded(s.stores.server, s.options.StreamSize, s.options.Log)
}

// warnOfStranded tells of messages in the state directory that this run's wires will not bring.
func (s *Supervisor) warnOfStranded() {
	if s.stores == nil {
		return
	}
	inState, cure := s.lane.Bus(), "put the wires back to read them, unless you have renamed their reader: it gets them too, and they would come twice"
	if !inState.IsEmbedded() {
		inState, cure = s.embeddedBus(), "run without --nats to read them"
	}
	if stranded := inState.Stranded(s.host.Life()); stranded != "" {
		hint.Log(s.options.Log.Warn(), hint.New("messages in the state directory wait on wires that this run does not read: "+stranded, cure))
	}
}

// rewire makes the routes those of w. A gear that is leaving keeps its own, to empty itself by.
func (s *Supervisor) rewire(w plan.Wiring) {
	byName := make(map[string]lane.Gear, len(s.gears))
	for _, g := range s.gears {
		byName[g.plan.Name] = lane.Gear{Gear: g.flow, SendsData: g.plan.Supervise.Body == scenario.BodyData, Log: g.log}
		if !g.flow.Leaving() {
			g.flow.Disconnect()
			s.connectStdout(g)
		}
	}
	if s.lane != nil {
		s.lane.Rewire(w, byName)
	}
	for _, wire := range w.Hot {
		from, to := byName[wire.From.Gear], byName[wire.To.Gear]
		queue := to.Queue()
		if s.lane != nil {
			queue = s.lane.QueueFor(wire, to.Gear)
		}
		from.Connect(wire.From.Port, queue, wire.To.Port)
	}
	s.host.Net.Rewired()
}

func (s *Supervisor) connectStdout(g *gear) {
	if g.plan.Traits.Stdout {
		stdout := &s.outlets[0].Queue
		g.flow.Connect(proto.PortStdout, stdout, proto.PortStdout)
		g.flow.Connect(proto.PortStdoutRaw, stdout, proto.PortStdoutRaw)
	}
}
