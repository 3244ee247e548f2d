package holdup

import (
	"sync"

	"github.com/gearbox-project/gearbox/worker/bento/internal/redact"
)

// maxRefusal keeps a reply that quotes a large payload from making large frames.
const maxRefusal = 64 << 10

// Refusal is what an output said of a write or a connection that failed.
type Refusal struct {
	// Summary quotes no payload. Text may.
	Summary, Text string
}

func refusalOf(what string, err error) *Refusal {
	text := err.Error()
	return &Refusal{Summary: "its output: " + what + redact.Cause(text), Text: text[:min(len(text), maxRefusal)]}
}

// Leaf is an output that has a connection.
type Leaf interface {
	// Connection returns the error of its last try, if that has failed.
	Connection() (connected bool, err error)
}

// Output follows writes through a gear's outputs. Any goroutine may call its methods.
type Output struct {
	// Count is told of the messages that have left the scenario.
	Count func(messages int)

	mu sync.Mutex
	// writing holds the outputs that have writes in hand, and retrying the wrappers that wait to try some again.
	writing  map[any]bool
	retrying map[any]error
	// taken rises whenever anything gets through.
	taken uint64
	// refusal is the last of a write, until something gets through.
	refusal error
	// unreachable is the last failure to connect of an output that cannot be asked for it.
	unreachable error
}

// Writing notes whether an output, which may be a Leaf, has writes in hand.
func (o *Output) Writing(output any, writing bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.writing == nil {
		o.writing = map[any]bool{}
	}
	if writing {
		o.writing[output] = true
	} else {
		delete(o.writing, output)
	}
}

// Retrying notes the refusal that a wrapper is to retry, or with nil that it has none left.
func (o *Output) Retrying(wrapper any, refusal error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.retrying == nil {
		o.retrying = map[any]error{}
	}
	if refusal != nil {
		o.retrying[wrapper] = refusal
	} else {
		delete(o.retrying, wrapper)
	}
}

// Wrote notes that an output has written messages, and whether they have left the scenario by that.
func (o *Output) Wrote(messages int, left bool) {
	if left {
		o.Count(messages)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.taken++
	o.refusal = nil
}

// Refused notes an output's refusal of a write.
func (o *Output) Refused(refusal error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.refusal = refusal
}

// Unreachable notes why an engine binary's output cannot connect.
func (o *Output) Unreachable(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unreachable = err
}

// outputState is an Output at one moment.
type outputState struct {
	taken   uint64
	writing bool
	// trouble is why some writes are known not to get through, and standing the last refusal if nothing has since.
	trouble, standing *Refusal
}

func (o *Output) state() (s outputState) {
	o.mu.Lock()
	s.taken, s.writing = o.taken, len(o.writing) > 0
	if o.refusal != nil {
		s.standing = refusalOf("a write was refused", o.refusal)
	}
	for _, refusal := range o.retrying {
		s.trouble = refusalOf("a write was refused", refusal)
	}
	var leaves []Leaf
	for output := range o.writing {
		if leaf, ok := output.(Leaf); ok {
			leaves = append(leaves, leaf)
		}
	}
	unreachable := o.unreachable
	o.mu.Unlock()

	for _, leaf := range leaves {
		switch connected, err := leaf.Connection(); {
		case connected:
		case err != nil:
			s.trouble = refusalOf("failed to connect", err)
		case unreachable != nil:
			s.trouble = refusalOf("failed to connect", unreachable)
		case s.trouble == nil:
			s.trouble = &Refusal{Summary: "its output to connect"}
		}
	}
	return s
}
