package e2e

import (
	"os/exec"
	"path/filepath"
)

func init() {
	examples["jq"] = example{needs: []string{"jq"}}
	examples["python-exec"] = example{needs: []string{"python3"}}
	examples["hosted"] = example{needs: []string{"python3"}, test: runHostedExample}
}

// runHostedExample runs the engine's own command, whose subprocess processor starts gearbox.
func runHostedExample(r *rig) {
	engine := filepath.Join(r.t.TempDir(), "benthos")
	build := exec.Command("go", "build", "-o", engine, "github.com/redpanda-data/benthos/v4/cmd/benthos")
	if output, err := build.CombinedOutput(); err != nil {
		r.t.Fatalf("%v: %s", err, output)
	}
	r.prepare(exec.Command(engine, "run", "examples/hosted/engine.yaml")).run(0).wantStdout(r.read("examples/hosted/expected.txt"))
}
