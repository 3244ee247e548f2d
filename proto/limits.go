package proto

import (
	"fmt"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// Limits that both sides of the protocol keep.
const (
	// DefaultMaxMessage is the largest body, unless configured otherwise.
	DefaultMaxMessage = 8 << 20
	// LargestMaxMessage is as far as that limit can be raised.
	LargestMaxMessage = 32 << 20
	// MaxMeta bounds the keys and values of one message's metadata together, with its note.
	MaxMeta = 1 << 20
	// MaxProgress bounds a failure's Progress. A longer one is not kept.
	MaxProgress = 512 << 10
	// OutputsFactor times the message limit bounds all outputs of one message together.
	OutputsFactor = 4
	// MaxItems bounds any one array or map, and so the number of one message's outputs.
	MaxItems = 1 << 20
	// maxFrameOutputs bounds a result frame, where one byte can stand for a whole Output.
	maxFrameOutputs = 2 * MaxItems
	// MaxNesting is the deepest that CBOR items may nest.
	MaxNesting = 32
	// MaxSeries bounds the series that a supervisor keeps of one gear's own metrics.
	MaxSeries = 2000
	// BatchBytes is the size at which a sender closes a frame and starts the next.
	BatchBytes = 128 << 10
	// EmitBytes bounds a worker's unsettled emits; one message always fits.
	EmitBytes = 16 << 20
)

// MaxFrame returns the largest frame that goes with a message limit.
func MaxFrame(maxMessage int) int { return OutputsFactor*maxMessage + 32<<20 }

// CheckSize says which limit a message of the given Size passes, if any.
func (m *Message) CheckSize(size, maxMessage int) error {
	if len(m.Body) > maxMessage {
		return hint.Wrap(fmt.Errorf("a message of %d bytes is over the limit of %d", len(m.Body), maxMessage), "raise --max-message")
	}
	if meta := size - len(m.Body); meta > MaxMeta {
		return hint.Wrap(fmt.Errorf("metadata of %d bytes is over the limit of %d", meta, MaxMeta), "carry large values in the body")
	}
	return nil
}

// CheckOutputs says which limit the outputs of input pass, if any.
func CheckOutputs(input *Message, outputs []Output, maxMessage int) error {
	total := 0
	for i := range outputs {
		out := Message{Body: outputs[i].Body, Meta: outputs[i].Meta}
		if outputs[i].Unchanged {
			out.Body = input.Body
		}
		size := out.Size()
		if err := out.CheckSize(size, maxMessage); err != nil {
			return fmt.Errorf("output %d: %w", i+1, err)
		}
		total += size
	}
	if limit := OutputsFactor * maxMessage; len(outputs) > 1 && total > limit {
		return hint.Wrap(fmt.Errorf("the outputs of one message come to %d bytes, over the limit of %d", total, limit), "raise --max-message")
	}
	if len(outputs) > MaxItems {
		return hint.Wrap(fmt.Errorf("one message has %d outputs, over the limit of %d", len(outputs), MaxItems), "split it in two steps")
	}
	return nil
}
