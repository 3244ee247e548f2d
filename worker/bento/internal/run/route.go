package run

import (
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
)

// A Route is a chain by which messages come into the gear.
type Route struct {
	*Chain
	// Received, if set, counts its deliveries.
	Received sink.Counter
	// OmitsBlank is set for lines of which the empty ones are to be left out.
	OmitsBlank bool

	// port or file is set where that is all of the sink, and so may be given outputs in place of messages. Turns of the loop keep the rest.
	port     *sink.Port
	file     *sink.File
	tally    tally
	received int64
}

func (r *Route) survey() {
	r.tally = make(tally, len(r.Steps)+1)
	switch leaf := sink.Leaf(r.Next).(type) {
	case *sink.Port:
		if leaf.Plain() {
			r.port = leaf
		}
	case *sink.File:
		if leaf.Plain() {
			r.file = leaf
		}
	}
}

// isPlain reports whether its results may be handed on as outputs, and portName is then their port.
func (r *Route) isPlain() bool { return r.port != nil || r.file != nil }

func (r *Route) portName() string {
	if r.port == nil {
		return ""
	}
	return r.port.Name()
}

// Direct returns the port to which the route takes messages as they are, if it does no more than that.
func (r *Route) Direct() *sink.Port {
	if len(r.Steps) > 0 {
		return nil
	}
	return r.port
}

func (r *Route) report() {
	r.tally.report(r.Chain)
	if r.Received != nil && r.received > 0 {
		r.Received.Incr(r.received)
	}
	r.received = 0
}
