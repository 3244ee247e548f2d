package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

// example is what it takes to test a folder of examples/, beyond running its
// scenario.yaml from the top of the checkout and comparing stdout with its expected.txt.
type example struct {
	// needs are the programs that it runs.
	needs []string
	// endless is set if it runs until it is interrupted.
	endless bool
	// unordered is set if several wires merge, so that its lines may come in any order.
	unordered bool
	// test takes the place of all that. Its commands run at the top of the checkout.
	test func(r *rig)
}

// examples has an entry only for the folders that need one.
var examples = map[string]example{
	"go-worker":     {needs: []string{"go"}},
	"plugin":        {needs: []string{"go"}, test: pluginExample},
	"python-scorer": {test: pythonScorerExample},
	"payments":      {needs: []string{"python3", servers.RedisProgram, servers.PostgresProgram()}, test: paymentsExample},
	"enrich":        {endless: true},
	"dynamic":       {needs: []string{"curl"}, test: dynamicExample},
	"router":        {unordered: true},
	"two-racks":     {test: twoRacks},
}

func TestExamples(t *testing.T) {
	t.Parallel()
	top, err := filepath.Abs("..")
	must(t, err)
	entries, err := os.ReadDir(filepath.Join(top, "examples"))
	must(t, err)
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		t.Run(entry.Name(), func(t *testing.T) {
			example := examples[entry.Name()]
			needs(t, example.needs...)
			r := newRig(t)
			if r.dir = top; example.test != nil {
				example.test(r)
			} else {
				example.run(r, filepath.Join("examples", entry.Name()))
			}
		})
	}
}

func (e example) run(r *rig, folder string) {
	want := r.read(filepath.Join(folder, "expected.txt"))
	if want == "" {
		r.t.Fatalf("nothing checks %s: give it an expected.txt, or a test in the examples table", folder)
	}
	address := freeAddress(r.t)
	r.env = append(r.env, "ADDRESS="+address)
	run := r.command("run", filepath.Join(folder, "scenario.yaml"), "--http", address).start()
	if e.endless {
		eventually(r.t, "all of the output", func() bool { return strings.Count(run.stdout.String(), "\n") >= strings.Count(want, "\n") })
		run.signal(os.Interrupt)
	}
	run.wait(0)
	if e.unordered {
		wantText(r.t, "stdout, sorted", sorted(run.stdout.String()), sorted(want))
	} else {
		run.wantStdout(want)
	}
	if log := run.stderr.String(); strings.Contains(log, `"level":"warn"`) || strings.Contains(log, `"level":"error"`) {
		r.t.Error("an example should run without complaint")
	}
}

func sorted(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }
