package python

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// Interpreter returns the first python3 in PATH that can run the SDK. A system's
// cbor2 is invisible to another Python that comes before the system's own.
func Interpreter() (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if path := filepath.Join(dir, "python3"); filepath.IsAbs(path) && exec.Command(path, "-c", "import cbor2").Run() == nil {
			return path, nil
		}
	}
	return "", hint.New("no python3 in PATH can import cbor2", "pip install cbor2, or apt install python3-cbor2")
}
