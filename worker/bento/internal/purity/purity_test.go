package purity

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure/extended"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/bloblextra"
)

var update = flag.Bool("update", false, "rewrite pure.txt, and add to bento.txt")

// impure are the built-ins that count or remember, that read other messages or a span, or that run code which is not in the text.
var impure = []string{"count", "counter", "random_int", "from", "from_all", "tracing_id", "tracing_span", "bloblang", "snowflake_id"}

func TestTheListMatchesTheEngine(t *testing.T) {
	var lines []string
	walk(bloblang.GlobalEnvironment(), func(sort, name string, view describer) {
		if description, _ := view.FormatJSON(); !slices.Contains(impure, name) {
			lines = append(lines, lineFor(sort, name, description))
		}
	})
	slices.Sort(lines)
	if want := strings.Join(lines, ""); *update {
		must(t, os.WriteFile("pure.txt", []byte(want), 0o600))
	} else if pure != want {
		t.Fatal("the engine's built-ins have changed: run this test with -update, and move each new one that is not pure to the list above")
	}
}

func TestTheListsKnowTheBinarysBuiltins(t *testing.T) {
	binary := os.Getenv("GEARBOX_TEST_ENGINE")
	if binary == "" {
		t.Skip("GEARBOX_TEST_ENGINE names no binary")
	}
	listing, err := exec.CommandContext(t.Context(), binary, "list", "--format", "json-full").Output()
	must(t, err)
	var unknown []string
	walkListing(listing, func(sort, name string, description []byte) {
		if name == "set" {
			return // Bento's changes its target, even a literal that all messages share.
		}
		if line := lineFor(sort, name, description); strings.Contains(pure, sort+" "+name+" ") && !strings.Contains(pure+pureInBento, line) {
			unknown = append(unknown, line)
		}
	})
	if *update {
		lines := slices.Sorted(slices.Values(slices.AppendSeq(unknown, strings.Lines(pureInBento))))
		must(t, os.WriteFile("bento.txt", []byte(strings.Join(lines, "")), 0o600))
	} else if unknown != nil {
		t.Fatalf("mappings with these take the slow way; if they are the binary's built-ins and pure, run this test with -update:\n%s", strings.Join(unknown, ""))
	}
}

func TestBentosListOnlyRewordsOurs(t *testing.T) {
	for line := range strings.Lines(pureInBento) {
		if sortAndName := line[:strings.LastIndex(line, " ")+1]; !strings.Contains(pure, sortAndName) {
			t.Errorf("%sis not known to be pure", sortAndName)
		}
	}
}

func withPlugins(t *testing.T) *bloblang.Environment {
	env := bloblang.NewEnvironment()
	function := func(*bloblang.ParsedParams) (bloblang.Function, error) {
		return func() (any, error) { return 1, nil }, nil
	}
	method := func(*bloblang.ParsedParams) (bloblang.Method, error) {
		return func(v any) (any, error) { return v, nil }, nil
	}
	spec := bloblang.NewPluginSpec
	must(t, errors.Join(
		env.RegisterFunctionV2("ticket", spec(), function),
		env.RegisterFunctionV2("hostname", spec().Category("Environment").Description("The host's name."), function),
		env.RegisterFunctionV2("length", spec(), function),
		env.RegisterMethodV2("uppercase", spec(), method),
		env.RegisterMethodV2("match", spec(), method),
	))
	return bloblextra.ForGear(env, os.ReadFile, new(bloblextra.Caches))
}

