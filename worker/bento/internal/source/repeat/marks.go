// Package repeat is for the engine's inputs, which start over in each worker. It lets
// them repeat as little as is safe, and keeps poison from bringing them round for ever.
package repeat

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"strconv"

	"github.com/gearbox-project/gearbox/proto"
)

const (
	// blockBytes is how much is held until it is proved, and so about the most that is repeated of what has not changed.
	blockBytes = 4 << 20
	// itemOverhead is about what a held item costs besides its size.
	itemOverhead = 512
	// mostBlocks bounds what the supervisor keeps. What comes after them is repeated.
	mostBlocks = 1 << 16
)

// A mark stands for one block of an input's messages, and all before it.
type mark struct {
	Count, Bytes uint64
	// Sum adds up the messages' hashes. Their order does not count, since a join's is left to chance.
	Sum [2]uint64
}

func (m *mark) add(items []proto.Item) {
	for i := range items {
		item, hash := &items[i], sha256.New()
		text := strconv.AppendQuote(nil, item.Note)
		for _, key := range slices.Sorted(maps.Keys(item.Meta)) {
			text = append(binary.AppendUvarint(text, uint64(len(key))+1), key...)
			text = append(binary.AppendUvarint(text, uint64(len(item.Meta[key]))), item.Meta[key]...)
		}
		hash.Write(append(text, 0))
		hash.Write(item.Body)
		sum := hash.Sum(nil)
		m.Sum[0] += binary.BigEndian.Uint64(sum)
		m.Sum[1] += binary.BigEndian.Uint64(sum[8:])
		m.Count++
		m.Bytes += uint64(len(text) + len(item.Body) + itemOverhead)
	}
}

func encode(marks ...mark) []byte {
	data, _ := binary.Append(nil, binary.BigEndian, marks) // They have a fixed size.
	return data
}

func decode(data []byte) []mark {
	marks := make([]mark, len(data)/binary.Size(mark{}))
	_ = binary.Read(bytes.NewReader(data), binary.BigEndian, marks) // There is enough.
	return marks
}

// Marks say what the supervisor has taken of an input that reads the same again in each worker. A new worker
// holds each block that it reads until it has proved it the same as the one that was taken, and only then drops it.
type Marks struct {
	key string
	// taken are the marks of what has been handed over, and keys counts those that have ever been kept.
	taken []mark
	keys  int
	// proved counts the blocks of taken that have been read again. While that is not all, held is the next so far.
	proved   int
	held     [][]proto.Item
	heldMark mark
	differs  bool
}

// NewMarks returns the marks that earlier workers have kept under key.
func NewMarks(key string, kept map[string][]byte) *Marks {
	m := &Marks{key: key}
	for ; len(kept[m.keyOf(m.keys)]) > 0; m.keys++ {
		m.taken = append(m.taken, decode(kept[m.keyOf(m.keys)])...)
	}
	return m
}

func (m *Marks) keyOf(block int) string { return m.key + " block " + strconv.Itoa(block) }

// Check takes the input's next batch, and returns the batches that are now known to need handing over.
func (m *Marks) Check(items []proto.Item) [][]proto.Item {
	m.held = append(m.held, items)
	if m.proved == len(m.taken) {
		return m.Rest()
	}
	m.heldMark.add(items)
	switch want := m.taken[m.proved]; {
	case m.heldMark == want:
		m.proved, m.held, m.heldMark = m.proved+1, nil, mark{Sum: want.Sum}
	case m.heldMark.Count >= want.Count || m.heldMark.Bytes >= want.Bytes:
		return m.Rest()
	}
	return nil
}

// Rest gives up on the proof, and returns what is held.
func (m *Marks) Rest() [][]proto.Item {
	held := m.held
	m.differs = m.differs || m.proved < len(m.taken)
	m.held, m.taken = nil, m.taken[:m.proved]
	return held
}

// Differs reports whether the input has turned out to give something else than before.
func (m *Marks) Differs() bool { return m.differs }

// Add counts a batch that Check or Rest has returned, and returns what is to be kept with it.
func (m *Marks) Add(items []proto.Item) (keep map[string][]byte) {
	before, blocks := mark{}, len(m.taken)
	if blocks > 0 {
		before = m.taken[blocks-1]
	}
	if blocks == 0 || before.Bytes >= blockBytes {
		if blocks == mostBlocks {
			return nil
		}
		m.taken = append(m.taken, mark{Sum: before.Sum})
	}
	last := len(m.taken) - 1
	m.taken[last].add(items)
	keep = map[string][]byte{m.keyOf(last): encode(m.taken[last])}
	for block := last + 1; block < m.keys; block++ { // Those that did not hold.
		keep[m.keyOf(block)] = []byte{}
	}
	m.proved, m.keys = last+1, last+1
	return keep
}

// Clear returns the change that drops all that has been kept.
func (m *Marks) Clear() map[string][]byte {
	change := map[string][]byte{}
	for block := range m.keys {
		change[m.keyOf(block)] = []byte{}
	}
	return change
}
