package paths_test

import (
	"os"
	"testing"

	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
)

func TestNamesForStdio(t *testing.T) {
	t.Chdir(t.TempDir())
	for link, target := range map[string]string{"log": "/dev/stdout", "again": "log", "in": "/dev/fd/0", "loop": "loop", "plain": "stdout"} {
		if err := os.Symlink(target, link); err != nil {
			t.Fatal(err)
		}
	}
	for path, want := range map[string]string{
		"/dev/stdin": "in", "/dev//fd/0": "in", "/proc/self/fd/0": "in", "in": "in",
		"/dev/stdout": "out", "/dev/./fd/1": "out", "/proc/self/fd/1": "out", "log": "out", "./again": "out",
		"/dev/stderr": "", "/dev/null": "", "/dev/fd/10": "", "stdout": "", "plain": "", "loop": "", "": "",
	} {
		if in, out := paths.IsStdin(path), paths.IsStdout(path); in != (want == "in") || out != (want == "out") {
			t.Errorf("%q: stdin %v, stdout %v", path, in, out)
		}
	}
}
