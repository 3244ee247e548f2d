package differential

import "strings"

// Nothing here depends on the time, or on the order in which the engine walks an object.
var (
	documentQueries = []string{
		`this`, `this.a`, `this.b`, `this.id`, `this.name`, `this.user`, `this.user.name`, `this.items`, `this.missing`, `this.items.0.a`,
		`json()`, `json("user.b")`, `this.get("b")`, `this.(b | a | "neither")`, `this.without("b", "user.name")`, `this.keys()`, `this.type()`,
		`this.a + 1`, `this.a * this.id`, `this.a / 3`, `this.a.number().catch(-1)`, `this.a.string()`, `this.a.type()`, `this.a == this.b`,
		`this.b.string()`, `this.string()`, `this.format_json(no_indent: true)`, `this.exists("user.b")`, `this.length()`,
		`this.name.uppercase()`, `this.name.length()`, `this.name.bytes()`, `this.name.slice(0, 1)`, `this.name.parse_json().catch(null)`,
		`this.items.map_each(item -> item.a)`, `this.items.filter(item -> item.id > 3)`, `this.items.index(-1).catch(deleted())`,
		`this.user.merge({"b": this.a})`, `this.assign({"user": {"seen": true}})`, `[this.a, this.b]`, `{"was": this, "<&>": "\u2028"}`,
		`null`, `"text"`, `""`, `1.0`, `1000000.0 * 1000000.0 * 1000000000.0`, `[]`, `{}`,
		`match this.b.type() { "object" => this.b, "string" => this.b + "!", _ => nothing() }`,
	}
	otherQueries = []string{
		`content()`, `content().string()`, `content().length()`, `content().hash("sha1").encode("hex")`, `content().parse_json()`,
		`@n`, `@tag`, `@kept`, `@kept.type()`, `meta("tag")`, `metadata("kept")`, `@`, `@flux_id`, `@.keys()`,
		`error()`, `errored()`, `error().or("fine")`, `batch_index()`, `batch_size()`,
	}
	documentConditions = []string{
		`this.id % 2 == 0`, `this.id % 5 == 0`, `this.a > 1`, `this.b.type() == "object"`, `this.exists("user")`, `this.name.contains("x")`, `this.b`,
	}
	otherConditions = []string{
		`content().length() % 3 == 0`, `@tag == "red"`, `@n.number().catch(0) % 4 == 1`, `errored()`, `!errored()`, `batch_index() == 1`,
	}
	targets = []string{`root.a`, `root.b`, `root.out`, `root.user.name`, `root.out.deep`, `root.items`, `root."x.y"`, `root`}
)

// bloblang generates mappings and checks.
type bloblang struct {
	dice
	// documentOnly has them read nothing but the parsed body, which leaves a worker the most room for shortcuts.
	documentOnly bool
}

func (d bloblang) query() string     { return d.oneOf(documentQueries, otherQueries) }
func (d bloblang) condition() string { return d.oneOf(documentConditions, otherConditions) }

func (d bloblang) oneOf(ofDocument, others []string) string {
	if !d.documentOnly && d.oneIn(2) {
		return pick(d.dice, others...)
	}
	return pick(d.dice, ofDocument...)
}

func (d bloblang) statement() string {
	target := pick(d.dice, targets...)
	switch d.roll(16) {
	case 0:
		return "root = this"
	case 1:
		return "root.moved = this.user\nroot.user = deleted()"
	case 2:
		return pick(d.dice, "root.a", "root.user.b", "root.items.0", "meta tag", "meta") + " = deleted()"
	case 3:
		return "root = if " + d.condition() + " { deleted() }"
	case 4:
		return target + " = if " + d.condition() + ` { throw("refused %v".format(` + pick(d.dice, "@n", "this.name") + `)) }`
	case 5:
		return target + " = if " + d.condition() + " { " + d.query() + " }"
	case 6:
		return "if " + d.condition() + " {\n  " + target + " = " + d.query() + "\n} else {\n  meta tag = \"other\"\n}"
	case 7, 8:
		return pick(d.dice, "meta kept", "meta tag") + " = " + d.query()
	case 9:
		return "let held = " + d.query() + "\n" + target + " = $held"
	case 10:
		return target + " = " + pick(d.dice, "root", "root.a", "root.user")
	}
	return target + " = " + d.query()
}

func (d bloblang) mapping() string {
	return pick(d.dice, "", "root = this\n") + strings.Join(several(d.dice, 1, 3, d.statement), "\n")
}
