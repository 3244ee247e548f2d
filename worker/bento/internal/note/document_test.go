package note_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
)

func documents(depth int) *rapid.Generator[any] {
	leaves := rapid.SampledFrom([]any{"aGk=", "2020-01-02T03:04:05Z", true, []byte("hi"), []byte{0xff}, time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC)})
	if depth == 0 {
		return leaves
	}
	keys := rapid.SampledFrom([]string{"", "0", "a", "a/b", "a b", "%2F", "+"})
	return rapid.OneOf(rapid.MapOfN(keys, documents(depth-1), 1, 3).AsAny(), rapid.SliceOfN(documents(depth-1), 1, 3).AsAny())
}

func TestDocumentKeepsItsBytesAndTimestamps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var encoder note.Encoder
		for range 3 {
			want := documents(rapid.IntRange(1, 4).Draw(t, "depth")).Draw(t, "document")
			msg := service.NewMessage(nil)
			msg.SetStructured(want)
			item := encoder.Item(msg)
			var plain any
			if err := json.Unmarshal(item.Body, &plain); err != nil {
				t.Fatal(err)
			}
			if got := note.Parse(item.Note).Retype(plain); !reflect.DeepEqual(got, want) {
				t.Fatalf("%v came back as %v, by the note %q", want, got, item.Note)
			}
		}
	})
}
