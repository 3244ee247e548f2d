// Package parts keeps account of which parts of a split message have gone on,
// so that the replay of its dead letter sends only the others.
//
// Whatever is in doubt counts as not sent: a part may then come twice, and is never lost.
package parts

import (
	"encoding/binary"
	"hash/fnv"
	"maps"
	"slices"
	"sync"
)

// Account is that of one input. Its methods, and those of its parts, may be called from any goroutine.
type Account struct {
	mu sync.Mutex
	// earlier is what the input's earlier tries have sent.
	earlier record
	splits  map[uint64]*split
	leftOut bool
}

// split is what one list of processors has made of one message.
type split struct {
	parts   []Part
	ordered bool
	// ambiguous is set where there were two, which a replay could not tell apart.
	ambiguous bool
}

// Part is one of several messages that came of another. A nil Part stands for a whole input, and ignores its methods.
type Part struct {
	account *Account
	parent  *Part
	splits  []*split
	sum     uint64
	events  Event
}

// Event is something that happens to a part.
type Event uint8

// The events.
const (
	// Arrived says that an output has been given it.
	Arrived Event = 1 << iota
	// Held says that it is among the outputs of the input's answer, which may yet be thrown away.
	Held
	// Failed says that it has failed on one of its ways.
	Failed
	// Refused says that an output has refused it, or something that was made of it.
	Refused
	sentEarlier
)

// Open returns the account of an input. progress is its dead letter's, or nil. It counts only for the same payload.
func Open(progress []byte, payload func() []byte) *Account {
	a := &Account{splits: map[uint64]*split{}}
	if earlier, ok := decode(progress); ok && earlier.Payload == sum(payload()) {
		a.earlier = earlier
	}
	return a
}

func sum(pieces ...[]byte) uint64 {
	hash := fnv.New64a()
	for _, piece := range pieces {
		hash.Write(piece)
	}
	return hash.Sum64()
}

// Split returns a part for each of the bodies that the processors at path have made
// of parent. With ordered, the same payload gives each part the same place every time.
func (a *Account) Split(parent *Part, path string, bodies [][]byte, ordered bool) []Part {
	s := &split{parts: make([]Part, len(bodies)), ordered: ordered}
	for i, body := range bodies {
		s.parts[i] = Part{account: a, parent: parent, sum: sum(body)}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var from uint64
	if parent != nil {
		from, parent.splits = parent.sum, append(parent.splits, s)
	}
	key := sum(binary.BigEndian.AppendUint64(nil, from), []byte(path))
	s.ambiguous, a.splits[key] = a.splits[key] != nil, s
	for _, i := range a.earlier.Splits[key].sentOf(s) {
		s.parts[i].events, a.leftOut = sentEarlier, true
	}
	return s.parts
}

// WasSent reports whether an earlier try has sent the part, so that this one is to leave it out.
func (p *Part) WasSent() bool { return p.events&sentEarlier != 0 }

// Note records an event.
func (p *Part) Note(event Event) {
	if p != nil {
		p.account.mu.Lock()
		defer p.account.mu.Unlock()
		p.events |= event
	}
}

// Round counts the earlier tries that sent something, if this one has left a part out. Otherwise it is 0.
func (a *Account) Round() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.leftOut {
		return 0
	}
	return a.earlier.Rounds
}

// Progress returns the note for the input's dead letter, or nil if no part has gone on.
// heldGoOn says whether the Held parts do.
func (a *Account) Progress(payload []byte, heldGoOn bool) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	spoiling := Failed | Refused
	if !heldGoOn {
		spoiling |= Held
	}
	next := record{Payload: sum(payload), Rounds: a.earlier.Rounds + 1, Splits: map[uint64]sentParts{}}
	maps.Copy(next.Splits, a.earlier.Splits)
	for key, s := range a.splits {
		sent := sentParts{Count: len(s.parts), Ordered: s.ordered}
		for i := range s.parts {
			if p := &s.parts[i]; p.WasSent() || (!p.isWithinRefused() && p.isSent(spoiling)) {
				sent.add(i, p.sum)
			}
		}
		if len(sent.Sums) > 0 && !s.ambiguous {
			next.Splits[key] = sent
		}
	}
	return next.encode()
}

func (p *Part) isWithinRefused() bool {
	return p.parent != nil && (p.parent.events&Refused != 0 || p.parent.isWithinRefused())
}

func (p *Part) isSent(spoiling Event) bool {
	if p.events&spoiling != 0 || (p.events&(Arrived|sentEarlier) == 0 && len(p.splits) == 0) {
		return false
	}
	return !slices.ContainsFunc(p.splits, func(s *split) bool {
		return slices.ContainsFunc(s.parts, func(child Part) bool { return !child.isSent(spoiling) })
	})
}
