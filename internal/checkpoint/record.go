package checkpoint

import (
	"math/bits"
	"slices"

	"github.com/gearbox-project/gearbox/internal/cursor"
)

// record is all that one run leaves to the next. It is replaced whole, so checkpoints and stored input change together.
type record struct {
	Scenario Fingerprint     `cbor:"1,keyasint"`
	Gears    map[string]kept `cbor:"2,keyasint,omitempty"`
	Inputs   []input         `cbor:"3,keyasint,omitempty"`
	Outputs  outputs         `cbor:"4,keyasint"`
	// Failed counts the messages that have failed in all runs of a job.
	Failed int `cbor:"5,keyasint,omitempty"`
	// Drained is set if every worker ended by itself, so that no write was cut short.
	Drained bool `cbor:"6,keyasint,omitempty"`
	// Lettered counts those of Failed that became dead letters.
	Lettered int `cbor:"7,keyasint,omitempty"`
}

// kept is one gear's checkpoint.
type kept struct {
	Values  cursor.Kept `cbor:"1,keyasint"`
	Refused bool        `cbor:"2,keyasint,omitempty"`
}

// input is one file of stored input. The file never changes.
type input struct {
	Number int `cbor:"1,keyasint"`
	Count  int `cbor:"2,keyasint"`
	// Settled has a bit for each message that a later run is done with.
	Settled []byte `cbor:"3,keyasint"`
	// Begun is set once a run has put the messages back, so that a worker may have seen any of them.
	Begun bool `cbor:"4,keyasint,omitempty"`
}

func newInput(number, count int) input {
	return input{Number: number, Count: count, Settled: make([]byte, (count+7)/8)}
}

func (in *input) settle(index int)         { in.Settled[index/8] |= 1 << (index % 8) }
func (in *input) isSettled(index int) bool { return in.Settled[index/8]&(1<<(index%8)) != 0 }

func (in *input) unsettled() int {
	count := in.Count
	for _, b := range in.Settled {
		count -= bits.OnesCount8(b)
	}
	return count
}

// stillNeeded returns copies of the inputs that have unsettled messages.
func stillNeeded(inputs []input) (needed []input) {
	for _, in := range inputs {
		if in.unsettled() > 0 {
			in.Settled = slices.Clone(in.Settled)
			needed = append(needed, in)
		}
	}
	return needed
}

// stored counts the messages of stored input that are not settled.
func (r *record) stored() (count int) {
	for _, in := range r.Inputs {
		count += in.unsettled()
	}
	return count
}

// isEmpty reports whether a run that resumed from r would do the same as one that started afresh.
func (r *record) isEmpty() bool { return !r.hasRead() && len(r.Inputs) == 0 && !r.anyGear(hasTails) }

func hasTails(values cursor.Kept) bool { return len(cursor.Tails(values)) > 0 }

func (r *record) hasRead() bool { return r.anyGear(cursor.HasRead) }

func (r *record) anyGear(is func(cursor.Kept) bool) bool {
	for _, gear := range r.Gears {
		if is(gear.Values) {
			return true
		}
	}
	return false
}
