package scanners

import (
	"fmt"
	"io"
	"math"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// ReadWhole reads a body to its end. It stops at the limit, with an error for which IsTooLarge holds.
func ReadWhole(source io.Reader, limit int) ([]byte, error) {
	return readNamed(source, "its body", limit)
}

// Gather makes a batch of the parts that next returns until io.EOF. It stops like ReadWhole at one that is too large, or if all of them are.
func Gather(next func() (io.Reader, error), limit int) (batch service.MessageBatch, _ error) {
	for total := 0; total <= batchLimits*limit; {
		part, err := next()
		if err == io.EOF { //nolint:errorlint // Only a bare io.EOF is a clean end.
			return batch, nil
		} else if err != nil {
			return nil, err
		}
		body, err := readNamed(part, fmt.Sprint("part ", len(batch)+1), limit)
		if err != nil {
			return nil, err
		}
		batch, total = append(batch, service.NewMessage(body)), total+len(body)+partOverhead
	}
	return nil, &tooLargeError{what: "the sum of its parts", limit: batchLimits * limit}
}

func readNamed(source io.Reader, what string, limit int) ([]byte, error) {
	body, err := readAtMost(source, math.MaxInt64, limit)
	if IsTooLarge(err) {
		err = &tooLargeError{what: what, limit: limit}
	}
	return body, err
}
