// Package linked is what the worker and its connectors know of each other. It does not import the engine.
package linked

import (
	"context"
	"errors"
	"time"
)

// Traits are what a connector says of itself.
type Traits struct {
	// Coalesces, for an output or a processor, says that a batch has the same effect as its messages have one
	// after another. It is then given whatever is waiting as one batch, and one such batch at a time.
	Coalesces bool
	// AtMostOnce, for an input, says that its server cannot send a message again. When Host.Reading
	// ends, it has to stop the server sending, hand over all that it has received, and then end.
	AtMostOnce bool
	// Answers, for an input that is AtMostOnce, says that a sender hears its acknowledgement, which must then follow settling.
	Answers bool
	// Lacks names the fields that Bento has and it has not. A check refuses them with the cure.
	Lacks []string
}

// Each of these has the connectors of one sort, by name. They are filled before any config is read.
var (
	Inputs     = map[string]Traits{}
	Outputs    = map[string]Traits{}
	Processors = map[string]Traits{}
	Caches     = map[string]Traits{}
)

// ManyField is the field that the worker adds to an input from which it takes many messages at once.
const ManyField = "gearbox_many"

// Apart is the key of a value in the context of a batch's first message. It says that the messages are no batch to the gear.
type Apart struct{}

// Drained is such a key too, for what an input that is AtMostOnce hands over after Reading has ended.
type Drained struct{}

// WorkerKey is that of the *Worker among a stream's generic resources. A program that serves as an engine binary has none.
type WorkerKey struct{}

// Worker is what a connector needs of the process that it runs in.
type Worker struct {
	// Dry is set in a check, where nothing may connect.
	Dry bool
	// Reading ends at a drain.
	Reading    context.Context
	MaxMessage int
	// Patience is how long an outage is waited for. 0 is for ever.
	Patience time.Duration
	// PassOver reports input that was skipped.
	PassOver func(error)
	// Warn, if set, logs a line as it is.
	Warn    func(name, text string)
	Outages Outages
	// Kept is what the gear's earlier workers in this run gave to Keep, which may be nil.
	Kept map[string][]byte
	Keep func(key string, value []byte)
}

// Outages is told what the connectors wait for. A nil error says that who waits no longer.
type Outages interface {
	// OfWork is for a processor or a cache, which holds a message up.
	OfWork(who any, name string, err error)
	OfInput(who any, name string, err error)
	// OfOutput is for an output that cannot be reached, whether or not it has anything to write.
	OfOutput(who any, name string, err error)
}

// OutageError is of a server that is away, or not fit for any message. It says nothing against the message.
type OutageError struct{ Err error }

func (e OutageError) Error() string { return e.Err.Error() }
func (e OutageError) Unwrap() error { return e.Err }

// IsOutage reports whether err is or wraps an OutageError.
func IsOutage(err error) bool { return errors.As(err, new(OutageError)) }

// FinalError is a refusal that no retry would change.
type FinalError struct{ Err error }

func (e FinalError) Error() string { return e.Err.Error() }
func (e FinalError) Unwrap() error { return e.Err }

// Refusals is the nack of a batch whose messages are apart. It says for each whether it was refused.
type Refusals []bool

func (Refusals) Error() string { return "some of the messages failed" }

// Sealed returns an error with the text of err and its mark, if it has one, that wraps nothing else.
func Sealed(err error) error {
	text := errors.New(err.Error())
	switch {
	case errors.As(err, new(FinalError)):
		return FinalError{Err: text}
	case IsOutage(err):
		return OutageError{Err: text}
	}
	return text
}
