package supervisor

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// PipeOptions configures a Pipe.
type PipeOptions struct {
	// Codec frames the input and the output. Default: lines.
	Codec codec.Codec
	// Lockstep reads one message at a time and gives it exactly one answer:
	// an output or a call to Failed.
	Lockstep bool
	// Failed is told of each message that fails, by its number counted from 1.
	Failed func(number uint64, err error)
}

// Pipe returns a supervisor that runs one gear as a filter from Options.Stdin
// to Options.Stdout, in order. Messages go to the gear's first input port, and
// every output port but "error" is printed.
func Pipe(config GearConfig, options Options, pipe PipeOptions) (*Supervisor, error) {
	s, err := newSingle(config, options)
	if err != nil {
		return nil, err
	}
	g, framing := s.gears[0], cmp.Or(pipe.Codec, codec.Lines)
	s.piped, g.plan.Supervise.Order = true, scenario.OrderKeep
	port := proto.PortIn
	if traits := g.plan.Traits; traits.Stdin == engine.StdinLines {
		port = proto.PortStdin
	} else if traits.OwnInput {
		_ = s.Close()
		return nil, Problems{g.plan.Problem("", "the gear has an input of its own, so it cannot filter stdin", "use gearbox run")}
	} else if len(g.plan.Inputs) > 0 {
		port = g.plan.Inputs[0]
	}
	s.stdin = &stdin{inlet: s.newInlet(g), port: port, codec: framing, lockstep: pipe.Lockstep, report: pipe.Failed}
	s.stdout = s.newStdout(framing)
	s.connectStdout(g)
	for _, port := range g.plan.OutputsWithoutError() {
		g.connect(port, route{inbox: &s.stdout.inbox, port: proto.PortStdout})
	}
	if pipe.Lockstep {
		g.plan.Supervise.OnError = scenario.Reject // A dropped message would get no answer.
		g.vet = func(t *task) *Failure { return vetOneAnswer(g, t, framing) }
	}
	return s, nil
}

// vetOneAnswer fails an answer that would not be exactly one reply on stdout.
func vetOneAnswer(g *gear, t *task, framing codec.Codec) *Failure {
	outputs := t.answer.Outputs
	if len(outputs) != 1 {
		return &Failure{Gear: g.name, Kind: KindLockstep, Reason: fmt.Sprintf("it gave %d outputs, and lockstep needs one", len(outputs))}
	}
	if framing == codec.Lines && bytes.ContainsRune(bytes.TrimSuffix(outputs[0].Body, []byte("\n")), '\n') {
		return &Failure{Gear: g.name, Kind: KindLockstep, Reason: "its output has several lines, and lockstep on lines needs one"}
	}
	return nil
}
