package supervisor

import (
	"fmt"
	"time"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/proc"
)

const (
	patrolPeriod = 50 * time.Millisecond
	// A source that has been silent for this many rounds is looked at in /proc.
	silentRounds = 10
)

// patrol enforces the limits that no event announces: time and memory.
func (s *Supervisor) patrol() {
	s.goroutines.Go(s.limitMemory)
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
		var silent []*worker
		for _, g := range s.gears {
			if g.takeNotes(now); g.gone {
				g.turnAway()
			}
			for _, w := range g.workers {
				if overslept {
					w.progressAt = now
				}
				w.checkDeadlines(now)
				if round%silentRounds == 0 && w.isSilentSource(now) {
					silent = append(silent, w)
				}
			}
		}
		s.Unlock()
		if s.store != nil && (round+1)%int(cpuPeriod/patrolPeriod) == 0 {
			s.measure()
		}
		for _, w := range silent {
			w.checkSuspended(now)
		}
	}
}

func (w *worker) isSilentSource(now time.Time) bool {
	return w.ready != nil && w.reading() && now.Sub(w.emittedAt) > silentRounds*patrolPeriod
}

// checkSuspended kills a source that a signal has kept stopped for the timeout.
// It owes no answer, so nothing else would tell it from one that waits for input.
func (w *worker) checkSuspended(now time.Time) {
	suspended := proc.IsSuspended(w.link.PID())
	w.gear.sup.Lock()
	defer w.gear.sup.Unlock()
	switch limit := w.plan.Supervise.Timeout; {
	case !suspended || w.dead:
		w.suspendedAt = time.Time{}
	case w.suspendedAt.IsZero() || w.emittedAt.After(w.suspendedAt):
		w.suspendedAt = now
	case now.Sub(w.suspendedAt) > limit:
		w.kill(&cause{kind: KindHung, text: fmt.Sprintf("stopped by a signal for longer than timeout (%s)", limit)})
	}
}

func usageOf(workers []*worker) map[int]proc.Usage {
	groups := make([]int, len(workers))
	for i, w := range workers {
		groups[i] = w.link.PID()
	}
	return proc.GroupUsage(groups)
}

// checkDeadlines kills the worker if it is overdue.
func (w *worker) checkDeadlines(now time.Time) {
	if w.unread || w.relaying > 0 {
		w.progressAt = now // It is waiting for downstream.
	}
	switch quiet := now.Sub(w.progressAt); {
	case w.cause != nil || w.dead:
	case w.ready == nil:
		if limit := w.plan.Supervise.StartTimeout; now.Sub(w.startedAt) > limit {
			w.kill(&cause{kind: KindHung, text: fmt.Sprintf("not ready within start_timeout (%s)", limit)})
		}
	case w.sentFinish && quiet > link.Grace:
		w.gear.log.Warn().Msg("the worker did not exit at the end of its input; sending SIGTERM, then SIGKILL")
		w.cause = &cause{planned: true}
		go w.link.Terminate()
	case w.retiring() && now.After(w.retireBy):
		w.gear.log.Warn().Int("in_flight", w.count).Msg("the worker did not finish in time; what it holds will be replayed")
		w.kill(&cause{planned: true})
	case w.count > 0 && quiet > w.timeout():
		w.kill(&cause{kind: KindHung, text: fmt.Sprintf("no answer within timeout (%s)", w.timeout())})
	}
}
