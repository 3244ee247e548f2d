package fastjson

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
)

func all(string) bool { return true }

func standardDecode(text []byte) any {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if !json.Valid(text) || decoder.Decode(&value) != nil {
		return nil
	}
	switch value.(type) {
	case map[string]any, []any:
		return value
	}
	return nil
}

func assertEncodesAsStandard(t *testing.T, value any) {
	t.Helper()
	var want bytes.Buffer
	encoder := json.NewEncoder(&want)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	got, ok := Append([]byte("before"), value)
	if ok != (err == nil) || string(got) != "before"+strings.TrimSuffix(want.String(), "\n") {
		t.Fatalf("Append(%#v) = %q, %v; encoding/json gives %q, %v", value, got, ok, &want, err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		`{}`, `[]`, ` [1, -0.5e+3, true, false, null] `, `{"a":{"b":["c"]},"a":2}`, `{"long plain key here":"é\n\u00e9\ud83d\ude00\ud800"}`,
		`{"k": { "b" : [1 , true,{"\u0061":1,"a":"\/"}], "a":null , "b":{} }, "l":[ ]}`, `{"k":{"a":1,}}`, `{"k":[1}}`,
		`[01]`, `[1.]`, `[-]`, `[1,]`, `{"a":1,}`, `{"a" 1}`, `[] []`, `"text"`, "[\"\xff\"]", "[\"tab\there\"]", `["\`, `[tru]`, "[]\x00", "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		got, want := Decode(text, all), standardDecode(text)
		if got == nil && bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxDepth {
			return
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("Decode(%q) = %#v; encoding/json gives %#v", text, got, want)
		}
		assertEncodesAsStandard(t, want)
		whole, _ := Append(nil, want)
		if lazy, _ := Append(nil, Decode(text, func(string) bool { return false })); !bytes.Equal(lazy, whole) {
			t.Fatalf("%q left as text comes out as %s, not %s", text, lazy, whole)
		}
	})
}

func FuzzAppend(f *testing.F) {
	f.Add("plain <&> text of some length", 1.5, int64(-7))
	f.Add("\"\\\n\t\x00\x7f\u2028é\ufffd\xff", 1e21, int64(math.MinInt64))
	f.Add("12e3", 1e-7, int64(0))
	f.Add("", math.NaN(), int64(1))
	f.Fuzz(func(t *testing.T, text string, fraction float64, whole int64) {
		for _, value := range []any{
			text, fraction, whole, json.Number(text), []byte(text), uint64(whole), float32(fraction), time.Unix(whole, 0).UTC(),
			map[string]any(nil), []any(nil),
		} {
			assertEncodesAsStandard(t, map[string]any{text: value, "b": []any{value}, "a": nil})
		}
	})
}

func TestDecodeDeclinesDeepNesting(t *testing.T) {
	if Decode([]byte(strings.Repeat("[", 1e6)+strings.Repeat("]", 1e6)), all) != nil {
		t.Fatal("a million levels were decoded")
	}
}
