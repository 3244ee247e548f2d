package deadletter

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Format 1. A letter's content is two CBOR items, details and then body, so a
// listing can stop after the first. The record on the letter's head subject
// holds the first headBytes of it. The rest lies in parts, since JetStream
// stores no message above 32 MiB. Parts are written before their head and
// under a fresh name, so a failed write never harms the letter it would replace.
// An empty record on a head subject marks a deleted letter.
const (
	format    = 1
	headBytes = 32 << 10
	partBytes = 1 << 20

	streamName = "dead-letters"
	headPrefix = "gearbox.dead.head."
	partPrefix = "gearbox.dead.part."
)

// entry is what the index knows of a letter.
type entry struct {
	Format int       `cbor:"0,keyasint"`
	ID     string    `cbor:"1,keyasint"`
	Gear   string    `cbor:"2,keyasint"`
	Time   time.Time `cbor:"3,keyasint"`
	// Order ranks letters of equal time, and survives a replacement.
	Order  uint64 `cbor:"4,keyasint"`
	Queued bool   `cbor:"5,keyasint,omitempty"`
	// Size is the length of the whole content.
	Size int `cbor:"6,keyasint"`
	// Parts names the parts, if there are any.
	Parts string `cbor:"7,keyasint,omitempty"`
	// These repeat the details that a brief listing shows, so that it need read no letter.
	Port string `cbor:"9,keyasint,omitempty"`
	Kind string `cbor:"10,keyasint,omitempty"`
	At   string `cbor:"11,keyasint,omitempty"`
	Exit string `cbor:"12,keyasint,omitempty"`
}

// briefBytes bounds what a gear's own words add to the index.
const briefBytes = 200

func (e *entry) brief() Letter {
	return Letter{ID: e.ID, Gear: e.Gear, Time: e.Time, Queued: e.Queued, Port: e.Port, Kind: e.Kind, At: e.At, Exit: e.Exit}
}

type head struct {
	entry
	Content []byte `cbor:"8,keyasint"`
}

type details struct {
	Port     string            `cbor:"1,keyasint,omitempty"`
	Unwired  bool              `cbor:"2,keyasint,omitempty"`
	Kind     string            `cbor:"3,keyasint,omitempty"`
	At       string            `cbor:"4,keyasint,omitempty"`
	Reason   string            `cbor:"5,keyasint,omitempty"`
	Exit     string            `cbor:"6,keyasint,omitempty"`
	Stderr   []string          `cbor:"7,keyasint,omitempty"`
	Failures int               `cbor:"8,keyasint,omitempty"`
	FluxID   [16]byte          `cbor:"9,keyasint"`
	Meta     map[string]string `cbor:"10,keyasint,omitempty"`
}

type body struct {
	Payload  []byte `cbor:"1,keyasint"`
	Envelope []byte `cbor:"2,keyasint,omitempty"`
}

// Strings are stored as bytes, because a gear's output need not be UTF-8.
// Whatever was written must be readable, hence no limits on counts.
var (
	encoding = must(cbor.EncOptions{String: cbor.StringToByteString, Time: cbor.TimeRFC3339NanoUTC}.EncMode())
	decoding = must(cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed,
		ByteStringToTime:   cbor.ByteStringToTimeAllowed,
		MaxArrayElements:   math.MaxInt32,
		MaxMapPairs:        math.MaxInt32,
	}.DecMode())
)

func must[T any](mode T, err error) T {
	if err != nil {
		panic(err)
	}
	return mode
}

func headSubject(id string) string { return headPrefix + hex.EncodeToString([]byte(id)) }

func partSubject(parts string, n int) string { return fmt.Sprintf("%s%s.%d", partPrefix, parts, n) }

// split returns a letter's head and the records of its parts.
func split(l *Letter, order uint64) (head, []*nats.Msg, error) {
	first, detailsErr := encoding.Marshal(details{
		Port: l.Port, Unwired: l.Unwired, Kind: l.Kind, At: l.At, Reason: l.Reason, Exit: l.Exit,
		Stderr: l.Stderr, Failures: l.Failures, FluxID: l.FluxID, Meta: l.Meta,
	})
	second, bodyErr := encoding.Marshal(body{Payload: l.Payload, Envelope: l.Envelope})
	if err := errors.Join(detailsErr, bodyErr); err != nil {
		return head{}, nil, err
	}
	content := slices.Concat(first, second)
	h := head{
		entry: entry{
			Format: format, ID: l.ID, Gear: l.Gear, Time: l.Time.UTC(), Order: order, Queued: l.Queued, Size: len(content),
			Port: clip(l.Port), Kind: l.Kind, At: clip(l.At), Exit: l.Exit,
		},
		Content: content[:min(len(content), headBytes)],
	}
	if len(content) <= headBytes {
		return h, nil, nil
	}
	h.Parts = NewID()
	var parts []*nats.Msg
	for part := range slices.Chunk(content[headBytes:], partBytes) {
		parts = append(parts, &nats.Msg{Subject: partSubject(h.Parts, len(parts)), Data: part})
	}
	return h, parts, nil
}

func clip(text string) string { return strings.Clone(text[:min(len(text), briefBytes)]) }

// headRecord returns a record for a head subject, which with replace takes the
// place of all earlier ones.
func headRecord(id string, data []byte, replace bool) *nats.Msg {
	msg := &nats.Msg{Subject: headSubject(id), Data: data}
	if replace {
		msg.Header = nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}
	}
	return msg
}

func parseHead(data []byte) (head, error) {
	var h head
	err := decoding.Unmarshal(data, &h)
	switch {
	case h.Format > format:
		return h, fmt.Errorf("a dead letter has format %d, and this gearbox reads up to %d\nhint: upgrade gearbox", h.Format, format)
	case err != nil:
		return h, fmt.Errorf("a dead letter is damaged: %w", err)
	}
	return h, nil
}

// letter decodes the content, and fetches only the parts that it needs.
func (h head) letter(withPayload bool, part func(n int) ([]byte, error)) (Letter, error) {
	var d details
	var b body
	decoder := decoding.NewDecoder(&contentReader{buffer: h.Content, unfetched: h.Size - len(h.Content), part: part})
	err := decoder.Decode(&d)
	if err == nil && withPayload {
		err = decoder.Decode(&b)
	}
	if err != nil {
		return Letter{}, fmt.Errorf("dead letter %s: %w", h.ID, err)
	}
	return Letter{
		ID: h.ID, Gear: h.Gear, Time: h.Time, Queued: h.Queued,
		Port: d.Port, Unwired: d.Unwired, Kind: d.Kind, At: d.At, Reason: d.Reason, Exit: d.Exit,
		Stderr: d.Stderr, Failures: d.Failures, FluxID: d.FluxID, Meta: d.Meta,
		Payload: b.Payload, Envelope: b.Envelope,
	}, nil
}

type contentReader struct {
	buffer    []byte
	unfetched int
	next      int
	part      func(n int) ([]byte, error)
}

func (r *contentReader) Read(p []byte) (n int, err error) {
	if len(r.buffer) == 0 {
		if r.unfetched <= 0 {
			return 0, io.EOF
		}
		if r.buffer, err = r.part(r.next); err != nil {
			return 0, err
		}
		r.next++
		r.unfetched -= len(r.buffer)
	}
	n = copy(p, r.buffer)
	r.buffer = r.buffer[n:]
	return n, nil
}
