package differential

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
)

// The plain engine needs a period to end on. On a busy machine the short one may
// also cut a batch in the middle of a run, so a difference has to show with the long one too.
const shortPeriod, longPeriod = "150ms", "3s"

func TestOutputsFillFilesAsThePlainEngineDoes(t *testing.T) {
	t.Parallel()
	inputs, base := orderInputs(), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		tree := &outputTree{dice: dice{t}}
		config := tree.config()
		tree.aim("", "")
		t.Logf("\n%s", yamlOf(t, config))

		fill := func(period string, run func() []error) filling {
			dir, err := os.MkdirTemp(base, "")
			must(t, err)
			defer os.RemoveAll(dir)
			tree.aim(dir, period)
			errs := run()
			return filling{errs: errs, lines: readLeaves(t, dir, tree.files)}
		}
		plain := func() (nacks []error) {
			for _, outcome := range throughPlainEngine(t, config, inputs) {
				nacks = append(nacks, outcome.nack)
			}
			return nacks
		}
		gear := func() []error {
			_, errs := throughGear(t, gearOf(config, nil), inputs)
			return errs
		}

		got := fill("", gear)
		err := got.differenceFrom(fill(shortPeriod, plain))
		if err != nil && tree.policies != nil {
			err = got.differenceFrom(fill(longPeriod, plain))
		}
		must(t, err)
	})
}

func orderInputs() []proto.Message {
	bodies := make([]string, 157)
	for i := range bodies {
		bodies[i] = fmt.Sprintf(`{"kind": "%c", "id":%d,"amount": %d.0}`, "abc"[i*i%7%3], i, i*37%101)
		if i%13 == 5 {
			bodies[i] = fmt.Sprint("not JSON ", i)
		}
	}
	return numbered(bodies)
}

// A filling is what one run has left: each input's error, and each file's lines.
type filling struct {
	errs  []error
	lines [][]string
}

func readLeaves(t *rapid.T, dir string, files []leafFile) (lines [][]string) {
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.name))
		if !errors.Is(err, fs.ErrNotExist) {
			must(t, err)
		}
		own := slices.Collect(strings.Lines(string(text)))
		if file.unordered {
			slices.Sort(own)
		}
		lines = append(lines, own)
	}
	return lines
}

func (f filling) differenceFrom(plain filling) error {
	for i, want := range plain.lines {
		got, same := f.lines[i], 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		if same < max(len(got), len(want)) {
			return fmt.Errorf("file%d has %d lines, and the engine's %d; from line %d:\n  the gear: %.400q\nthe engine: %.400q",
				i, len(got), len(want), same+1, got[same:min(same+3, len(got))], want[same:min(same+3, len(want))])
		}
	}
	for i, want := range plain.errs {
		if (f.errs[i] == nil) != (want == nil) {
			return fmt.Errorf("input %d: the gear's error is %q, and the engine's %q", i, fmt.Sprint(f.errs[i]), fmt.Sprint(want))
		}
	}
	return nil
}
