package deadletter

import (
	"encoding/binary"
	"math"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/gearbox-project/gearbox/internal/seal"
)

// A letter is stored as one record: a header, then three sections that are
// sealed one by one, so that a reader takes only those that it needs.
const (
	entrySection = iota
	detailsSection
	bodySection
	sectionCount
)

// header starts a record.
type header struct {
	// Queued comes first and has no checksum, so that it can be changed in place.
	Queued    bool
	Encrypted bool
	Sizes     [sectionCount]uint64
}

const headerBytes = 2 + 8*sectionCount

// parseHeader does what binary.Decode would, several times as fast.
func parseHeader(data [headerBytes]byte) header {
	h := header{Queued: data[0] != 0, Encrypted: data[1] != 0}
	for i := range h.Sizes {
		h.Sizes[i] = binary.LittleEndian.Uint64(data[2+8*i:])
	}
	return h
}

// start is where a section begins, counted from the start of its record.
func (h *header) start(section int) int64 {
	start := int64(headerBytes)
	for _, size := range h.Sizes[:section] {
		start += int64(size)
	}
	return start
}

func (h *header) size() int64 { return h.start(sectionCount) }

// entry is what a scan learns of a letter.
type entry struct {
	ID   string    `cbor:"1,keyasint"`
	Gear string    `cbor:"2,keyasint"`
	Time time.Time `cbor:"3,keyasint"`
	// Order ranks letters of equal time, and survives a replacement.
	Order uint64 `cbor:"4,keyasint"`
	// These repeat the details that a brief listing shows, so that it need read no letter.
	Port string `cbor:"9,keyasint,omitempty"`
	Kind string `cbor:"10,keyasint,omitempty"`
	At   string `cbor:"11,keyasint,omitempty"`
	Exit string `cbor:"12,keyasint,omitempty"`
}

// briefBytes bounds what a gear's own words add to an entry.
const briefBytes = 200

func clip(text string) string { return strings.Clone(text[:min(len(text), briefBytes)]) }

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
	Progress []byte `cbor:"3,keyasint,omitempty"`
	Note     string `cbor:"4,keyasint,omitempty"`
}

// sections are a letter in the form in which it is stored.
type sections struct {
	entry   entry
	details details
	body    body
}

func sectionsOf(l *Letter, order uint64) sections {
	return sections{
		entry{ID: l.ID, Gear: l.Gear, Time: l.Time.UTC(), Order: order, Port: clip(l.Port), Kind: l.Kind, At: clip(l.At), Exit: l.Exit},
		details{
			Port: l.Port, Unwired: l.Unwired, Kind: l.Kind, At: l.At, Reason: l.Reason, Exit: l.Exit,
			Stderr: l.Stderr, Failures: l.Failures, FluxID: l.FluxID, Meta: l.Meta,
		},
		body{Payload: l.Payload, Envelope: l.Envelope, Progress: l.Progress, Note: l.Note},
	}
}

func (s *sections) letter(queued bool) Letter {
	e, d, b := &s.entry, &s.details, &s.body
	return Letter{
		ID: e.ID, Gear: e.Gear, Time: e.Time, Queued: queued,
		Port: d.Port, Unwired: d.Unwired, Kind: d.Kind, At: d.At, Reason: d.Reason, Exit: d.Exit,
		Stderr: d.Stderr, Failures: d.Failures, FluxID: d.FluxID, Meta: d.Meta,
		Payload: b.Payload, Envelope: b.Envelope, Progress: b.Progress, Note: b.Note,
	}
}

// record is a stored letter's entry, and its place in one version of its file. Once stored, it does not change.
type record struct {
	header
	entry
	file    *file
	version int
	offset  int64
	// unwritten is the whole record, until it is in its file.
	unwritten []byte
}

// isCurrent reports whether the letter is still stored as the record says.
func (r *record) isCurrent() bool { return r.version == r.file.version && !r.file.unwanted[r.ID] }

func newRecord(s *sections, queued bool, sealer seal.Sealer) (*record, error) {
	r := &record{header: header{Queued: queued, Encrypted: sealer.Encrypts()}, entry: s.entry}
	data := make([]byte, headerBytes)
	for i, section := range [sectionCount]any{&s.entry, &s.details, &s.body} {
		plain, err := encoding.Marshal(section)
		if err != nil {
			return nil, err
		}
		start := len(data)
		data = sealer.Append(data, plain)
		r.Sizes[i] = uint64(len(data) - start)
	}
	r.unwritten = data
	_, err := binary.Encode(data, binary.LittleEndian, &r.header)
	return r, err
}

func (r *record) brief() Letter {
	return Letter{ID: r.ID, Gear: r.Gear, Time: r.Time, Queued: r.Queued, Port: r.Port, Kind: r.Kind, At: r.At, Exit: r.Exit}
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

// must is for calls that fail only on constant arguments.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
