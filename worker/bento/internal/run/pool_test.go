package run

import (
	"flag"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

// ledger is what the chores of one pool have done.
type ledger struct {
	ended, finished, inside atomic.Int64
	crowded, disordered     atomic.Bool
	threads                 int64
}

// A chore's parts are numbered on from first, and each takes fake time and adds weight.
type chore struct {
	*ledger
	first, count, weight int
	takes                time.Duration
	begun                atomic.Int64
	done                 []bool
}

func (c *chore) open(*workspace) int {
	c.done = make([]bool, c.count)
	return c.count
}

func (c *chore) begin(w *workspace, _ int) {
	c.begun.Add(1)
	w.weight += c.weight
}

func (c *chore) end(_ *workspace, index int) {
	if c.done[index] {
		return
	}
	c.done[index] = true
	c.crowded.CompareAndSwap(false, c.inside.Add(1) > c.threads)
	time.Sleep(c.takes)
	c.inside.Add(-1)
	c.disordered.CompareAndSwap(false, c.ended.Add(1) != int64(c.first+index+1) && c.threads == 1)
}

func (c *chore) finish(_ *workspace, from, to int) {
	c.disordered.CompareAndSwap(false, c.finished.Add(int64(to-from)) != int64(c.first+to) || !c.done[to-1])
}

func fakePool(t interface{ Cleanup(func()) }, threads int) *pool {
	env := &Env{Loop: loop.New(func() {})}
	p := env.newPool(threads)
	t.Cleanup(func() {
		env.removePool(p)
		env.Loop.Post(runtime.Goexit) // A bubble ends only once all its goroutines have.
	})
	return p
}

func TestAPoolFinishesInOrderWithinItsThreads(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			threads := rapid.IntRange(1, 5).Draw(t, "threads")
			p, all, total := fakePool(t, threads), &ledger{threads: int64(threads)}, 0
			for range rapid.IntRange(1, 20).Draw(t, "tasks") {
				c := &chore{
					ledger: all, first: total, count: rapid.IntRange(1, 20).Draw(t, "count"),
					weight: rapid.IntRange(0, aheadBytes).Draw(t, "weight"), takes: time.Duration(rapid.IntRange(0, 3).Draw(t, "takes")) * time.Millisecond,
				}
				total += c.count
				if rapid.Bool().Draw(t, "here") {
					p.runHere(c, new(workspace))
				} else {
					p.submit(c)
				}
			}
			time.Sleep(time.Minute)
			if all.finished.Load() != int64(total) || all.disordered.Load() || all.crowded.Load() || p.env.Stuck(time.Now()) != 0 {
				t.Fatalf("%d of %d finished; out of order: %v; too many at once: %v", all.finished.Load(), total, all.disordered.Load(), all.crowded.Load())
			}
		})
	})
}

func TestAGoroutineMakesLittleAheadOfItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, all := fakePool(t, 1), &ledger{threads: 1}
		next := &chore{ledger: all, first: 1, count: 100, weight: aheadBytes / 4}
		p.submit(&chore{ledger: all, count: 1, takes: time.Hour})
		p.submit(next)
		time.Sleep(time.Minute)
		if begun, stuck := next.begun.Load(), p.env.Stuck(time.Now()); begun != 4 || stuck != time.Minute {
			t.Errorf("it has begun %d parts, behind one that is stuck for %v", begun, stuck)
		}
		time.Sleep(time.Hour)
	})
}
