// Package hint is an error with its cure. It alone knows how the two are written together.
package hint

import (
	"errors"
	"strings"
)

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

func (e *Error) Error() string { return e.Err.Error() + line(e.Cure) }
func (e *Error) Unwrap() error { return e.Err }

func line(cure string) string { return "\nhint: " + cure }

// Split returns what err says without its outermost cure, and that cure.
func Split(err error) (text, cure string) {
	hinted, ok := errors.AsType[*Error](err)
	if !ok {
		return err.Error(), ""
	}
	return strings.Replace(err.Error(), line(hinted.Cure), "", 1), hinted.Cure
}
