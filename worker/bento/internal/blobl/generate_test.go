package blobl

import (
	"regexp"
	"strings"

	"pgregory.net/rapid"
)

// statements are whole ones. Some stay within what they name, and some reach the rest by a side door.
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

// grammar has the forms of each placeholder: Statement, Query, Leaf, Field, a Gap of any kind, and a line's End.
var grammar = map[string][]string{
	"S": {
		`root = <Q>`, `root.out = <Q>`, `root.<F> = <Q>`, `root.<F>.z = <Q>`, `b.z = <Q>`, `root.<F> = deleted()`, `let v = <Q>`,
		`meta k1 = <Q>`, `meta "k2"= <Q>`, `root.out = (<Q>).string().catch("failed")`, `root = this`, `elsewhere = <Q>`, `if = <Q>`,
		`if <Q> != 1<G>{<G><S><E><S><G>}`, `if n == 1 { <S> }<G>else if n == 2 {}<G>else<G>{ <S> }`,
	},
	"Q": {
		`<L>`, `<L>`, `<L>`, `(<G><Q><G>)`, `[<G><Q>,<G><Q><G>]`, `[<Q> ,]`, `{<G>"k" :<G><Q>,<G>}`, `{s: <Q>}`, `<Q> |<G><Q>`, `<Q> == <Q>`,
		`<Q>.<G><F>`, `<Q>.<F>`, `<Q>.string()`, `<Q>.type()`, `<Q>.(<Q>)`, `<Q>.(x -> <Q>)`, `<Q>.(y -> <Q>)`, `(_ -> <Q>)`, `<Q>.or(<Q>)`,
		`<Q>.catch(<Q>)`, `throw("no").catch(<Q>)`, `[<Q>].map_each(<Q>)`, `[<Q>].map_each(x -> <Q>)`, `[1].fold(<Q>, <Q>)`,
		`[1].fold(query: <Q>,<G>initial:<Q>)`, `[1].filter(<Q> != 1)`, `[1, 2].sort_by(<Q>.string())`, `[1].append(<Q>)`,
		`<Q>.without("a", "b.y")`, `<Q>.with("a")`, `<Q>.get("b.y")`, `<Q>.exists("a.y")`, `<Q>.apply("m")`, `<Q>.apply("m" + "".string())`,
		`if <Q> != 1 {<G><Q><G>}`, `if n == 1 { <Q> }<G>else if false { 1 } else<G>{ <Q> }`, `!(<Q> == 1)`, `-<G>n * 2 - -1.5 <= 1 || true`,
		`match <G>{<G><Q> => <Q>,<G>_=><Q><G>}`, `match <Q><G>{ 1 => <Q><E>_ => <Q> }`, `match {"a": <Q>} { _ => <Q> }`, `<Q>.from(0)`,
	},
	"L": {
		`this`, `this`, `root`, `this.<F>`, `root.<F>`, `a`, `b`, `x`, `y`, `1`, `null`, `"#;\""`, `"""a"` + "\n" + `"""`, `$v`, `{"q": 1}`,
		`json()`, `json("b.y")`, `json("d~1e")`, `@k1`, `@"other"`, `meta("k2")`, `errored()`,
	},
	"F": {`a`, `b`, `n`, `s`, `"d.e"`, `list`, `x`, `y`, `0`},
	"G": {"", "", " ", "\t", "\n", " # this @ content()\n"},
	"E": {"\n", " \r\n", "\n\n ", " # why\n"},
}

var placeholder = regexp.MustCompile(`<[A-Z]>`)

func expand(t *rapid.T, form string, depth int) string {
	return placeholder.ReplaceAllStringFunc(form, func(found string) string {
		forms := grammar[found[1:2]]
		if depth <= 0 && (found == "<Q>" || found == "<S>") {
			forms = forms[:1]
		}
		// A remainder spreads the choices, where rapid would favour the first.
		return expand(t, forms[rapid.Uint32().Draw(t, found)%uint32(len(forms))], depth-1)
	})
}

func drawMapping(t *rapid.T) string {
	if rapid.IntRange(0, 3).Draw(t, "sort") == 0 {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(statements), 1, 3).Draw(t, "statements"), "\n") + "\n"
	}
	forms := []string{"<S>", "<G><Q><G>", "root = this<E><S>", "let v = 1<E><S><E><S><G>"}
	mapping := expand(t, rapid.SampledFrom(forms).Draw(t, "form"), rapid.IntRange(1, 3).Draw(t, "depth"))
	if strings.Contains(mapping, ".apply(") {
		// A map that applied itself would never end.
		body := expand(t, "<Q>", 1)
		if !strings.Contains(body, ".apply(") {
			return "map m {\n root = " + body + "\n}\n" + mapping
		}
	}
	return mapping
}
