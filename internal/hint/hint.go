// Package hint is an error with its cure. It alone knows how the two are written together.
package hint

import (
	"errors"
	"strings"
)

// Field is the name of a cure in a log event.
const Field = "hint"

// Error is a problem, and what the user can do about it.
type Error struct {
	Err  error
	Cure string
}

// New returns an error that says text and has a cure.
func New(text, cure string) error { return Wrap(errors.New(text), cure) }

// Wrap gives err a cure. With no error or no cure it returns err.
func Wrap(err error, cure string) error {
	if err == nil || cure == "" {
		return err
	}
	return &Error{Err: err, Cure: cure}
}

func (e *Error) Error() string { return Join(e.Err.Error(), e.Cure) }
func (e *Error) Unwrap() error { return e.Err }

// Join writes a text with its cure, if it has one, on a line below it.
func Join(text, cure string) string {
	if cure == "" {
		return text
	}
	return text + lead + cure
}

const lead = "\nhint: "

// Cut undoes Join, for an error that has been through something which keeps only its text.
func Cut(joined string) (text, cure string) {
	text, cure, _ = strings.Cut(joined, lead)
	return text, cure
}

// Split returns what err says without its outermost cure, and that cure.
func Split(err error) (text, cure string) {
	hinted, ok := errors.AsType[*Error](err)
	if !ok {
		return err.Error(), ""
	}
	return strings.Replace(err.Error(), Join("", hinted.Cure), "", 1), hinted.Cure
}

// OneLine returns what err says, cure and all, as one line of a status.
func OneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

// logEvent is met by *zerolog.Event, which is not named so that a worker need not link a logger.
type logEvent[Self any] interface {
	Str(key, value string) Self
	Msg(message string)
}

// Log sends event with what err says as its message, and err's cure as a field.
func Log[Event logEvent[Event]](event Event, err error) {
	text, cure := Split(err)
	if cure != "" {
		event = event.Str(Field, cure)
	}
	event.Msg(text)
}
