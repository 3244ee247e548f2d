package scanners

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/csvrows"
)

// tooLargeError is about a record that was not taken into memory.
type tooLargeError struct {
	record int64
	// what, if set, names it in place of the number.
	what  string
	limit int
	// skipped is set where the records after it can be read.
	skipped bool
}

func skipped(limit int) error { return &tooLargeError{limit: limit, skipped: true} }

func (e *tooLargeError) Error() string { return e.Unwrap().Error() }

func (e *tooLargeError) Unwrap() error {
	text := "%s is longer than the limit of %d bytes"
	if e.skipped {
		text = "%s was skipped: it is longer than the limit of %d bytes"
	}
	return hint.Wrap(fmt.Errorf(text, cmp.Or(e.what, fmt.Sprint("record ", e.record)), e.limit), "raise --max-message")
}

// IsSkipped reports whether a scanner's error is about one record that it has passed over, so that reading may go on.
func IsSkipped(err error) bool {
	if tooLarge, ok := errors.AsType[*tooLargeError](err); ok {
		return tooLarge.skipped
	}
	row, ok := errors.AsType[*csvrows.Error](err)
	return ok && row.Skipped
}

// IsTooLarge reports whether a scanner's error is about a record over the limit, whether or not reading may go on.
func IsTooLarge(err error) bool { return errors.As(err, new(*tooLargeError)) }

// errAllowance is a meter's, for a record that asks for more than it may have.
var errAllowance = errors.New("the record is too large")

// A meter bounds what a decoder can read for one record. What the decoder had read ahead
// is not counted, so it holds twice the allowance at most.
type meter struct {
	source io.Reader
	left   int
	// refused is set once a record has asked for more.
	refused bool
}

func (m *meter) Read(p []byte) (int, error) {
	if m.left <= 0 {
		m.refused = true
		return 0, errAllowance
	}
	n, err := m.source.Read(p[:min(len(p), m.left)])
	m.left -= n
	return n, err
}
