package bloblextra

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
	os.Exit(m.Run())
}

const input = `{"s":"héllo","a":[1,2,3,4,5],"o":{"k":1,"in":{"x":[1,2]}},"n":null,"i":1,"b":[{"p":5,"n":"x"},{"p":15,"n":"y'y"}]}`

// evaluate returns a query's result as JSON, or its error after "error: ".
func evaluate(env *bloblang.Environment, query, body string) string {
	mapping, err := env.Parse(blobl.Lower("root = [" + query + "]"))
	if err != nil {
		return "error: " + err.Error()
	}
	result, err := service.NewMessage([]byte(body)).BloblangQuery(mapping)
	if err != nil {
		return "error: " + err.Error()
	}
	text, _ := result.AsBytes()
	return string(text[1 : len(text)-1])
}

// expect takes results as JSON, or a part of an error after "error: ".
func expect(t *testing.T, env *bloblang.Environment, cases map[string]string) {
	t.Helper()
	for query, want := range cases {
		got := evaluate(env, query, input)
		part, fails := strings.CutPrefix(want, "error: ")
		if matches := got == want || (fails && strings.HasPrefix(got, "error: ") && strings.Contains(got, part)); !matches {
			t.Errorf("%s\n got %s\nwant %s", query, got, want)
		}
	}
}

func TestSplits(t *testing.T) {
	expect(t, bloblang.GlobalEnvironment(), map[string]string{
		`s.split("l"), s.split(""), "".split(",")`:             `["hé","","o"],["h","é","l","l","o"],[""]`,
		`s.split(delimiter: "l".bytes()).length()`:             `3`,
		`s.bytes().split("ll").map_each(this.type())`:          `["bytes","bytes"]`,
		`a.split(i), a.split(5.0), [].split(1)`:                `[[],[2,3,4,5]],[[1,2,3,4],[]],[[]]`,
		`[1, "1", true, null].split(1), [0, null].split(null)`: `[[],["1",true,null]],[[0],[]]`,
		`b.split({"n": "x", "p": 5}).map_each(this.length())`:  `[0,1]`,
		`a.split(2)[0].append(9), a`:                           `[1,9],[1,2,3,4,5]`,
		`s.split(1)`:                                           `error: has to be a string`,
		`this.n.split(",")`:                                    "error: expected string, array or bytes value, got null from field `this.n`",

		`",é,,b".split_by(c -> c == ","), s.split_by(this == "é")`:   `["","é","","b"],["h","llo"]`,
		`a.split_by(predicate: x -> x == this.i + 1)`:                `[[1],[3,4,5]]`,
		`"a,b".bytes().split_by(this == 44).map_each(this.string())`: `["a","b"]`,
		`[[1]].split_by(this), [1].split_by(true)`:                   `[[[1]]],[[],[]]`,
		`a.split_by(throw("no"))`:                                    `error: at index 0: no`,
		`o.split_by(true)`:                                           `error: got object`,
	})
}

func TestSet(t *testing.T) {
	expect(t, bloblang.GlobalEnvironment(), map[string]string{
		`{}.set("a.0", 1).set("b~1c", null), n.set("a", 1)`:  `{"a":{"0":1},"b.c":null},{"a":1}`,
		`o.set("in.x.0", 7).in, o.set("in.x.-", 7).in, o.in`: `{"x":[7,2]},{"x":[1,2,7]},{"x":[1,2]}`,
		`o.set("in.x.0", deleted()).in, o.in`:                `{"x":[2]},{"x":[1,2]}`,
		`o.set("in", deleted()), o.keys().sort()`:            `{"k":1},["in","k"]`,
		`a.set(i.string(), if false { 1 })`:                  `[1,null,3,4,5]`,
		`o.set("k.deeper", 1)`:                               `error: collision`,
		`a.set("9", 1)`:                                      `error: exceeded`,
		`o.set("none", deleted())`:                           `error: not found`,
	})
}

func TestJSONPath(t *testing.T) {
	expect(t, bloblang.GlobalEnvironment(), map[string]string{
		`this.json_path("$.b[*].p"), this.json_path("$['s']"), this.json_path("$..k")`:            `[5,15],"héllo",[1]`,
		`this.json_path("$.b[?(@.p>10)].p"), this.json_path("$.b[?(@.p==5)].n")`:                  `[15],["x"]`,
		`this.json_path("""$.b[?(@.n == 'y\'y' && @.p + 1 > 3)].p"""), this.json_path("$.i + 1")`: `[15],2`,
		`this.json_path("$.none")`: `error: unknown key`,
		`this.json_path("$['a")`:   `error: bad JSONPath`,
	})
}

