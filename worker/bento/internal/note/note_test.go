package note_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
)

func TestMetadataKeepsItsTypeAndTheEnginesSpelling(t *testing.T) {
	for _, value := range []any{
		"1", "", "hex:00", "\xff", int64(-3), uint64(1 << 63), 1e21, json.Number("1.50"), true, nil, []byte("hex:00"), []byte{0xff},
		time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC), []any{"<", json.Number("1")}, map[string]any{"a": nil},
	} {
		for _, key := range []string{"", "a key%", "header"} {
			msg := service.NewMessage(nil)
			msg.MetaSetMut(key, value)
			item := note.Item(msg, "")
			if got := note.Parse(item.Note).Value(key, item.Meta[key]); !reflect.DeepEqual(got, value) {
				t.Errorf("%#v came back as %#v, by the note %q", value, got, item.Note)
			}
			_ = msg.MetaWalk(func(_, text string) error {
				if text != item.Meta[key] && text != "\xff" {
					t.Errorf("%#v travels as %q, and the engine spells it %q", value, item.Meta[key], text)
				}
				return nil
			})
		}
	}
}

func TestStoredNotesStillRead(t *testing.T) {
	n := note.Parse("rinput.broker.inputs.1 xinput.processors.0 ioffset Qlater bis+set")
	if n.Route != "input.broker.inputs.1" || n.FailedAt() != "input.processors.0" || n.Value("offset", "7") != int64(7) ||
		n.Value("is set", "true") != true || n.Value("later", "1") != "1" || n.Value("csv_row", "1") != "1" || n.Value("offset", "x") != "x" {
		t.Errorf("it reads as %+v", n)
	}
	empty := note.Parse("")
	if empty.Value("csv_row", "1") != int64(1) || empty.Value("mod_time_unix", "2") != int64(2) || !reflect.DeepEqual(empty.Value("header", `["a"]`), []any{"a"}) {
		t.Errorf("the empty note reads as %+v", empty)
	}
}

func TestEncoderSharesOnlyMetadataThatIsTheSame(t *testing.T) {
	encoder := note.Encoder{Route: "r"}
	encode := func(value any, err error) proto.Item {
		msg := service.NewMessage(nil)
		msg.SetStructured(value)
		msg.MetaSetMut("k", value)
		msg.SetError(err)
		return encoder.Item(msg)
	}
	first, same, text, failed := encode(1, nil), encode(1, nil), encode("1", nil), encode("1", errors.New("no"))
	if !proto.SameMeta(first.Meta, same.Meta) || first.Note != "rr ik" || text.Note != "rr" || failed.Meta[proto.MetaError] != "no" || len(text.Meta) != 1 {
		t.Errorf("the items are %+v", []proto.Item{first, same, text, failed})
	}
	if string(first.Body) != "1" || string(text.Body) != `"1"` {
		t.Errorf("the bodies are %s and %s", first.Body, text.Body)
	}
}

func FuzzNotes(f *testing.F) {
	f.Add("ra%20b jk", "k", "[1]")
	f.Add("% Yk -", "k", "hex:0")
	f.Fuzz(func(t *testing.T, text, key, value string) {
		note.Parse(text).Value(key, value)
		msg := service.NewMessage(nil)
		msg.MetaSetMut(key, []byte(value))
		item := note.Item(msg, text)
		n := note.Parse(item.Note)
		if got, _ := n.Value(key, item.Meta[key]).([]byte); n.Route != text || (len(item.Meta) > 0 && string(got) != value) {
			t.Errorf("the note %q gave the route %q and the value %q", item.Note, n.Route, got)
		}
	})
}
