package msgpackdoc

import (
	"encoding/hex"
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
)

func TestFormat(t *testing.T) {
	got, err := Format(map[string]any{
		"b": []any{json.Number("300"), json.Number("2.0"), json.Number("18446744073709551615")},
		"a": []any{int64(1), []byte("s"), nil},
	})
	want := "82a16193d30000000000000001c40173c0" + "a16293cd012ccb4000000000000000cfffffffffffffffff"
	if err != nil || hex.EncodeToString(got) != want {
		t.Errorf("got %x, %v; want %s", got, err, want)
	}
}

func TestParse(t *testing.T) {
	data, _ := hex.DecodeString("81a16197ffcd012cca3dcccccdc40173cfffffffffffffffff9080")
	want := map[string]any{"a": []any{int64(-1), int64(300), 0.1, []byte("s"), uint64(math.MaxUint64), []any{}, map[string]any{}}}
	got, err := Parse(data)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestParseRefuses(t *testing.T) {
	for name, text := range map[string]string{
		"nothing":              "",
		"a number as a key":    "810102",
		"an unknown extension": "d40501",
		"a short array":        "ddffffffff01",
		"a short map":          "dfffffffffa16101",
		"short bytes":          "c6ffffffff01",
		"deep nesting":         strings.Repeat("91", 2*maxDepth) + "01",
	} {
		data, _ := hex.DecodeString(text)
		if _, err := Parse(data); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