func TestOnlyKnownBuiltinsArePure(t *testing.T) {
	file := filepath.Join(t.TempDir(), "maps.blobl")
	must(t, os.WriteFile(file, []byte("map same {\n root = this\n}\nroot = this\n"), 0o600))
	counting := filepath.Join(filepath.Dir(file), "counting.blobl")
	must(t, os.WriteFile(counting, []byte("import \"maps.blobl\"\nmap next {\n root = counter()\n}\n"), 0o600))
	env := withPlugins(t)
	for mapping, want := range map[string]bool{
		`root = this`: true,
		`root = if (this.count > 1) { this.ticket.lowercase() } else { "ticket()" }`:              true,
		"root = match (this.a) { _ => this.length() } # counter()\n":                              true,
		"map same {\n root = this\n}\nroot = this.apply(\"same\")":                                true,
		"from " + strconv.Quote(file):                                                             true,
		"import \t" + strconv.Quote(file) + "\nroot = this.apply(\"same\")":                       true,
		`root = [now(), timestamp_unix(), uuid_v4(), env("A"), errored(), error(), batch_size()]`: true,

		`root = this.a[0][1:].split(1).set("a", ulid()).json_path("$")`: true,
		`root = file_rel_json("a").get(this.id)`:                        true,

		`root = this.a[counter():]`:                 false,
		`root = this.split_by(x -> x == counter())`: false,
		`root = snowflake_id()`:                     false,
		`root = cache_get("c", "k")`:                false,
		`root = file_rel_json("a").assign(this)`:    false,
		`root = counter()`:                          false,
		`root = json("a").from_all()`:               false,
		`root = json("a").from(0)`:                  false,
		`root = this.bloblang(this.code)`:           false,
		`root = ticket()`:                           false,
		`root = ticket ()`:                          false,
		"root = ticket( # none\n)":                  false,
		`root = hostname()`:                         false,
		`root = length()`:                           false,
		`root = this.a.uppercase()`:                 false,
		"root = this.a.\n  uppercase()":             false,
		`root = this.a.match()`:                     false,
		`root = [1].map_each(ticket())`:             false,
		`root = "".or(ticket()).string()`:           false,
		"map m {\n root = ticket()\n}\n":            false,
		`root = unheard_of()`:                       false,
		`root = random_int(seed: 1)`:                false,
		`root = count("a")`:                         false,
		"from " + strconv.Quote(file+".gone"):       false,
		"import " + strconv.Quote(counting) + "\nroot = this.apply(\"next\")": false,
		"": false,
	} {
		if got := IsPure(mapping, env); got != want {
			t.Errorf("IsPure(%q) = %v", mapping, got)
		}
		if got := IsPure(blobl.Lower(mapping), env); got != want {
			t.Errorf("lowered, IsPure(%q) = %v", mapping, got)
		}
	}
}

func TestInterpolations(t *testing.T) {
	env := withPlugins(t)
	for text, want := range map[string]bool{
		"": true, "counter()": true, `${! @a.lowercase() }-${! now() }`: true, "${{! counter() }}": true,
		"${! this.a }${! counter() }": false, `${! {"a": 1}.a + ticket() }`: false, "${! this.a": false,
	} {
		if got := IsPureInterpolation(text, env); got != want {
			t.Errorf("IsPureInterpolation(%q) = %v", text, got)
		}
	}
}

func BenchmarkIsPure(b *testing.B) {
	for b.Loop() {
		IsPure("root = this\nroot.card = this.card.slice(-4)\nroot.name = this.name.uppercase()\nroot.at = now()", bloblang.GlobalEnvironment())
	}
}

func TestABinarysPluginsAreNotPure(t *testing.T) {
	listed := map[string][]json.RawMessage{}
	walk(withPlugins(t), func(sort, _ string, view describer) {
		description, _ := view.FormatJSON()
		listed["bloblang-"+sort+"s"] = append(listed["bloblang-"+sort+"s"], description)
	})
	listing, err := json.Marshal(listed)
	must(t, err)
	ours := bloblang.GlobalEnvironment()
	if env := SharedWith(listing, ours); !IsPure(`root = this.lowercase()`, env) || IsPure(`root = this.uppercase()`, env) {
		t.Error("the binary's own uppercase was not told from the built-in lowercase")
	}
	if IsPure(`root = this.lowercase()`, SharedWith([]byte("unknown command"), ours)) {
		t.Error("a binary that lists nothing was trusted")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
