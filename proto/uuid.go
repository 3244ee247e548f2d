package proto

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
)

// UUID is a version 7 UUID. The zero value means unset.
type UUID [16]byte

// ParseUUID reads the dashed form.
func ParseUUID(s string) (UUID, error) {
	id, err := uuid.Parse(s)
	return UUID(id), err
}

// String returns the dashed form.
func (u UUID) String() string { return uuid.UUID(u).String() }

// UnmarshalBinary implements encoding.BinaryUnmarshaler. Without it, the CBOR
// decoder would pad or cut an ID of the wrong length.
func (u *UUID) UnmarshalBinary(data []byte) error { return (*uuid.UUID)(u).UnmarshalBinary(data) }

// IsZero reports whether u is unset.
func (u UUID) IsZero() bool { return u == UUID{} }

// NewUUID returns a fresh ID stamped with now. The caller passes the time so
// that a whole batch costs one look at the clock.
func NewUUID(now time.Time) UUID {
	var u UUID
	binary.BigEndian.PutUint64(u[:], uint64(now.UnixMilli())<<16|rand.Uint64()>>48)
	binary.BigEndian.PutUint64(u[8:], rand.Uint64())
	return u.versioned()
}

// Time returns when an ID was made, if it is of the sort that says.
func (u UUID) Time() (at time.Time, known bool) {
	return time.UnixMilli(int64(binary.BigEndian.Uint64(u[:]) >> 16)), u[6]>>4 == 7
}

// Child returns the ID of the index-th of several messages that a gear made of
// u. It depends on nothing else, so a replay gives the same IDs again.
func (u UUID) Child(gear string, index int) UUID {
	seed := append(make([]byte, 0, 96), u[:]...)
	seed = binary.BigEndian.AppendUint64(seed, uint64(index))
	sum := sha256.Sum256(append(seed, gear...))
	copy(u[6:], sum[:])
	return u.versioned()
}

func (u UUID) versioned() UUID {
	u[6] = u[6]&0x0f | 0x70
	u[8] = u[8]&0x3f | 0x80
	return u
}
