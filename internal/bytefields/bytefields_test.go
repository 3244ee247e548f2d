package bytefields

import (
	"encoding/json"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

func values(depth int) *rapid.Generator[any] {
	leaves := rapid.SampledFrom([]any{nil, true, "", "/w==", "text", []byte{}, []byte{0xff}, json.Number("1")})
	if depth == 0 {
		return leaves
	}
	inner := values(depth - 1)
	return rapid.OneOf(leaves, rapid.SliceOfN(inner, 0, 3).AsAny(), rapid.MapOfN(rapid.SampledFrom([]string{"", "0", "a.b", `"é`}), inner, 0, 3).AsAny())
}

func TestADocumentComesBackFromJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		document := []any{values(3).Draw(t, "value")}
		text, _ := json.Marshal(document)
		fields, got := Of(document), Parse(text)
		fields.Decode(got)
		if !reflect.DeepEqual(got, any(document)) {
			t.Fatalf("%s with %s gave %#v", text, fields, got)
		}
		if after := fields.After(text, append([]byte(" "), text...)); after != fields {
			t.Fatalf("a space turned %s into %s", fields, after)
		}
	})
}

// A worker may send any outline with any body.
func FuzzDecodeChangesNoStructure(f *testing.F) {
	f.Add(`{"a":{"-1":true,"9":true,"0":{"b":true}},"c":true,"d":true}`, `{"a":["/w=="],"c":"not base64"}`)
	f.Fuzz(func(t *testing.T, outline, body string) {
		document := Parse([]byte(body))
		Fields(outline).Decode(document)
		if _, err := json.Marshal(document); err != nil {
			t.Fatal(err)
		}
	})
}
