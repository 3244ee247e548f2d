package blobl

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// describe lists the facts that hold, and the fields and keys that are seen among a few.
func describe(f Facts) string {
	var words []string
	for word, holds := range map[string]bool{
		"unparsed": !f.Parsed(), "bytes": f.ReadsBytes(), "document": f.ReadsDocument(), "meta": f.UsesMeta(), "sets": f.SetsMeta(),
		"others": f.ReadsOthers(), "their-errors": f.ReadsOthersErrors(), "errors": f.ReadsErrors(), "batch": f.UsesBatch(),
		"place": f.PicksByPlace(), "unordered": f.Unordered(), "asks": f.AsksForFailures(),
		".*": f.SeesField("never named"), "@*": f.WholeMeta(),
	} {
		if holds {
			words = append(words, word)
		}
	}
	for _, key := range []string{"a", "b", "c", "d.e", "", "x"} {
		if f.SeesField(key) && !f.SeesField("never named") {
			words = append(words, "."+key)
		}
		if f.SeesMeta(key) && !f.WholeMeta() {
			words = append(words, "@"+key)
		}
	}
	return sorted(strings.Join(words, " "))
}

func sorted(words string) string {
	return strings.Join(slices.Sorted(strings.FieldsSeq(words)), " ")
}

const everything = "unparsed bytes document meta sets others their-errors errors batch place unordered .* @*"

func checkFacts(t *testing.T, factsOf func(string) Facts, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		if got := describe(factsOf(text)); got != sorted(want) {
			t.Errorf("%q\n got: %s\nwant: %s", text, got, sorted(want))
		}
	}
}

func TestWhatIsSeenOfTheDocument(t *testing.T) {
	checkFacts(t, Mapping, map[string]string{
		``:                                      "",
		`root = "this.a content()" # @ json()`:  "",
		`root = this`:                           "document",
		`this`:                                  "document",
		`root = json()`:                         "document",
		`root = this.without("a", "b.y")`:       "document .b",
		`root = this.without("\u0062.y")`:       "document .b",
		`root = this.without(this.a)`:           "document .*",
		`root = this.without("a").string()`:     "document .*",
		`root = this.with("a", "b.y")`:          "document .a .b",
		`root = if a > 1 { this } else { [] }`:  "document .a",
		`if a { root = this } else { b.y = 1 }`: "document .a .b",
		`root.a = 1; b = 2`:                     "",
		`root.a.y = 1; root."d.e".y = 2`:        ".a .d.e",
		`root.a = root.b`:                       ".b",
		`root.a = root`:                         ".*",
		`root.a = this`:                         "document .*",
		`let v = this`:                          "document .*",
		`content()`:                             "bytes .*",
		`[json("a.b"), json(path: "d~1e")]`:     "document .a .d.e",
		`json(@a)`:                              "document .* meta @a",
		`[this."d.e", this."", (this).c]`:       "document .d.e . .c",
		`this.get("a.b") + this.exists("c")`:    "document .a .c",
		`{a: 1, "b": 2}`:                        "document .a",
		`this.(a | b)`:                          "document .a .b",
		`this.a.(b | c)`:                        "document .a",
		`this.(x -> x.a)`:                       "document .*",
		`[1].map_each(this + a)`:                "",
		`[1].map_each(x -> x.a)`:                "",
		`[1].map_each(x -> this.a + b)`:         "document .a .b",
		`[[1].map_each(x -> 1), x]`:             "document .x",
		`[1].map_each([2].map_each(x -> a))`:    "",
		`[1].fold(a, b)`:                        "document .a",
		`[1].fold(query: a, initial: b)`:        "document .b",
		`null.or(a).catch(b)`:                   "document .a",
		`null.or(x -> x.a)`:                     "document .*",
		`1.plugin(a)`:                           "document .a",
		`match { a => this, _ => b }`:           "document .a .b",
		`match { {"a": 1} => 1 }`:               "document .*",
		`match {"b": a} { b => c }`:             "document .a",
		`match a { b => x -> c }`:               "document .a .c",
		`a[0].b[c:][:x:2]`:                      "document .a .c .x",
		`this["a"]`:                             "document .*",

		"map m { root.a.y = b + root.c }\nroot = 1.apply(\"m\")":  "",
		"map m { root = b }\nroot = this.apply(\"m\")":            "document .b",
		"map m { root = this }\nroot = this.apply(\"m\")":         "document .*",
		"map m { root = x -> a }\nroot = 1.apply(\"m\")":          "document .a",
		"map m { root = content() }\nroot = 1":                    "",
		"map m { root = content().apply($v) }\nroot = 1.apply(a)": "document bytes .*",
	})
}

