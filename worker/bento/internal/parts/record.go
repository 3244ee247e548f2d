package parts

import (
	"github.com/fxamacker/cbor/v2"

	"github.com/gearbox-project/gearbox/proto"
)

// record is what a dead letter stores, as CBOR. One that cannot be read counts as empty.
type record struct {
	// Payload is the sum of the payload that it is about.
	Payload uint64               `cbor:"1,keyasint"`
	Rounds  int                  `cbor:"2,keyasint"`
	Splits  map[uint64]sentParts `cbor:"3,keyasint"`
}

// sentParts says which parts of one split have gone on.
type sentParts struct {
	Count   int  `cbor:"1,keyasint"`
	Ordered bool `cbor:"2,keyasint,omitempty"`
	// Places has a bit for each part, from the lowest.
	Places []byte `cbor:"3,keyasint"`
	// Sums are those of their bodies. They are left out where they would be too many to store.
	Sums []uint64 `cbor:"4,keyasint,omitempty"`
}

func (s *sentParts) add(place int, sum uint64) {
	if s.Places == nil {
		s.Places = make([]byte, (s.Count+7)/8)
	}
	s.Places[place/8] |= 1 << (place % 8)
	s.Sums = append(s.Sums, sum)
}

func (s sentParts) has(place int) bool {
	return place/8 < len(s.Places) && s.Places[place/8]&(1<<(place%8)) != 0
}

// sentOf returns the places in now of the parts that have gone on. They are known by
// their bodies or, where a mended processor has changed those, by their places.
func (s sentParts) sentOf(now *split) []int {
	if s.Count != len(now.parts) {
		return nil
	}
	unfound := map[uint64]int{}
	for _, sum := range s.Sums {
		unfound[sum]++
	}
	var byBody, byPlace []int
	// Of parts with equal bodies, those in the same places come first.
	for _, inPlace := range []bool{true, false} {
		for i := range now.parts {
			if sum := now.parts[i].sum; s.has(i) == inPlace && unfound[sum] > 0 {
				unfound[sum]--
				byBody = append(byBody, i)
			}
			if inPlace && s.has(i) {
				byPlace = append(byPlace, i)
			}
		}
	}
	if len(byBody) < len(byPlace) && s.Ordered && now.ordered {
		return byPlace
	}
	return byBody
}

func decode(progress []byte) (r record, ok bool) {
	ok = len(progress) > 0 && cbor.Unmarshal(progress, &r) == nil
	return r, ok
}

func (r record) encode() []byte {
	if len(r.Splits) == 0 {
		return nil
	}
	encoded, _ := cbor.Marshal(r) // These types always encode.
	if len(encoded) <= proto.MaxProgress {
		return encoded
	}
	for key, sent := range r.Splits {
		sent.Sums = nil
		r.Splits[key] = sent
	}
	if encoded, _ = cbor.Marshal(r); len(encoded) > proto.MaxProgress {
		return nil
	}
	return encoded
}
