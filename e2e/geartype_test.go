package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/internal/geartype"
)

// withMoreTypes is gearbox with two more rows in its table of gear types, and no other change.
var withMoreTypes = program("gearbox-with-more-types", func() {
	geartype.Table = append(geartype.Table,
		&geartype.Type{Name: "oracle", ConfigKeys: []string{"name", "args", "codec_send", "codec_recv"}, IsCommand: true, Lockstep: true},
		&geartype.Type{Name: "stream", ConfigKeys: []string{"bento"}, BuiltIn: true, SourceTakesDeliveries: true})
	programs["gearbox"]()
})

func TestOneRowAddsAGearType(t *testing.T) {
	r := newRig(t)
	gearbox := func(args ...string) *process { return r.prepare(exec.Command(withMoreTypes, args...)) }
	const oracle = "{name: a, type: oracle, config: {name: sed, args: [-u, 's/$/ a/']}}"
	text := piped("source>a a=b b>print", oracle, strings.Replace(bentoTagger("b", "b"), "type: bento", "type: stream", 1))
	r.command("check", r.write("new.yaml", text)).run(1).wantStderr(`cannot run gears of type "oracle"`)

	gearbox("run", "new.yaml", "--http", "off").feed("1\n2\n").run(0).wantStdout("1 a b\n2 a b\n")
	gearbox("check", "new.yaml", "-s", "gears.a.type=oracel").run(1).wantStderr(`did you mean "oracle"?`)
	gearbox("check", "new.yaml", "-s", "gears.a.config.max_buffer=1").run(1).wantStderr("max_buffer", "a gear of type oracle")
	gearbox("check", r.write("source.yaml", wiredUp("a>print", oracle, printGear))).run(1).wantStderr("only answers requests")
	gearbox("pipe", "--type", "oracle", "--", "cat").feed("1\n").run(0).wantStdout("1\n")
	gearbox("pipe", "--type", "stream", "--", "cat").run(2).wantStderr("worker, plugin or oracle")
	wantContains(t, "the schema", gearbox("schema").run(0).stdout.String(), `"const": "oracle"`, `"const": "stream"`)
}
