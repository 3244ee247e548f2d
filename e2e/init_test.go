package e2e

import (
	"os"
	"testing"

	"github.com/gearbox-project/gearbox/sdk/python"
)

// The Go skeleton needs a build outside the checkout, which make check-dist does.
func TestInitWritesAScenarioThatRuns(t *testing.T) {
	t.Parallel()
	want, err := os.ReadFile("../examples/orders/expected.txt")
	must(t, err)
	for name, flags := range map[string][]string{"mapping": nil, "python": {"--worker", "python"}} {
		t.Run(name, func(t *testing.T) {
			if _, err := python.Interpreter(); err != nil && name == "python" {
				needs(t, "python3 with cbor2")
			}
			r := newRig(t)
			r.command(append([]string{"init"}, flags...)...).run(0)
			r.command("run", "scenario.yaml", "--http", "off").run(0).wantStdout(string(want))

			r.write("scenario.yaml", "mine")
			r.command("init").run(1)
			wantText(t, "a file that was there before", r.read("scenario.yaml"), "mine")
		})
	}
}
