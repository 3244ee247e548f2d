package session

import (
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// reportDelay gathers measurements into one frame. An idle worker sets no timer.
const reportDelay = 200 * time.Millisecond

type gauges struct {
	reportDue atomic.Bool
	in, out   atomic.Uint64
}

// Count adds to the messages that the gear has read and written by itself.
func (s *Session) Count(in, out int) {
	s.in.Add(uint64(in))
	s.out.Add(uint64(out))
	s.scheduleReport()
}

func (s *Session) scheduleReport() {
	if !s.reportDue.Load() && s.reportDue.CompareAndSwap(false, true) {
		time.AfterFunc(reportDelay, s.report)
	}
}

func (s *Session) report() {
	if s.reportDue.Swap(false) {
		s.Post(&proto.Metrics{In: s.in.Swap(0), Out: s.out.Swap(0)})
	}
}
