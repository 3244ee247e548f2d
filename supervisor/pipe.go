package supervisor

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/stdio"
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
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	p, err := planSingle(config, options)
	if err != nil {
		return nil, err
	}
	port, err := pipedPort(p.Gears[0])
	if err != nil {
		return nil, err
	}
	framing := cmp.Or(pipe.Codec, codec.Lines)
	s, err := newSupervisor(p, options, ofPipe, framing)
	if err != nil {
		return nil, err
	}
	g := s.gears[0]
	policy := policyOf(g.plan)
	policy.KeepOrder = true
	if pipe.Lockstep {
		policy.OnError = flow.Reject // A dropped message would get no answer.
		policy.Vet = func(outputs []proto.Output) *Failure { return vetOneAnswer(g.plan.Name, outputs, framing) }
	}
	g.flow.Reconfigure(policy)
	s.readStdin(g, stdio.SourceConfig{Port: port, Codec: framing, Lockstep: pipe.Lockstep, Report: pipe.Failed})
	s.connectStdout(g)
	for _, port := range g.plan.OutputsWithoutError() {
		g.flow.Connect(port, &s.outlets[0].Queue, proto.PortStdout)
	}
	return s, nil
}

// pipedPort returns the port that standard input goes to.
func pipedPort(g *plan.Gear) (string, error) {
	switch {
	case g.Traits.Stdin == engine.StdinLines:
		return proto.PortStdin, nil
	case g.Traits.OwnInput:
		return "", Problems{g.Problem("", "the gear has an input of its own, so it cannot filter stdin", "use gearbox run")}
	case len(g.Inputs) > 0:
		return g.Inputs[0], nil
	}
	return proto.PortIn, nil
}

// vetOneAnswer fails an answer that would not be exactly one reply on stdout.
func vetOneAnswer(gear string, outputs []proto.Output, framing codec.Codec) *Failure {
	if len(outputs) != 1 {
		return &Failure{Gear: gear, Kind: KindLockstep, Reason: fmt.Sprintf("it gave %d outputs, and lockstep needs one", len(outputs))}
	}
	if framing == codec.Lines && bytes.ContainsRune(bytes.TrimSuffix(outputs[0].Body, []byte("\n")), '\n') {
		return &Failure{Gear: gear, Kind: KindLockstep, Reason: "its output has several lines, and lockstep on lines needs one"}
	}
	return nil
}
