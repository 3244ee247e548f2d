package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func pythonScorerExample(r *rig) {
	interpreter := r.sdkPython()
	r.env = append(r.env, "PYTHON="+interpreter)
	example{}.run(r, "examples/python-scorer")
}

func pluginExample(r *rig) {
	path := filepath.Join(r.t.TempDir(), "mask")
	newProcess(r.t, exec.Command("go", "build", "-o", path, "../examples/plugin")).run(0)
	binary, err := os.ReadFile(path)
	must(r.t, err)
	r.env = append(r.env, "PLUGIN="+path, fmt.Sprintf("SHA256=%x", sha256.Sum256(binary)))
	example{}.run(r, "examples/plugin")
}
