package supervisor

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gearbox-project/gearbox/internal/memlimit"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/proc"
)

const memoryPeriod = 100 * time.Millisecond

// checkOverallMemoryLimit refuses a limit that would have no effect.
func checkOverallMemoryLimit(limit int64) error {
	if limit == 0 || proc.CanMeasureMemory() {
		return nil
	}
	return errors.New(plan.CannotLimitMemory + "\nhint: leave out --memory, or run on Linux")
}

// limitMemory kills the workers that pass a memory limit. Measuring a large one
// takes a while, so this has a goroutine of its own, and holds up no deadline.
func (s *Supervisor) limitMemory() {
	watch, ticker := memlimit.NewWatch(), time.NewTicker(memoryPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		workers, limits := s.memoryLimits()
		for _, excess := range watch.Check(limits) {
			workers[excess.Group].killForMemory(excess)
		}
	}
}

// memoryLimits returns the workers that are under a limit, by PID, less those whose memory is about to be free.
func (s *Supervisor) memoryLimits() (map[int]*worker, memlimit.Limits) {
	s.Lock()
	defer s.Unlock()
	workers, limits := map[int]*worker{}, memlimit.Limits{Groups: map[int]int64{}, Overall: s.options.Memory}
	for _, g := range s.gears {
		for _, w := range g.workers {
			if own := w.plan.Supervise.Memory; (own > 0 || limits.Overall > 0) && w.cause == nil && !w.dead {
				workers[w.link.PID()], limits.Groups[w.link.PID()] = w, own
			}
		}
	}
	return workers, limits
}

func (w *worker) killForMemory(excess memlimit.Excess) {
	setting := "supervise.memory"
	if excess.Overall {
		setting = "--memory for all gears, of which this was the largest"
	}
	w.gear.sup.Lock()
	defer w.gear.sup.Unlock()
	w.kill(&cause{kind: KindMemory, text: fmt.Sprintf("%s resident, over %s (%s)",
		humanize.IBytes(uint64(excess.Used)), setting, humanize.IBytes(uint64(excess.Limit)))})
}
