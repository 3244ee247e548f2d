// Package childcheck runs the checks of built-in gears in child processes. A check
// builds the gear's components and evaluates some of its Bloblang, and whatever
// that does must not harm the program that asked.
package childcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

const (
	// A check lints as well as builds, so it may need more than a worker with tight limits does.
	leastMemory = 64 << 20
	leastTime   = 2 * time.Second
	// mostChildren run at once, and each may use all of its memory.
	mostChildren = 2
)

// defaultMemory bounds the check of a gear that has no memory limit. A small container lowers it.
var defaultMemory = sync.OnceValue(func() int64 {
	const most = 1 << 30
	return min(most, cmp.Or(proc.MemoryLimit()/2, most))
})

// Check returns a verdict for each request. Gears with the same env and dir
// share a child, as a process costs more than most checks. None is left when it returns.
func Check(ctx context.Context, requests []engine.Request) []engine.Verdict {
	keeper := proc.NewKeeper()
	defer keeper.Close()
	verdicts := make([]engine.Verdict, len(requests))
	var children errgroup.Group
	children.SetLimit(mostChildren)
	for _, group := range bySurroundings(requests) {
		children.Go(func() error {
			r := runner{keeper: keeper}
			defer r.discardChild()
			for _, i := range group {
				verdicts[i] = r.check(ctx, requests[i])
			}
			return nil
		})
	}
	_ = children.Wait() // None fails.
	return verdicts
}

// bySurroundings groups the indexes of the requests whose gears have the same env and dir.
func bySurroundings(requests []engine.Request) (groups [][]int) {
	places := map[string]int{}
	for i, request := range requests {
		key := fmt.Sprintf("%q %q", request.Gear.Supervise.Dir, request.Gear.Supervise.Environ())
		place, known := places[key]
		if !known {
			place, places[key], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[place] = append(groups[place], i)
	}
	return groups
}

// runner checks gears one after another, and replaces a child that fails.
type runner struct {
	keeper *proc.Keeper
	child  *child
}

func (r *runner) check(ctx context.Context, request engine.Request) engine.Verdict {
	shared := r.child != nil
	verdict, err := r.try(ctx, request)
	if err != nil && shared && !errors.Is(err, errTooSlow) {
		// What an earlier gear left in the child may be to blame, so only a fresh one can tell.
		verdict, err = r.try(ctx, request)
	}
	if err != nil {
		text, cure := hint.Split(err)
		verdict.Problems = scenario.Problems{request.Gear.Problem("config.bento", text, cure)}
	}
	return verdict
}

func (r *runner) try(ctx context.Context, request engine.Request) (verdict engine.Verdict, err error) {
	if ctx.Err() != nil {
		return verdict, errStopped
	}
	if r.child == nil {
		r.child, err = startChild(r.keeper, request.Gear.Supervise)
		if err != nil {
			return verdict, fmt.Errorf("its check could not start: %w", err)
		}
	}
	verdict, err = r.child.check(ctx, request)
	if err != nil {
		r.discardChild()
	}
	return verdict, err
}

func (r *runner) discardChild() {
	if r.child != nil {
		r.child.close()
		r.child = nil
	}
}
