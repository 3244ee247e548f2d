package bento

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

func TestFileThatGrowsBeforeItsReaderLearnsOfTheEndIsKept(t *testing.T) {
	for _, later := range []string{"", "1\n2\n"} {
		path := filepath.Join(t.TempDir(), "a.txt")
		if err := os.WriteFile(path, []byte("1"), 0o600); err != nil {
			t.Fatal(err)
		}
		g := newGear(config.New(&yaml.Node{Kind: yaml.MappingNode}, config.Gear{}), "", bloblang.NewEnvironment(), newEngineLog(io.Discard, "disabled"))
		file, err := (&fileReader{gear: g}).open(path)
		if err != nil {
			t.Fatal(err)
		}
		err = file.begin()
		// Like a short batch of rows, a line with no end comes only after the file's end was met.
		_, readErr := file.next(t.Context(), 1)
		if later != "" {
			err = errors.Join(err, os.WriteFile(path, []byte(later), 0o600))
		}
		if err := errors.Join(err, readErr); err != nil {
			t.Fatal(err)
		}
		file.end(t.Context(), io.EOF)
		g.deleteFinished(file)
		if left, _ := os.ReadFile(path); string(left) != later {
			t.Errorf("the file has %q, want %q", left, later)
		}
	}
}
