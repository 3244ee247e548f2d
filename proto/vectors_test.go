package proto

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"testing"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line, parsed later, can override it
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

type vector struct {
	Name, Hex          string
	Meaning            json.RawMessage
	Canonical, Invalid bool
}

func (v vector) bytes() []byte { return must(hex.DecodeString(v.Hex)) }

func vectors() (all struct{ Frames, Envelopes []vector }) {
	if err := json.Unmarshal(must(os.ReadFile("testdata/vectors.json")), &all); err != nil {
		panic(err)
	}
	return all
}

func equal[T any](t interface {
	Helper()
	Fatalf(string, ...any)
}, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

type object = map[string]any

// jsonOf spells JSON one way, so that equal meanings are equal strings.
func jsonOf(value any) string {
	decoder := json.NewDecoder(bytes.NewReader(must(json.Marshal(value))))
	decoder.UseNumber()
	var plain any
	if err := decoder.Decode(&plain); err != nil {
		panic(err)
	}
	return string(must(json.Marshal(plain)))
}

// generic decodes CBOR with none of this package's types, into the form of a meaning.
func generic(data []byte) any {
	var value any
	if err := anyKeysMode.Unmarshal(data, &value); err != nil {
		panic(err)
	}
	return hexed(value)
}

func hexed(value any) any {
	switch v := value.(type) {
	case []byte:
		return hex.EncodeToString(v)
	case []any:
		for i := range v {
			v[i] = hexed(v[i])
		}
	case map[any]any:
		fields := object{}
		for key, element := range v {
			fields[fmt.Sprint(key)] = hexed(element)
		}
		return fields
	}
	return value
}

// meaningOf describes a frame as the vectors do.
func meaningOf(frame Frame) string {
	var fields object
	switch f := frame.(type) {
	case *Deliver:
		fields = object{"id": f.ID, "messages": itemMeanings(f.Items)}
	case *Emit:
		fields = object{"id": f.ID, "messages": itemMeanings(f.Items)}
		setIf(len(f.Keep) > 0, fields, "keep", f.Keep)
	case *Result:
		fields = object{"id": f.ID, "answers": answerMeanings(f.Answers)}
	case *Unknown:
		fields = object{"unknown": true}
	default:
		fields = generic(must(encMode.Marshal(f))).(object)
	}
	fields["kind"] = frame.Kind()
	return jsonOf(fields)
}

func setIf(present bool, fields object, key string, value any) {
	if present {
		fields[key] = generic(must(encMode.Marshal(value)))
	}
}

func itemMeanings(items []Item) []object {
	meanings := []object{}
	for _, item := range items {
		fields := object{"body": hex.EncodeToString(item.Body), "port": item.Port}
		setIf(!item.ID.IsZero(), fields, "flux_id", item.ID)
		setIf(len(item.Meta) > 0, fields, "meta", item.Meta)
		setIf(item.Note != "", fields, "note", []byte(item.Note))
		setIf(item.Joins, fields, "joins", true)
		setIf(item.Again, fields, "again", true)
		setIf(item.Progress != nil, fields, "progress", item.Progress)
		setIf(item.Failure != nil, fields, "failure", item.Failure)
		meanings = append(meanings, fields)
	}
	return meanings
}

func answerMeanings(answers []Answer) []object {
	meanings := []object{}
	for _, answer := range answers {
		outputs := []object{}
		for _, out := range answer.Outputs {
			fields := object{"body": nil, "port": out.Port}
			setIf(!out.Unchanged, fields, "body", out.Body)
			setIf(out.Meta != nil, fields, "meta", out.Meta)
			outputs = append(outputs, fields)
		}
		fields := object{"outputs": outputs}
		setIf(answer.Failure != nil, fields, "failure", answer.Failure)
		meanings = append(meanings, fields)
	}
	return meanings
}

// decoded reports whether there is a meaning to check, given the decoder's verdict on v.
func (v vector) decoded(t *testing.T, err error) bool {
	t.Helper()
	if v.Invalid != (err != nil) {
		t.Fatalf("invalid is %v, and the error is %v", v.Invalid, err)
	}
	return err == nil
}

func TestFrameVectors(t *testing.T) {
	for _, v := range vectors().Frames {
		t.Run(v.Name, func(t *testing.T) {
			var sent bytes.Buffer
			conn := NewConn(bytes.NewReader(v.bytes()), &sent, MaxFrame(DefaultMaxMessage))
			frame, err := conn.Recv()
			if errors.Is(err, io.EOF) {
				t.Fatalf("a bad frame passes for the end of the stream: %v", err)
			}
			if !v.decoded(t, err) {
				return
			}
			equal(t, "meaning", meaningOf(frame), jsonOf(v.Meaning))
			if v.Canonical {
				equal(t, "error", conn.Send(frame), nil)
				equal(t, "encoding", hex.EncodeToString(sent.Bytes()), v.Hex)
			}
		})
	}
}

func TestEnvelopeVectors(t *testing.T) {
	for _, v := range vectors().Envelopes {
		t.Run(v.Name, func(t *testing.T) {
			e, err := ParseEnvelope(v.bytes())
			if !v.decoded(t, err) {
				return
			}
			encoded := must(e.Marshal())
			equal(t, "meaning", jsonOf(generic(encoded)), jsonOf(v.Meaning))
			if v.Canonical {
				equal(t, "encoding", hex.EncodeToString(encoded), v.Hex)
			}
		})
	}
}

func TestEveryKindInTheSpecHasACanonicalVector(t *testing.T) {
	specified, covered := map[string]bool{}, map[string]bool{}
	for _, rule := range regexp.MustCompile(`(?m)^\w+ = \["(\w+)",`).FindAllSubmatch(must(os.ReadFile("frames.cddl")), -1) {
		specified[string(rule[1])] = true
	}
	for _, v := range vectors().Frames {
		if v.Canonical {
			covered[must(ParseFrame(v.bytes()[4:])).Kind()] = true
		}
	}
	equal(t, "kinds", covered, specified)
}
