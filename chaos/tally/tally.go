// Package tally judges what came out of a run whose messages were numbered. It
// imports nothing of Gearbox, so that no fault can hide in code that both share.
package tally

import (
	"bytes"
	"fmt"
	"strconv"
)

// Counts is the verdict on one place where messages arrive.
type Counts struct {
	// Arrived counts each expected message once.
	Arrived int
	Lost    int
	// Duplicated counts further copies, other than the Excused ones that a sink's death
	// accounts for, and the Replayed ones that the death of a batching gear does.
	Duplicated, Excused, Replayed int
	// Reordered counts the messages that first arrived after a later one of their path.
	Reordered int
	// Foreign counts the lines that are garbled, or that should never have arrived.
	Foreign int
}

// Clean reports whether every message came once and in order, aside from the copies that are accounted for.
func (c Counts) Clean() bool {
	return c == Counts{Arrived: c.Arrived, Excused: c.Excused, Replayed: c.Replayed}
}

func (c Counts) String() string {
	return fmt.Sprintf("%d arrived, %d lost, %d duplicated, %d reordered, %d foreign, %d repeated after a batching gear's death, %d after the sink's own",
		c.Arrived, c.Lost, c.Duplicated, c.Reordered, c.Foreign, c.Replayed, c.Excused)
}

// Tally counts lines of the form "NUMBER PATH". The path is any text that tells
// which way the message came. Order is judged within each path.
type Tally struct {
	paths  map[string]*path
	counts Counts
	// grace is how many of the next lines may be copies.
	grace int
}

type path struct {
	fates  []fate
	latest int
	// copies counts those that no death of the sink excuses, and replayed how many there may be.
	copies, replayed int
}

type fate uint8

const (
	unwanted fate = iota
	awaited
	arrived
)

// New returns a tally that expects nothing yet.
func New() *Tally { return &Tally{paths: map[string]*path{}} }

// Expect says that the numbers below total are to come by a path, those for which wanted holds.
func (t *Tally) Expect(name string, total int, wanted func(number int) bool) {
	p := &path{fates: make([]fate, total)}
	for number := range p.fates {
		if wanted(number) {
			p.fates[number] = awaited
			t.counts.Lost++
		}
	}
	t.paths[name] = p
}

// SinkDied says that the writer died at this point while it held so many messages.
// They are replayed first, so that many of the next lines may be copies, and no others.
func (t *Tally) SinkDied(held int) { t.grace += held }

// BatcherDied says that a batching gear on a path died while it held so many messages. What came
// of them may have gone on already, so that path may have that many copies. It may be said at any time.
func (t *Tally) BatcherDied(path string, held int) { t.paths[path].replayed += held }

// See counts one line, given without its newline.
func (t *Tally) See(line []byte) {
	excused := t.grace > 0
	t.grace = max(0, t.grace-1)
	digits, name, _ := bytes.Cut(line, []byte(" "))
	number, err := strconv.Atoi(string(digits))
	p := t.paths[string(name)]
	switch {
	case err != nil || p == nil || number < 0 || number >= len(p.fates) || p.fates[number] == unwanted:
		t.counts.Foreign++
	case p.fates[number] == arrived && excused:
		t.counts.Excused++
	case p.fates[number] == arrived:
		p.copies++
	default:
		if number < p.latest {
			t.counts.Reordered++
		}
		p.fates[number], p.latest = arrived, max(p.latest, number)
		t.counts.Arrived++
		t.counts.Lost--
	}
}

// Counts returns the verdict so far, in which all that is still to come is lost.
func (t *Tally) Counts() Counts {
	counts := t.counts
	for _, p := range t.paths {
		counts.Replayed += min(p.copies, p.replayed)
		counts.Duplicated += max(0, p.copies-p.replayed)
	}
	return counts
}
