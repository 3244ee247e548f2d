package supervisor

import (
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
)

const patrolPeriod = 50 * time.Millisecond

// patrol enforces the limits that no event announces: time and memory.
func (s *Supervisor) patrol() {
	ticker := time.NewTicker(patrolPeriod)
	defer ticker.Stop()
	for last, round := time.Now(), 0; ; round++ {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		s.Lock()
		now := time.Now()
		// If we were suspended, the workers' answers may be sitting unread.
		overslept := now.Sub(last) > time.Second
		last = now
		var limited []*worker
		for _, g := range s.gears {
			if g.takeNotes(now); g.gone {
				g.turnAway()
			}
			for _, w := range g.workers {
				if overslept {
					w.progressAt = now
				}
				w.checkDeadlines(now)
				if w.plan.Supervise.Memory > 0 || s.options.Memory > 0 {
					limited = append(limited, w)
				}
			}
		}
		s.Unlock()
		if len(limited) > 0 && round%2 == 0 {
			s.checkMemory(limited)
		}
		if s.store != nil && (round+1)%int(cpuPeriod/patrolPeriod) == 0 {
			s.measure()
		}
	}
}

func usageOf(workers []*worker) map[int]proc.Usage {
	groups := make([]int, len(workers))
	for i, w := range workers {
		groups[i] = w.link.PID()
	}
	return proc.GroupUsage(groups)
}

func (s *Supervisor) checkMemory(workers []*worker) {
	usage := usageOf(workers)
	s.Lock()
	defer s.Unlock()
	var total, most int64
	var largest *worker
	for _, w := range workers {
		resident := usage[w.link.PID()].Resident
		if limit := w.plan.Supervise.Memory; limit > 0 && resident > limit {
			w.killForMemory(resident, limit, "supervise.memory")
		}
		if w.cause != nil || w.dead {
			continue // Its memory is about to be free.
		}
		if total += resident; resident > most {
			largest, most = w, resident
		}
	}
	if limit := s.options.Memory; limit > 0 && total > limit {
		largest.killForMemory(total, limit, "--memory for all gears, of which this was the largest")
	}
}
