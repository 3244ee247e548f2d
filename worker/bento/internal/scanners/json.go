package scanners

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// jsonSlack is room for the white space and punctuation between two values.
const jsonSlack = 4 << 10

func jsonDocuments(limit int) format {
	return func(source io.Reader, _ string) (records, error) {
		values := newJSONValues(source, limit)
		return func(context.Context) (service.MessageBatch, error) {
			if err := values.begin(""); err != nil {
				return nil, err
			}
			var document any
			if err := values.decode(&document); err != nil {
				return nil, err
			}
			return structured(document), nil
		}, nil
	}
}

// jsonArray reads the elements of an array, and of any arrays that follow it.
func jsonArray(limit int) format {
	return func(source io.Reader, _ string) (records, error) {
		values := newJSONValues(source, limit)
		if err := values.expect('['); err != nil {
			return nil, fmt.Errorf("no JSON array begins: %w", err)
		}
		return func(context.Context) (service.MessageBatch, error) {
			if err := values.toElement(); err != nil {
				return nil, err
			}
			var element json.RawMessage
			if err := values.decode(&element); err != nil {
				return nil, unfinished(err)
			}
			return structured(element), nil
		}, nil
	}
}

func structured(value any) service.MessageBatch {
	batch := one(nil)
	batch[0].SetStructuredMut(value)
	return batch
}

// unfinished keeps the end of a source inside a value from passing for a clean one.
func unfinished(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// jsonValues is a decoder that can get past a value that is too large for it.
type jsonValues struct {
	source  *bufio.Reader
	limit   int
	meter   meter
	decoder *json.Decoder
	// refused is set while the decoder holds the start of such a value.
	refused bool
}

func newJSONValues(source io.Reader, limit int) *jsonValues {
	v := &jsonValues{source: bufio.NewReader(source), limit: limit}
	v.meter = meter{source: v.source, left: limit + jsonSlack}
	v.decoder = json.NewDecoder(&v.meter)
	return v
}

// begin renews the allowance. After a refused value it starts a new decoder, which first reads prelude.
func (v *jsonValues) begin(prelude string) error {
	v.meter.left = v.limit + jsonSlack
	if !v.refused {
		return nil
	}
	v.refused = false
	var end valueEnd
	// What the decoder holds has nothing beyond the value, or it would not have asked for more.
	if end.seek(bufio.NewReader(v.decoder.Buffered())) != nil {
		if err := end.seek(v.source); err != nil {
			return unfinished(err)
		}
	}
	v.decoder = json.NewDecoder(io.MultiReader(strings.NewReader(prelude), &v.meter))
	return nil
}

func (v *jsonValues) decode(into any) error {
	err := v.decoder.Decode(into)
	if errors.Is(err, errAllowance) {
		v.refused = true
		return skipped(v.limit)
	}
	return err
}

// toElement moves to an array's next element.
func (v *jsonValues) toElement() error {
	resumes := v.refused
	if err := v.begin(`[""`); err != nil {
		return err
	}
	if resumes { // The prelude stands for the array so far.
		_, _ = v.decoder.Token()
		_, _ = v.decoder.Token()
	}
	for !v.decoder.More() {
		if err := v.expect(']'); err != nil {
			return unfinished(err)
		}
		if err := v.expect('['); err != nil {
			return err
		}
	}
	return nil
}

func (v *jsonValues) expect(bracket json.Delim) error {
	token, err := v.decoder.Token()
	switch {
	case errors.Is(err, errAllowance):
		return &tooLargeError{record: 1, limit: v.limit}
	case err == nil && token != bracket:
		return fmt.Errorf("expected %s", bracket)
	}
	return err
}

// valueEnd finds the end of one JSON value without holding it or checking it.
type valueEnd struct {
	depth                     int
	inString, escaped, inWord bool
}

// seek consumes text up to the value's end. After io.EOF it can go on in another text.
func (e *valueEnd) seek(text io.ByteScanner) error {
	for {
		c, err := text.ReadByte()
		if err != nil {
			return err
		}
		closes := false
		switch {
		case e.escaped:
			e.escaped = false
		case e.inString:
			e.escaped, e.inString, closes = c == '\\', c != '"', c == '"'
		case e.inWord && strings.IndexByte(" \t\r\n,[]{}\"", c) >= 0:
			return text.UnreadByte()
		case c == '"':
			e.inString = true
		case c == '[' || c == '{':
			e.depth++
		case c == ']' || c == '}':
			e.depth, closes = e.depth-1, true
		case e.depth == 0 && c > ' ':
			e.inWord = true
		}
		if closes && e.depth <= 0 {
			return nil
		}
	}
}
