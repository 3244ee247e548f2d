package e2e

import (
	"os/exec"
	"path/filepath"
)

func init() { examples["custom-worker"] = example{needs: []string{"go"}, test: customWorkerExample} }

func customWorkerExample(r *rig) {
	const folder, scenario = "examples/custom-worker", "examples/custom-worker/scenario.yaml"
	custom := filepath.Join(r.t.TempDir(), "custom")
	newProcess(r.t, exec.Command("go", "build", "-o", custom, "../"+folder)).run(0)
	wantContains(r.t, "a plain check", r.command("check", scenario).run(1).stderr.String(), `no processor called "luhn"`)

	r.prepare(exec.Command(custom, "check", scenario)).run(0)
	r.prepare(exec.Command(custom, "run", scenario, "--http", "off")).run(0).wantStdout(r.read(folder + "/expected.txt"))

	r.env = append(r.env, "ENGINE="+custom)
	r.command("check", scenario).run(0)
	example{}.run(r, folder)
}
