package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/chaos/shape"
	"github.com/gearbox-project/gearbox/chaos/shrink"
	"github.com/gearbox-project/gearbox/chaos/trial"
)

// How many probes, of at least a quarter of a second each, may find no progress.
// A stall that is excused, or that has already been seen once, gets the short wait.
const (
	fullPatience  = 80
	shortPatience = 16
)

// generation is what the generated run is given beyond the settings of every run.
type generation struct {
	seeds, parallel int
	// shrinks is how many of the failures are shrunk.
	shrinks int
	// shape, if set, is run in place of each seed's own.
	shape string
}

// verdict is what came of one shape.
type verdict struct {
	seed  uint64
	shape shape.Shape
	// dir is kept only if there are violations, which are those that no entry of waiting excuses.
	dir        string
	violations []promise.Violation
	// excusedBy has indexes into waiting.
	excusedBy []int
}

// runGenerated holds the scenario of each seed to the five promises.
func runGenerated(ctx context.Context, s settings) error {
	generate := shape.Generate
	if s.shape != "" {
		given, err := shape.Parse(s.shape)
		if err != nil {
			return fmt.Errorf("-shape: %w", err)
		}
		generate = func(uint64) shape.Shape { return given }
	}
	began, verdicts := time.Now(), make([]verdict, s.seeds)
	var printing sync.Mutex
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(max(1, s.parallel))
	for i := range verdicts {
		group.Go(func() (err error) {
			seed := s.seed + uint64(i)
			if verdicts[i], err = judge(groupCtx, s, seed, generate(seed), fullPatience); err != nil {
				return fmt.Errorf("seed %d: %w", seed, err)
			}
			printing.Lock()
			defer printing.Unlock()
			fmt.Fprint(s.out, verdicts[i].report())
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	failures := slices.DeleteFunc(slices.Clone(verdicts), func(v verdict) bool { return len(v.violations) == 0 })
	fmt.Fprintf(s.out, "  %d seeds from %d in %s: %d failed\n%s", s.seeds, s.seed, time.Since(began).Round(time.Second), len(failures), excuses(verdicts))
	for _, failure := range failures[:min(len(failures), s.shrinks)] {
		small := shrunk(ctx, s, failure)
		fmt.Fprintf(s.out, "\nshrunk:\n%s\n%s\n", small.report(), small.shape.Scenario(0))
		fmt.Fprintf(s.out, "rerun the seed: make chaos CHAOS='-seed %d -seeds 1 generated'\n", small.seed)
		fmt.Fprintf(s.out, "rerun this:     make build && go run ./chaos -seeds 1 -shrinks 0 -shape '%s' generated\n", small.shape)
	}
	if len(failures) > 0 {
		return fmt.Errorf("%d of %d seeds broke a promise", len(failures), s.seeds)
	}
	return nil
}

func judge(ctx context.Context, s settings, seed uint64, sh shape.Shape, patience int) (v verdict, err error) {
	v = verdict{seed: seed, shape: sh}
	options := trial.Options{Patience: patience}
	if excuse(sh, promise.Stalled) >= 0 {
		options.Patience = shortPatience
	}
	if options.Gearbox, err = filepath.Abs(s.gearbox); err != nil {
		return v, err
	}
	if options.Programs, err = os.Executable(); err != nil {
		return v, err
	}
	if v.dir, err = os.MkdirTemp(s.dir, fmt.Sprint(seed, "-")); err != nil {
		return v, err
	}
	options.Dir = v.dir
	seen, err := trial.Run(ctx, sh, options)
	if err != nil {
		return v, err
	}
	for _, violation := range promise.Check(sh.Terms(), seen) {
		if entry := excuse(sh, violation.Breach); entry >= 0 {
			v.excusedBy = append(v.excusedBy, entry)
		} else {
			v.violations = append(v.violations, violation)
		}
	}
	if len(v.violations) == 0 {
		return v, os.RemoveAll(v.dir)
	}
	return v, nil
}

// shrunk returns the verdict on the smallest shape found that shows the same breach.
func shrunk(ctx context.Context, s settings, failure verdict) verdict {
	breach := failure.violations[0].Breach
	shrink.Shrink(failure.shape, func(candidate shape.Shape) bool {
		v, err := judge(ctx, s, failure.seed, candidate, shortPatience)
		if err != nil || !slices.ContainsFunc(v.violations, func(found promise.Violation) bool { return found.Breach == breach }) {
			return false
		}
		failure = v
		return true
	})
	return failure
}

// report is empty unless a promise was broken.
func (v verdict) report() string {
	if len(v.violations) == 0 {
		return ""
	}
	var text strings.Builder
	fmt.Fprintf(&text, "  seed %d, in %s\n    %s\n", v.seed, v.dir, v.shape)
	for _, violation := range v.violations {
		fmt.Fprintf(&text, "    not %s: %s (%d): %s\n", violation.Promise, violation.Name, len(violation.Evidence), violation.Evidence[0])
	}
	return text.String()
}

// excuses lists what is waiting, with the seeds that each entry covers and those that needed it.
func excuses(verdicts []verdict) string {
	var text strings.Builder
	for entry, g := range waiting {
		covered, excused := 0, 0
		for _, v := range verdicts {
			if g.covers(v.shape) {
				covered++
			}
			if slices.Contains(v.excusedBy, entry) {
				excused++
			}
		}
		fmt.Fprintf(&text, "  excused %d of %d from %q (%s): %s; %s\n", excused, covered, g.breach.Promise, g.breach.Name, g.shape, g.reason)
	}
	return text.String()
}
