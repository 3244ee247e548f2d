package flow_test

import (
	"time"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	timeout = 3 * time.Second
	// portSide is a second output port, which is often left unwired.
	portSide = "side"
)

// A script is all that decides how a world goes.
type script struct {
	// Seed decides the small things, such as whose turn it is.
	Seed uint64
	// Round is how long a round of turns takes.
	Round                             time.Duration
	StoresLetters, CallerSeesFailures bool
	// WriteTime is how long the outlets and the dead-letter store take for a batch.
	WriteTime time.Duration
	Gears     []gearScript
	Events    []event
}

type gearScript struct {
	Program program
	Wires   []wire
	Inlet   inletScript
}

// A program is what a gear's workers do, and how they are supervised.
type program struct {
	OnError                         flow.OnError
	KeepOrder                       bool
	Replicas, Attempts, MaxInFlight int
	FramesPerWindow, Concurrency    int
	RetryFor, StartTime, WorkTime   time.Duration

	Manner manner
	Answer answerKind
	// SparesRest: what it holds behind a refused message, it answers as untried.
	SparesRest bool
	// These two are for the manners that hold messages.
	Hold      time.Duration
	BatchSize int
	// HoldCount is what it says of that, if anything.
	HoldCount int
	// With Flushes, Hold may be 0. With a Memory, it says that it holds windows.
	Flushes             bool
	Memory, BufferBytes int
	// One message in FailsOneIn fails, and so on. 0 is none.
	FailsOneIn, PoisonOneIn    int
	PoisonHangs, PoisonAtFlush bool

	Source sourceScript
}

type manner string

const (
	inOrder    manner = "in order"
	outOfOrder manner = "out of order"
	// batching answers the deliveries of a batch once its emit is settled.
	batching manner = "batching"
	// windowing answers at once, and emits later.
	windowing manner = "windowing"
)

type answerKind string

const (
	maps1to1 answerKind = "map"
	passes   answerKind = "unchanged"
	splits   answerKind = "split"
	filters  answerKind = "filter"
	grows    answerKind = "grow"
)

// A sourceScript with no Records is no source.
type sourceScript struct {
	Records, Size                          int
	ToSelf, Awaited, Repeats, AwaitsSettle bool
	Eager, Joins                           bool
}

// An inletScript with no Messages is no inlet.
type inletScript struct {
	Messages, Size     int
	Returnable, Caller bool
}

// A wire leads from a port to the gear that is Ahead places further on, or else to an outlet. So no net has a cycle.
type wire struct {
	Port  string
	Ahead int
}

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawSize(t *rapid.T) int { return oneOf(t, "size", 10, 10, 300<<10, maxMessage) }

func drawProgram(t *rapid.T) program {
	p := program{
		OnError:         oneOf(t, "on_error", "", flow.Retry, flow.Reject, flow.Pass, flow.Drop, flow.DeadLetter),
		KeepOrder:       oneOf(t, "keep order", true, false, true),
		Replicas:        oneOf(t, "replicas", 1, 2, 1, 3),
		Attempts:        oneOf(t, "attempts", 3, 1, 2),
		MaxInFlight:     oneOf(t, "max_in_flight", 0, 2, 0, 1, 7),
		FramesPerWindow: oneOf(t, "frames", 4, 2),
		Concurrency:     oneOf(t, "concurrency", 0, 32, 4),
		RetryFor:        oneOf(t, "retry_for", 200*time.Millisecond, 2*timeout, 0),
		StartTime:       oneOf(t, "start time", 0, 0, 0, 60*time.Millisecond, timeout+time.Second),
		WorkTime:        oneOf(t, "work time", 0, 0, 0, 30*time.Millisecond),
		Manner:          oneOf(t, "manner", inOrder, batching, outOfOrder, batching, outOfOrder, windowing),
		Answer:          oneOf(t, "answer", maps1to1, grows, splits, grows, filters, passes),
		FailsOneIn:      oneOf(t, "fails", 0, 10, 0, 40, 1),
		PoisonOneIn:     oneOf(t, "poison", 0, 0, 30, 0, 4),
	}
	if p.PoisonOneIn > 0 {
		p.PoisonHangs = p.PoisonOneIn > 10 && oneOf(t, "hangs", false, false, true)
		p.PoisonAtFlush = p.Manner == batching && rapid.Bool().Draw(t, "at flush")
	}
	if p.Manner == batching || p.Manner == windowing {
		p.Hold = oneOf(t, "hold", 100*time.Millisecond, 100*time.Millisecond, timeout+time.Second)
		p.BatchSize = oneOf(t, "batch", 5, 1, 1000)
		p.HoldCount = oneOf(t, "hold_count", 0, p.BatchSize)
	}
	if p.Manner == batching && oneOf(t, "flushes", true, false, true) {
		p.Flushes, p.Hold = true, oneOf(t, "period", 0, 0, p.Hold)
		p.Memory = oneOf(t, "memory", 0, 0, 8<<20, mostWindowMemory)
	}
	p.SparesRest = p.Manner == inOrder && oneOf(t, "spares the rest", true, false, true)
	p.BufferBytes = oneOf(t, "buffer", 0, 0, 1000, 0, 6<<20)
	if oneOf(t, "source", false, true, false) {
		p.Replicas = 1
		p.Source = sourceScript{Records: oneOf(t, "records", 5, 120, 40), Size: drawSize(t)}
		p.Source.ToSelf = rapid.Bool().Draw(t, "to self")
		p.Source.Awaited = !p.Source.ToSelf && oneOf(t, "awaited", false, false, true)
		p.Source.Repeats = oneOf(t, "repeats", false, false, false, true)
		p.Source.AwaitsSettle = rapid.Bool().Draw(t, "awaits settle")
		p.Source.Eager = !p.Source.Awaited && !p.Source.AwaitsSettle && rapid.Bool().Draw(t, "eager")
		p.Source.Joins = rapid.Bool().Draw(t, "joins")
	}
	return p
}

