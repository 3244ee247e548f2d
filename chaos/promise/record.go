package promise

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
)

// SecretMark starts each message's secret.
const SecretMark = "S3CRET"

// Record is a message's body. Its fields are in the order in which a mapping writes them.
type Record struct {
	// Asked is the id that the message had before a command replaced its body.
	Asked string `json:"asked,omitempty"`
	ID    string `json:"id"`
	// Pad makes it large.
	Pad    string `json:"pad,omitempty"`
	Secret string `json:"secret"`
	// Trail gains a mark at each step.
	Trail string `json:"trail"`
}

// Records reads a text of records and arrays of records. It reports whether that was all of the text.
func Records(text string) (records []Record, whole bool) {
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return records, errors.Is(err, io.EOF)
		}
		if value[0] != '[' {
			value = json.RawMessage("[" + string(value) + "]")
		}
		var merged []Record
		if json.Unmarshal(value, &merged) != nil {
			return records, false
		}
		records = append(records, merged...)
	}
}
