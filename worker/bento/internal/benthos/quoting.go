package benthos

import (
	"errors"
	"os"
	"strings"
)

// RefusedStatus is a pattern for the words in which an HTTP client gives a status that it does not accept.
const RefusedStatus = `unexpected response code \(\d{3}\)`

// WithoutQuotedInput cuts a scanner's error before the piece of its source that it quotes.
func WithoutQuotedInput(err error) error {
	words, _, quotes := strings.Cut(err.Error(), " '")
	if !quotes || errors.As(err, new(*os.PathError)) {
		return err
	}
	return errors.New(words)
}
