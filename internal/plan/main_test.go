package plan

import (
	"flag"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
	os.Exit(m.Run())
}
