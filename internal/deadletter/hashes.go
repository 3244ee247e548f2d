package deadletter

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
)

// hashOf is short, so a file that has an id's hash need not have the id. It is part of the index's format.
func hashOf(id string) uint32 { return crc32.ChecksumIEEE([]byte(id)) }

// idHashes has a hash for each of a file's letters, in the form in which the index stores them.
type idHashes []byte

func hashesOf(records []*record) idHashes {
	hashes := make(idHashes, 0, crc32.Size*len(records))
	for _, r := range records {
		hashes = binary.LittleEndian.AppendUint32(hashes, hashOf(r.ID))
	}
	return hashes
}

func (h idHashes) all() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for rest := h; len(rest) >= crc32.Size; rest = rest[crc32.Size:] {
			if !yield(binary.LittleEndian.Uint32(rest)) {
				return
			}
		}
	}
}

// hashSet is asked about the hash of every stored letter, so it is quick to say no.
type hashSet struct {
	members map[uint32]bool
	// endings marks the low 16 bits of each member.
	endings [1 << 16]bool
}

func newHashSet() *hashSet { return &hashSet{members: map[uint32]bool{}} }

func (s *hashSet) add(hash uint32)      { s.members[hash], s.endings[uint16(hash)] = true, true }
func (s *hashSet) has(hash uint32) bool { return s.endings[uint16(hash)] && s.members[hash] }
func (s *hashSet) isEmpty() bool        { return len(s.members) == 0 }

func (s *hashSet) hasAny(hashes idHashes) bool {
	for hash := range hashes.all() {
		if s.has(hash) {
			return true
		}
	}
	return false
}
