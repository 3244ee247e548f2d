package supervisor

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/memlimit"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/replica"
)

const memoryPeriod = 100 * time.Millisecond

// checkOverallMemoryLimit refuses a limit that would have no effect.
func checkOverallMemoryLimit(limit int64) error {
	if limit == 0 || proc.CanMeasureMemory() {
		return nil
	}
	return hint.New(plan.CannotLimitMemory, "leave out --memory, or run on Linux")
}

// limitMemory kills the workers that pass a memory limit. Measuring a large one
// takes a while, so this has a goroutine of its own, and holds up no deadline.
func (s *Supervisor) limitMemory() {
	watch, ticker := memlimit.NewWatch(), time.NewTicker(memoryPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-s.host.Life().Done():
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
	s.host.Lock()
	defer s.host.Unlock()
	workers, limits := map[int]*worker{}, memlimit.Limits{Groups: map[int]int64{}, Overall: s.options.Memory}
	for _, g := range s.gears {
		for _, w := range g.workers {
			if own := w.plan.Supervise.Memory; (own > 0 || limits.Overall > 0) && w.life.State() < replica.Killed {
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
	why := fmt.Sprintf("%s resident, over %s (%s)", humanize.IBytes(uint64(excess.Used)), setting, humanize.IBytes(uint64(excess.Limit)))
	w.gear.sup.host.Locked(func() { w.life.Kill(KindMemory, why) })
}
