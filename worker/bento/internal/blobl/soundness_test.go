package blobl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"
)

// documents have their fields as JSON.
var documents = []map[string]string{
	{"n": "1", "a": `{"y":[1,2],"x":"é"}`, "b": `{"y":{},"x":1.50}`, "d.e": `{"q":1}`, "list": `[{"k":1}]`, "s": `"t"`, "x": `{"a":3}`, "y": "[4]"},
	{"n": "2", "zz": `[{"b":1,"a":null}]`, "meta": `{"b":true}`, "b": `{"a":{"y":5}}`},
	{"q": "1"},
}

var metadata = map[string]string{"k1": "one", "k2": "two", "other": "three", "Content-Type": "json"}

const hidden = `"hidden"`

type step struct {
	executor *bloblang.Executor
	mutates  bool
}

type result struct {
	// end is set if no message came out.
	end  string
	body string
	meta map[string]string
}

func encode(document map[string]string, space string) string {
	fields := map[string]json.RawMessage{}
	for key, value := range document {
		fields[key] = json.RawMessage(value)
	}
	text, _ := json.Marshal(fields)
	return strings.ReplaceAll(string(text), `":`, `":`+space)
}

func run(steps []step, body string, meta map[string]string) result {
	msg := service.NewMessage([]byte(body))
	for key, value := range meta {
		msg.MetaSetMut(key, value)
	}
	for _, s := range steps {
		var err error
		if s.mutates {
			msg, err = msg.BloblangMutate(s.executor)
		} else {
			msg, err = msg.BloblangQuery(s.executor)
		}
		if err != nil || msg == nil {
			return result{end: fmt.Sprint("failed: ", err != nil)}
		}
	}
	out, _ := msg.AsBytes()
	if compact := new(bytes.Buffer); json.Compact(compact, out) == nil {
		out = compact.Bytes()
	}
	r := result{body: string(out), meta: map[string]string{}}
	_ = msg.MetaWalk(func(key, value string) error {
		r.meta[key] = value
		return nil
	})
	return r
}

func (r result) equals(other result) bool {
	return r.end == other.end && r.body == other.body && maps.Equal(r.meta, other.meta)
}

// reveal puts a field's value back, if it is still hidden under its own name.
func (r result) reveal(key, value string) result {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(r.body), &fields) == nil && string(fields[key]) == hidden {
		r.body = strings.Replace(r.body, fmt.Sprintf("%q:%s", key, hidden), fmt.Sprintf("%q:%s", key, value), 1)
	}
	return r
}

// sortKeys makes a result that the engine has encoded comparable with one that it has not.
func (r result) sortKeys() result {
	var value any
	if json.Unmarshal([]byte(r.body), &value) == nil {
		text, _ := json.Marshal(value)
		r.body = string(text)
	}
	return r
}

func TestWhatIsUnseenChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			var steps []step
			var facts Facts
			var texts []string
			for range rapid.IntRange(1, 2).Draw(t, "steps") {
				text := drawMapping(t)
				if executor, err := bloblang.Parse(text); err == nil {
					steps = append(steps, step{executor, rapid.Bool().Draw(t, "mutates")})
					facts, texts = facts.With(Mapping(text)), append(texts, text)
				}
			}
			document := rapid.SampledFrom(documents).Draw(t, "document")
			if problem := checkUnseen(steps, facts, document); problem != "" {
				t.Fatalf("%q: %s", texts, problem)
			}
		}
	})
}

func checkUnseen(steps []step, facts Facts, document map[string]string) (problem string) {
	body := encode(document, "")
	want := run(steps, body, metadata)
	if got := run(steps, encode(document, " "), metadata); !facts.ReadsBytes() && !got.equals(want) {
		return fmt.Sprintf("spaces make %v of %v", got, want)
	}
	for key, value := range document {
		if facts.SeesField(key) {
			continue
		}
		changed := maps.Clone(document)
		changed[key] = hidden
		if got := run(steps, encode(changed, ""), metadata).reveal(key, value); !got.sortKeys().equals(want.sortKeys()) {
			return fmt.Sprintf("the field %s makes %v of %v", key, got, want)
		}
	}
	for key, value := range metadata {
		if facts.SeesMeta(key) {
			continue
		}
		fewer := maps.Clone(metadata)
		delete(fewer, key)
		got := run(steps, body, fewer)
		if got.end == "" {
			got.meta[key] = value
		}
		if !got.equals(want) {
			return fmt.Sprintf("the key %s makes %v of %v", key, got, want)
		}
	}
	if !facts.SetsMeta() && want.end == "" && !maps.Equal(want.meta, metadata) {
		return fmt.Sprintf("the metadata became %v", want.meta)
	}
	if facts.ReadsDocument() || facts.ReadsBytes() || mutates(steps) {
		return ""
	}
	got := run(steps, "text", metadata)
	if got.body == "text" && want.body == body {
		got.body = body // No mapping set the root.
	}
	if !got.equals(want) {
		return fmt.Sprintf("a body that is not JSON makes %v of %v", got, want)
	}
	return ""
}

func mutates(steps []step) bool {
	for _, s := range steps {
		if s.mutates {
			return true
		}
	}
	return false
}
