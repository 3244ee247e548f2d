package proto

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/google/uuid"
)

func usualEnvelopes() []*Envelope {
	hop := Hop{Gear: UUID{1, 15: 0xab}, Port: UUID{7: 2}, Time: 1 << 60}
	return []*Envelope{
		{Meta: map[string]string{}, Raw: []byte{}, Path: []Hop{}},
		{ID: UUID{1}, RefID: UUID{2}, SrcID: UUID{3}, Trace: "ab", Meta: map[string]string{"b": "é", "aa": ""}, Flags: 300, Raw: []byte("body"), Path: []Hop{hop, hop}, TS: 5},
		{Meta: map[string]string{}, Path: []Hop{{Time: -1 << 63}}, TS: -1},
	}
}

// agreesWithTheLibrary holds for any bytes: what is read or written by hand is what the library would have.
func agreesWithTheLibrary(t *testing.T, data []byte) {
	var want, again Envelope
	err := decMode.Unmarshal(data, &want)
	if got := parseUsualEnvelope(data); got != nil && (err != nil || !reflect.DeepEqual(*got, want)) {
		t.Fatalf("%x: read %+v, but the library gives %+v, %v", data, *got, want, err)
	}
	if err != nil || len(want.Data) > 0 || want.Meta == nil || want.Data == nil {
		return
	}
	written := want.appendUsual(nil)
	if err := decMode.Unmarshal(written, &again); err != nil || !reflect.DeepEqual(again, want) || len(written) > want.usualSize() {
		t.Fatalf("%+v: wrote %x, which reads as %+v, %v", want, written, again, err)
	}
	var hops []hopJSON
	for _, hop := range want.Path {
		hops = append(hops, hopJSON{uuid.UUID(hop.Gear), uuid.UUID(hop.Port), hop.Time})
	}
	if len(hops) > 0 && pathJSON(want.Path) != string(must(json.Marshal(hops))) {
		t.Fatalf("%+v as JSON: %s", want.Path, pathJSON(want.Path))
	}
}

func TestTheUsualLayoutAgreesWithTheLibrary(t *testing.T) {
	if parseUsualEnvelope(must(usualEnvelopes()[1].Marshal())) == nil {
		t.Error("our own envelope is not read as a usual one")
	}
	for _, e := range usualEnvelopes() {
		data := must(e.Marshal())
		for n := range len(data) + 1 {
			agreesWithTheLibrary(t, data[:n])
		}
		eachWithAnOddity(data, func(odd []byte) { agreesWithTheLibrary(t, odd) })
	}
}

func FuzzUsualLayout(f *testing.F) {
	for _, e := range usualEnvelopes() {
		f.Add(must(e.Marshal()))
	}
	f.Fuzz(agreesWithTheLibrary)
}