func drawWires(t *rapid.T) (wires []wire) {
	for range oneOf(t, "wires from out", 1, 1, 2, 1, 0) {
		wires = append(wires, wire{Port: proto.PortOut, Ahead: oneOf(t, "ahead", 1, 1, 2, 9, 3)})
	}
	for _, port := range []string{portSide, proto.PortError} {
		if oneOf(t, port, false, false, true) {
			wires = append(wires, wire{Port: port, Ahead: oneOf(t, "ahead", 1, 9, 2)})
		}
	}
	return wires
}

func drawGear(t *rapid.T) gearScript {
	g := gearScript{Program: drawProgram(t), Wires: drawWires(t)}
	if messages := oneOf(t, "inlet", 0, 120, 40, 0, 5); messages > 0 {
		g.Inlet = inletScript{Messages: messages, Size: drawSize(t), Returnable: rapid.Bool().Draw(t, "returnable")}
		g.Inlet.Caller = g.Inlet.Returnable && rapid.Bool().Draw(t, "caller")
	}
	return g
}

func drawEvent(t *rapid.T) event {
	e := event{
		Kind:   rapid.SampledFrom(rapid.SampledFrom(eventKinds).Draw(t, "family")).Draw(t, "kind"),
		After:  rapid.IntRange(0, 40).Draw(t, "after"),
		Target: rapid.IntRange(0, 5).Draw(t, "target"),
		Lasts:  oneOf(t, "lasts", 100*time.Millisecond, 3*timeout, time.Second),
	}
	if e.Kind == reload || e.Kind == rewire || e.Kind == divert || e.Kind == addGear {
		e.Gear = drawGear(t)
	}
	return e
}

var scripts = rapid.Custom(func(t *rapid.T) script {
	s := script{
		Seed:          rapid.Uint64().Draw(t, "seed"),
		Round:         oneOf(t, "round", time.Millisecond, 10*time.Millisecond),
		StoresLetters: oneOf(t, "stores letters", true, true, true, false),
		WriteTime:     oneOf(t, "write time", 0, 20*time.Millisecond),
		Gears:         rapid.SliceOfN(rapid.Custom(drawGear), 1, 4).Draw(t, "gears"),
	}
	for range 3 { // One slice alone is mostly short.
		s.Events = append(s.Events, rapid.SliceOfN(rapid.Custom(drawEvent), 0, 12).Draw(t, "events")...)
	}
	s.CallerSeesFailures = !s.StoresLetters && rapid.Bool().Draw(t, "caller sees failures")
	if oneOf(t, "chain of batches", false, false, true, false) {
		s.makeChain(t)
	}
	if first := &s.Gears[0]; first.Program.Source.Records == 0 && first.Inlet.Messages == 0 {
		first.Inlet = inletScript{Messages: 80, Size: 10}
	}
	return s
})

// makeChain lines up sound gears, most of which batch with no period, behind one inlet. Other draws seldom come to that.
func (s *script) makeChain(t *rapid.T) {
	s.Events = s.Events[:min(len(s.Events), oneOf(t, "events kept", 0, 2))]
	s.Gears = append(s.Gears, drawGear(t))
	for i := range s.Gears {
		g, p := &s.Gears[i], &s.Gears[i].Program
		g.Wires, g.Inlet = []wire{{Port: proto.PortOut, Ahead: 1}}, inletScript{}
		p.Source, p.FailsOneIn, p.PoisonOneIn = sourceScript{}, 0, 0
		if p.Manner != outOfOrder {
			p.Manner, p.Flushes, p.Hold, p.BatchSize = batching, true, 0, oneOf(t, "batch", 3, 7, 2)
			p.HoldCount = oneOf(t, "hold_count", 0, p.BatchSize)
		}
	}
}

func (p *program) policy() flow.Policy {
	return flow.Policy{
		OnError: p.OnError, PassTo: proto.PortOut, KeepOrder: p.KeepOrder, RepeatsSource: p.Source.Repeats,
		Replicas: p.Replicas, Attempts: p.Attempts, Timeout: timeout, RetryFor: p.RetryFor, BufferBytes: p.BufferBytes,
	}
}

func (p *program) holds() bool { return p.Hold > 0 || p.Flushes }
