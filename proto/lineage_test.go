package proto

import (
	"maps"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"
)

// derive returns the messages that a gear's outputs of one input become.
func derive(input Message, gear string, outputs ...Output) []Message {
	lineage := NewLineage(input, gear, len(outputs))
	messages := make([]Message, len(outputs))
	for i, out := range outputs {
		out.Meta = maps.Clone(out.Meta)
		messages[i] = lineage.Message(i, &out)
	}
	return messages
}

func TestALoneOutputIsStillItsInput(t *testing.T) {
	input := Message{ID: idA, Body: []byte("in"), Meta: map[string]string{"k": "v"}}
	equal(t, "unchanged", derive(input, "g", Output{Unchanged: true})[0], input)
	equal(t, "new body", derive(input, "g", Output{Body: []byte("out")})[0], Message{ID: idA, Body: []byte("out"), Meta: input.Meta})
}

func TestClearedMetadataKeepsWhatStandsForAField(t *testing.T) {
	fields := Message{ID: idA}.WithMeta(MetaTraceID, "abc", MetaRefID, idB.String(), MetaPath, "[]")
	equal(t, "output", derive(fields.WithMeta("k", "v"), "g", Output{Meta: map[string]string{}})[0], fields)
}

func TestAnOutputMayChooseItsID(t *testing.T) {
	input := Message{ID: idA}
	out := derive(input, "g", Output{Meta: map[string]string{MetaID: idB.String()}})[0]
	e := out.Envelope(false)
	equal(t, "id, trace and metadata", []any{e.ID, e.Trace, len(e.Meta)}, []any{idB, input.TraceID(), 0})

	for _, notAnID := range []string{"order-7", UUID{}.String()} {
		out = derive(input, "g", Output{Meta: map[string]string{MetaID: notAnID}})[0]
		equal(t, "id", out.ID, idA)
	}
}

func TestSeveralOutputsGetDistinctStableIDs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		input := Message{ID: NewUUID(time.Now()), Meta: metas.Draw(t, "meta")}
		if rapid.Bool().Draw(t, "was split before") {
			input = input.WithMeta(MetaRefID, idB.String(), MetaTraceID, "abc")
		}
		before := maps.Clone(input.Meta)
		// A gear may hand back all the metadata that it saw, its input's ID included.
		echo := input.WithMeta(MetaID, input.ID.String()).Meta
		outputs := rapid.SliceOfN(rapid.SampledFrom([]Output{{}, {Meta: map[string]string{}}, {Meta: echo}}), 2, 40).Draw(t, "outputs")

		children := derive(input, "split", outputs...)
		equal(t, "replay", derive(input, "split", outputs...), children)
		seen := map[UUID]bool{input.ID: true}
		for _, child := range append(children, derive(input, "other", outputs...)...) {
			e := child.Envelope(false)
			equal(t, "id is taken", seen[e.ID], false)
			seen[e.ID] = true
			equal(t, "ref, trace and version", []any{e.RefID, e.Trace, uuid.UUID(e.ID).Version()}, []any{input.ID, input.TraceID(), uuid.Version(7)})
		}
		equal(t, "the input's metadata", input.Meta, before)
	})
}

func TestNewUUIDIsVersion7(t *testing.T) {
	now := time.UnixMilli(1_700_000_000_123)
	id := uuid.UUID(NewUUID(now))
	equal(t, "version, variant and time", []any{id.Version(), id.Variant(), time.Unix(id.Time().UnixTime())}, []any{uuid.Version(7), uuid.RFC4122, now})
	equal(t, "repeats", NewUUID(now) == UUID(id), false)
}