func TestWhatIsSeenOfMetadata(t *testing.T) {
	checkFacts(t, Mapping, map[string]string{
		`root.meta = this.meta`: "document",
		`[@a, @"d.e", meta("b"), metadata(key: "c"), root_meta("x")]`: "meta @a @b @c @d.e @x",
		`meta a = @b`:              "meta sets @a @b",
		`meta "" = 1`:              "meta sets @",
		`meta = deleted()`:         "meta sets @*",
		`meta gearbox_error = "x"`: "meta sets @*",
		`@`:                        "meta @*",
		`@.a`:                      "meta @*",
		`@""`:                      "meta @*",
		`meta()`:                   "meta @*",
		`meta("a" + "b")`:          "meta @*",
		`@flux_port`:               "meta @*",
		`@ref_flux_id`:             "meta @*",
		`meta("trace_\x69d")`:      "meta @*",
	})
}

func TestWhatIsSeenOfTheBatch(t *testing.T) {
	checkFacts(t, Mapping, map[string]string{
		`batch_size()`:                    "batch",
		`batch_index( )`:                  "batch place",
		"json(\"a\"). # why\n from_all()": "document .a batch others",
		`errored().from_all()`:            "batch errors their-errors asks",
		`error().or("").from(0)`:          "batch errors their-errors others",
		`error() + @a.from(0)`:            "batch errors others meta @a",
		`error_source_label()`:            "errors",
		`[{}.values(), 1]`:                "unordered",
		`{}.key_values()`:                 "unordered",
		`a.from + a.values + a.error`:     "document .a",

		"map m { root = error() }\nroot = 1.apply(\"m\").from(0)": "batch errors their-errors others",

		`errored()`:               "errors asks",
		`errored() == true`:       "errors asks",
		`!true && errored()`:      "errors asks",
		`!(!errored())`:           "errors asks",
		`! errored()`:             "errors",
		`!(false || errored())`:   "errors",
		`errored().not()`:         "errors",
		`1 && errored() == false`: "errors",
		`true != (errored())`:     "errors",
	})
}

func TestWhatCannotBeParsedDoesEverything(t *testing.T) {
	for _, text := range []string{" ", "# only", "root =", "root = 1 2", `"open`, `"""open`, "f (1)", "a[]", "a[1:2:3:4]", "[1,,]", "$", `"\q"`, "a = 1\nb"} {
		checkFacts(t, Mapping, map[string]string{text: everything})
	}
}

func TestInterpolation(t *testing.T) {
	checkFacts(t, Interpolation, map[string]string{
		`this.a $ ${a} content()`:       "",
		`${! this }`:                    "document .*",
		`$${!a}-${! {"}": @b}.keys() }`: "document .a meta @b",
		`${{! content() }} ${! @a }`:    "meta @a",
		`${{! ${! content() }}`:         "",
		`${! a`:                         everything,
		`${! a } ${{! b }`:              everything,
	})
}

func TestAnyText(t *testing.T) {
	checkFacts(t, AnyText, map[string]string{
		`http://localhost/values()`: "",
		`root = batch_index()`:      "batch place",
		`{"a": "${! @a }"}`:         "meta @a",
		`root = "${!"`:              "",
		`a ${!`:                     everything,
	})
}

func TestWithLeavesBothAsTheyWere(t *testing.T) {
	first, second := Mapping("root = this\nroot.a.y = @a"), Mapping("root = this.b")
	both := Facts{}.With(first).With(second)
	got := []string{describe(both), describe(first), describe(second), describe(Facts{})}
	if want := []string{".a .b @a document meta", ".a @a document meta", ".b document", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func filesOf(files map[string]string) Reader {
	return func(path string) ([]byte, error) {
		if text, found := files[path]; found {
			return []byte(text), nil
		}
		return nil, fs.ErrNotExist
	}
}

func TestImports(t *testing.T) {
	files := map[string]string{
		"lib/main":  "import \"maps\"\nroot = 1.apply(\"m\")",
		"lib/maps":  "import \"/abs\"\nmap m { root = @a.apply(\"n\") }\nroot = content()",
		"/abs":      "map n { root = batch_size() }",
		"loop":      `import "loop"`,
		"broken":    "map {",
		"wide/last": "map m { root = 1 }",
	}
	for i, next := 0, "last"; i < 12; i++ {
		files[fmt.Sprint("wide/", i)] = strings.Repeat("import \""+next+"\"\n", 20)
		next = fmt.Sprint(i)
	}
	checkFacts(t, func(text string) Facts { return MappingWith(text, filesOf(files)) }, map[string]string{
		"# all of it\nfrom \"lib/main\"\n":       "meta @a batch",
		`import "lib/maps"; root = 1.apply("n")`: "batch",
		`import "wide/11"`:                       "",
		`from "gone"`:                            everything,
		`import "loop"`:                          everything,
		`import "broken"`:                        everything,
	})
}

func TestADeviceIsNotRead(t *testing.T) {
	if _, err := ReadFile(os.DevNull); err == nil {
		t.Error("it was read")
	}
}