func TestTextAndFormats(t *testing.T) {
	expect(t, bloblang.GlobalEnvironment(), map[string]string{
		`"Ünï & 北京".slug(), "a & b".slug("de")`: `"uni-and-bei-jing","a-und-b"`,

		`"<p>a &amp; b's <script>x</script><a href='u'>l</a> 1<2<!-- c --></p>".strip_html() == "a &amp; b&#39;s l 1&lt;2"`:  `true`,
		`"<title>t</title><object>o<p>p</p></object>z".bytes().strip_html(["p"]) == "z"`:                                     `true`,
		`"<BR/><p onclick=x>p</p><img src=x><script>s</script>".strip_html(["br", "P", "img", "script"]) == "<br/><p>p</p>"`: `true`,
		`s.strip_html([1])`: `error: array of strings`,
		`i.strip_html()`:    `error: expected string`,

		`"<a x='1'>2</a>".parse_xml(), "<a>2</a>".parse_xml(cast: true)`:    `{"a":{"#text":"2","-x":"1"}},{"a":2}`,
		`o.in.format_xml(no_indent: true) == "<doc><x>1</x><x>2</x></doc>"`: `true`,
		`{"a": {"b": 1}}.format_xml() == "<a>\n    <b>1</b>\n</a>"`:         `true`,
		`s.parse_xml()`:  `error: bad XML`,
		`a.format_xml()`: `error: expected object`,

		`a.format_msgpack().encode("hex"), a.format_msgpack().parse_msgpack()[0] + 1`: `"950102030405",2`,
	})
}

func TestFunctions(t *testing.T) {
	file := filepath.Join(t.TempDir(), "table.json")
	if err := os.WriteFile(file, []byte("\ufeff"+`{"a":[1.5]}`+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect(t, bloblang.GlobalEnvironment(), map[string]string{
		`cosine_similarity([3, 4], [-6, -8]), cosine_similarity([i, 0], [0, 2])`: `-1,0`,
		`cosine_similarity([1], a)`:     `error: lengths 1 and 5`,
		`cosine_similarity([0], [1])`:   `error: all zeros`,
		`cosine_similarity([1], ["1"])`: `error: b has to be an array of numbers`,

		fmt.Sprintf(`file_rel_json(%q).a`, file): `[1.5]`,
		`file_rel_json("none.json")`:             `error: no such file`,
		`flow_id(), error_source_type()`:         `"",null`,

		`ulid().length(), ulid("hex", "fast_random").length(), ulid() == ulid()`: `26,32,false`,
		`ulid("base64")`: `error: not crockford or hex`,
		`range(0, 500).map_each([snowflake_id(), snowflake_id(this - this + 1)]).flatten().unique().length()`: `1000`,
		`snowflake_id(1024)`: `error: node_id`,

		`fake("EMAIL").contains("@"), fake().length(), fake("latitude").type()`: `true,25,"number"`,
		`fake("mood")`: `error: fake knows no "mood"`,
	})
	for sort, makeUp := range fakers() {
		if text, err := json.Marshal(makeUp()); err != nil || !regexp.MustCompile(`[\pL\d]`).Match(text) {
			t.Errorf("fake(%q) gave %s, %v", sort, text, err)
		}
	}
}

func TestCaches(t *testing.T) {
	caches := new(Caches)
	env := ForGear(bloblang.NewEnvironment(), os.ReadFile, caches)
	caches.Open(service.MockResources(service.MockResourcesOptAddCache("c")))
	expect(t, env, map[string]string{
		`cache_set("c", "a", "1"), cache_set("c", "a", s.bytes()), cache_get("c", "a").string()`:     `null,null,"héllo"`,
		`cache_add("c", "b", "1"), cache_add("c", "b", "2").catch(this), cache_get("c", "b").type()`: `null,"key already exists","bytes"`,
		`cache_set("c", "d", "1"), cache_delete("c", "d"), cache_get("c", "d")`:                      `error: key does not exist`,
		`cache_get("none", "a")`: `error: cache "none"`,
	})
	expect(t, ForGear(env.Clone(), os.ReadFile, new(Caches)), map[string]string{`cache_get("c", "a")`: `error: not open`})
}

func TestAProgramsOwnPluginKeepsItsName(t *testing.T) {
	env := bloblang.NewEnvironment()
	must(env.RegisterFunction("cache_get", func(...any) (bloblang.Function, error) { return func() (any, error) { return "own", nil }, nil }))
	must(env.RegisterMethod("split", func(...any) (bloblang.Method, error) { return func(any) (any, error) { return "own", nil }, nil }))
	registerSplits(newRegistry(env))
	expect(t, ForGear(env, os.ReadFile, new(Caches)), map[string]string{`cache_get(), s.split()`: `"own","own"`})
}
