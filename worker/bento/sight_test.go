package bento

import (
	"maps"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// Some of these stay within what they name, and some reach the rest by a side door.
var statements = []string{
	`root = this`, `root = this # all of it`, `root = this.without("a")`, `root = this.without("b.y", "s")`, `root = this.without("\u0062.y")`,
	`root = this.a`, `root = this.keys().sort()`, `root = if this.n > 1 { deleted() }`, `root = if this.n > 1 { this } else { [] }`,
	`root.a.z = 1`, `root.n = this.n + 1`, `root.copy = this`, `root.copy = root`, `root.text = this.string()`, `root.text = root.string()`,
	`root.text = this.copy.string()`, `root.text = json().string()`, `root.text = json("b").string()`, `root.text = b.string()`,
	`root.text = this."b".string()`, `root.text = this.get("b").string()`, `root.text = this.(b | a).string()`, `root.text = this."d.e".string()`,
	`root.text = this.list.map_each(this.string())`, `root.sum = this.n+this.n.number()+this.length()`, `b.z = 2`, `root."d.e".z = 3`,
	`root.text = match { this.n > 1 => this.string(), _ => "small" }`, `root.text = [this.n,this].string()`, "let v = this\nroot.text = $v.string()",
	"root = this.\n  without(\"a\").string()", `root.text = this.n.(n -> this.string())`, `root.meta = this.meta`, `root.size = content().length()`,
	`meta tier = "gold"`, `meta "Content-Type" = "text"`, `meta k1 = deleted()`, `meta k2 = @k1`, `meta = deleted()`, `meta = {"only": "this"}`,
	`root.m = @`, `root.m = @k2`, `root.m = meta("k1")`, `root.m = meta("k" + "1")`, `root.m = metadata()`, `root.m = meta("")`, `root.m = @."k1"`,
	`root.m = @flux_port`, `root.m = meta("trace_id")`, `root.m = root_meta("tier")`, `root.m = metadata(key: "k2")`, `root.m = [@k1,@]`,
}

var documents = []string{
	`{"n": 1, "a": {"y": [1, 2], "x": "é\u00e9"}, "b": {"y": {}, "x": 1.50, "x": 2}, "d.e": {"q": 1}, "list": [{"k": 1}], "s": "t"}`,
	`{"n":2,"zz":[{"b":1,"a":null}],"meta":{"b":true,"a":[ ]}}`, `{"n":2,"zz":[1,}`, `[{"b":1,"a":2}]`, `{}`, `text`,
}

func TestShortcutGivesWhatTheEngineGives(t *testing.T) {
	id := proto.UUID{1}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			processors := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) config.Processor {
				lines := rapid.SliceOfN(rapid.SampledFrom(statements), 1, 3).Draw(t, "statements")
				return config.Processor{Mapping: strings.Join(lines, "\n") + "\n", Mutates: rapid.Bool().Draw(t, "mutates")}
			}), 1, 2).Draw(t, "processors")
			item := &proto.Item{Port: "in", Message: proto.Message{
				ID: id, Body: []byte(rapid.SampledFrom(documents).Draw(t, "document")),
				Meta: map[string]string{"k1": "one", "k2": "two", "other": "three", "Content-Type": "json"},
			}}
			compareWithEngine(t, newChain(nil, processors, bloblang.GlobalEnvironment()), item)
		}
	})
}

func compareWithEngine(t *rapid.T, c *chain, item *proto.Item) {
	if !c.pure {
		t.Fatal("the mappings do not parse, or were not taken for pure")
	}
	got, left, ok := c.shortcut(item, "out", new([]byte))
	if !ok {
		return // The engine gets it.
	}
	who := identityOf(&item.Message)
	msg := messageOf(item, who)
	for i := 0; i < len(c.mappings) && msg != nil; i++ {
		var err error
		if m := c.mappings[i]; m.mutates {
			msg, err = msg.BloblangMutate(m.executor)
		} else {
			msg, err = msg.BloblangQuery(m.executor)
		}
		if err != nil {
			t.Fatalf("the shortcut passed what the engine fails with %v", err)
		}
	}
	if kept := left == 0; kept != (msg != nil) {
		t.Fatalf("the shortcut kept the message: %v", kept)
	} else if !kept {
		return
	}
	want := outputOf(msg, "out", &item.Message, who)
	lineage := proto.NewLineage(item.Message, "gear", 1)
	if got, want := lineage.Message(0, &got), lineage.Message(0, &want); string(got.Body) != string(want.Body) || !maps.Equal(got.Meta, want.Meta) {
		t.Fatalf("the shortcut gave %s %v, and the engine %s %v", got.Body, got.Meta, want.Body, want.Meta)
	}
}

func TestUsualMappingsSeeOnlyWhatTheyName(t *testing.T) {
	s := sightOf([]mapping{{text: "root = this\nroot.card = this.card.slice(-4)\nmeta tier = @plan"}})
	if !s.seesField("card") || s.seesField("items") || s.wholeMeta {
		t.Fatalf("sight = %+v", s)
	}
}
