// Package deadletter keeps the messages that a gear could not process, on disk
// and until they are deleted.
package deadletter

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
)

// idLength gives 60 random bits: equal ids would replace one another.
const idLength = 12

// Letter is a failed message with what is known of its failure.
type Letter struct {
	// ID comes from NewID or IDFor.
	ID         string
	Gear, Port string
	// Unwired says that Port is an output port with no wire, not the input port.
	Unwired bool
	// Kind is a short class of the reason that never quotes the payload, such as
	// "failed", "crashed" or "hung".
	Kind string
	// At is the path of the processor that failed.
	At string
	// Reason may quote the payload.
	Reason string
	// Exit says how the worker ended, and Stderr holds its last lines.
	Exit   string
	Stderr []string
	// Failures is how often the message has failed. Put counts for a letter that has 0.
	Failures int
	Time     time.Time

	FluxID  [16]byte
	Meta    map[string]string
	Payload []byte
	// Envelope is the rest of the message, in a form that only the caller knows.
	Envelope []byte
	// Progress is the gear's note of the parts of the payload that have gone on. It comes with the payload.
	Progress []byte
	// Note is what the gear had noted of a message that it read itself. It comes with the payload.
	Note string
	// Queued says that a replay was asked for and has not finished.
	Queued bool
}

// NewID returns a random id of lower-case letters and digits.
func NewID() string { return strings.ToLower(rand.Text()[:idLength]) }

// IDFor returns the id that key always stands for, in the form of NewID's.
func IDFor(key string) string {
	sum := sha256.Sum256([]byte(key))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:idLength])
}

// MarshalJSON gives the form that `dlq list --json` prints. It leaves out the
// envelope, and has payload_base64 for payload where that is not UTF-8.
func (l Letter) MarshalJSON() ([]byte, error) {
	out := struct {
		ID            string            `json:"id"`
		Gear          string            `json:"gear"`
		Port          string            `json:"port"`
		Unwired       bool              `json:"unwired"`
		Kind          string            `json:"kind"`
		At            string            `json:"at,omitempty"`
		Reason        string            `json:"reason"`
		Exit          string            `json:"exit,omitempty"`
		Stderr        []string          `json:"stderr,omitempty"`
		Failures      int               `json:"failures"`
		Time          time.Time         `json:"time"`
		Queued        bool              `json:"queued"`
		FluxID        uuid.UUID         `json:"flux_id"`
		Meta          map[string]string `json:"meta,omitempty"`
		Payload       *string           `json:"payload,omitempty"`
		PayloadBase64 []byte            `json:"payload_base64,omitempty"`
	}{
		ID: l.ID, Gear: l.Gear, Port: l.Port, Unwired: l.Unwired, Kind: l.Kind, At: l.At,
		Reason: l.Reason, Exit: l.Exit, Stderr: l.Stderr, Failures: l.Failures, Time: l.Time,
		Queued: l.Queued, FluxID: l.FluxID, Meta: l.Meta,
	}
	if utf8.Valid(l.Payload) {
		out.Payload = new(string(l.Payload))
	} else {
		out.PayloadBase64 = l.Payload
	}
	return json.Marshal(out)
}

// Filter selects the letters that meet all of its set fields.
type Filter struct {
	IDs  []string
	Gear string
	// Reason is a substring of the letter's reason.
	Reason string
	// Since is the earliest time, inclusive.
	Since time.Time
	// Limit keeps the oldest so many matches. Default: all.
	Limit int
	// Queued selects only the letters that wait for a replay.
	Queued bool
	// Brief asks for no more than ID, Gear, Port, Kind, At, Exit, Time and Queued,
	// which is far quicker unless Reason is set.
	Brief bool
}
