package job

import (
	"errors"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/redact"
)

// The text of a refusal can hold a peer's reply, so it has no say in whether a write is retried.
// Whoever knows that no retry would help says so with Final.

// Final marks a refusal that no retry would change.
func Final(refusal error) error { return linked.FinalError{Err: refusal} }

// IsFinal reports whether a refusal has that mark.
func IsFinal(refusal error) bool { return errors.As(refusal, new(linked.FinalError)) }

// ErrUntried is the refusal of a write that would have overtaken one that is to be retried.
var ErrUntried = errors.New("an earlier write was refused")

// Placed is a refusal that names its output. At quotes no payload.
type Placed struct {
	Err error
	At  string
}

func (p Placed) Error() string { return p.Err.Error() }
func (p Placed) Unwrap() error { return p.Err }

// Where says what has refused a write, and why as far as that can be said without quoting a payload.
func Where(refusal error) string {
	if placed, ok := errors.AsType[Placed](refusal); ok {
		return placed.At
	}
	return "output" + redact.Cause(refusal.Error())
}

// FailureOf returns what the supervisor is told of a refusal.
func FailureOf(refusal error) *proto.Failure {
	if errors.Is(refusal, ErrUntried) {
		return &proto.Failure{Reason: proto.Text(refusal.Error()), Retry: true, Untried: true}
	}
	return &proto.Failure{Reason: proto.Text(refusal.Error()), At: proto.Text(Where(refusal)), Retry: !IsFinal(refusal), Outage: linked.IsOutage(refusal) && !IsFinal(refusal)}
}
