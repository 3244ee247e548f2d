package bento_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/gearbox-project/gearbox/internal/scenario"
)

// secondRunEnv names the binary that newRig gives every bento gear.
const secondRunEnv = "GEARBOX_TEST_SECOND_RUN"

// notOnABinary are the tests that the second run leaves out, each with its reason. docs/engines.md states these differences.
var notOnABinary = map[string]string{
	"TestGearKeepsAFailedMessageFromEveryOutput/dynamic": "dynamic inputs and outputs run on the built-in engine only",
}

// builtBinaries is a directory for TestMain to remove.
var builtBinaries string

var buildBenthos = sync.OnceValues(func() (path string, err error) {
	if builtBinaries, err = os.MkdirTemp("", "gearbox-engine"); err != nil {
		return "", err
	}
	path = filepath.Join(builtBinaries, "benthos")
	if said, err := exec.Command("go", "build", "-o", path, "github.com/redpanda-data/benthos/v4/cmd/benthos").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, said)
	}
	return path, nil
})

// stockBinary returns what GEARBOX_TEST_ENGINE names, or else the Benthos command.
func stockBinary(t *testing.T) string {
	t.Helper()
	if path := os.Getenv("GEARBOX_TEST_ENGINE"); path != "" {
		return path
	}
	path, err := buildBenthos()
	must(t, err)
	return path
}

// on sets supervise.engine for each bento gear.
func (r *rig) on(binary string) *rig {
	for _, gear := range r.scenario.Gears {
		if gear.Type == scenario.Bento {
			gear.Supervise.Engine = binary
		}
	}
	for name, reason := range notOnABinary {
		if strings.HasPrefix(r.t.Name()+"/", name+"/") {
			r.t.Skip(reason)
		}
	}
	return r
}

func stockRig(t *testing.T, text string) *rig {
	t.Helper()
	return newRig(t, text).on(stockBinary(t))
}

func TestStockRunsEveryGearTest(t *testing.T) {
	t.Parallel()
	second := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestGear", "-test.v")
	second.Env = append(os.Environ(), secondRunEnv+"="+stockBinary(t))
	said, err := second.CombinedOutput()
	if passed := strings.Count(string(said), "--- PASS"); err == nil && passed > 0 {
		t.Logf("%d passed, %d left out", passed, strings.Count(string(said), "--- SKIP"))
		return
	}
	t.Errorf("%v; to run one again, set %s to a binary\n%s", err, secondRunEnv,
		regexp.MustCompile(`(?m)^(=== (RUN|PAUSE|CONT)| *--- PASS).*\n`).ReplaceAll(said, nil))
}
