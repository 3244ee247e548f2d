package holdup

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gearbox-project/gearbox/worker/bento/internal/redact"
)

// Outages implements linked.Outages.
type Outages struct {
	// Changed, if set, is called when an output has been reached or lost.
	Changed func()

	mu                    sync.Mutex
	work, inputs, outputs outages
}

// outages has what each of some connectors has last been told.
type outages map[any]outage

type outage struct {
	name string
	err  error
}

func (o *Outages) note(in *outages, who any, name string, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err == nil:
		delete(*in, who)
	case *in == nil:
		*in = outages{who: {name, err}}
	default:
		(*in)[who] = outage{name, err}
	}
}

// OfWork implements linked.Outages.
func (o *Outages) OfWork(who any, name string, err error) { o.note(&o.work, who, name, err) }

// OfInput implements linked.Outages.
func (o *Outages) OfInput(who any, name string, err error) { o.note(&o.inputs, who, name, err) }

// OfOutput implements linked.Outages.
func (o *Outages) OfOutput(who any, name string, err error) {
	o.note(&o.outputs, who, name, err)
	if o.Changed != nil {
		o.Changed()
	}
}

// Unconnected names the outputs that cannot be reached.
func (o *Outages) Unconnected() (names []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, down := range o.outputs {
		names = append(names, "the "+down.name+" output")
	}
	slices.Sort(names)
	return names
}

// waits returns an outage that holds a message up, and one of an input. Either may be nil.
func (o *Outages) waits() (ofWork, ofInput *Refusal) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.work.first("step"), o.inputs.first("input")
}

func (all outages) first(sort string) *Refusal {
	if len(all) == 0 {
		return nil
	}
	first := slices.MinFunc(slices.Collect(maps.Values(all)), func(a, b outage) int { return strings.Compare(a.name, b.name) })
	text := first.err.Error()
	return &Refusal{Summary: "the server of its " + first.name + " " + sort + redact.Cause(text), Text: text[:min(len(text), maxRefusal)]}
}
