package bus

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
)

const (
	// stampHeader says whom a message on an outside server is for: "SCENARIO READER READER ...".
	stampHeader = "Gearbox-For"
	// These two keep a stamp within headerRoom.
	maxLabel        = 120
	maxStampReaders = 32
)

// A label is a scenario's name in a form that is safe in a header, and short.
type label string

func labelOf(scenario string) label {
	text := url.PathEscape(scenario)
	if len(text) > maxLabel || text == "" {
		sum := sha256.Sum256([]byte(scenario))
		text = fmt.Sprintf("%.*s~%x", maxLabel, text, sum[:8])
	}
	return label(text)
}

// quoted returns the scenario's name, for an error.
func (l label) quoted() string {
	name, err := url.PathUnescape(string(l))
	if err != nil {
		name = string(l)
	}
	return strconv.Quote(name)
}

// A stamp says whom a message was stored for. One from a fluxrig Rack or an older Gearbox has the zero stamp.
type stamp struct {
	scenario label
	// readers are the hashes that end the consumers' names. None means any.
	readers []string
}

func stampFor(scenario label, consumers []string) stamp {
	s := stamp{scenario: scenario}
	if len(consumers) <= maxStampReaders {
		for _, consumer := range consumers {
			s.readers = append(s.readers, hashIn(consumer))
		}
	}
	return s
}

func stampOn(header nats.Header) stamp {
	words := strings.Fields(header.Get(stampHeader))
	if len(words) == 0 {
		return stamp{}
	}
	return stamp{scenario: label(words[0]), readers: words[1:]}
}

func (s stamp) String() string {
	return strings.Join(append([]string{string(s.scenario)}, s.readers...), " ")
}

func (s stamp) isFor(consumer string) bool {
	return len(s.readers) == 0 || slices.Contains(s.readers, hashIn(consumer))
}

// isOther reports whether l names a scenario, and not ours.
func (l label) isOther(ours label) bool { return l != "" && l != ours }

// scenarioOn is stampOn(header).scenario, cheap enough for every message.
func scenarioOn(header nats.Header) label {
	scenario, _, _ := strings.Cut(header.Get(stampHeader), " ")
	return label(scenario)
}
