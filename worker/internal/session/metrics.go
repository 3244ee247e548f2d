package session

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// reportDelay gathers measurements into one frame. An idle worker sets no timer.
const reportDelay = 200 * time.Millisecond

type gauges struct {
	// reporting makes Flush wait for a report that is under way.
	reporting   sync.Mutex
	reportDue   atomic.Bool
	in, out     atomic.Uint64
	instruments sync.Map // string → *Instrument
	// made counts the instruments.
	made atomic.Int64
}

// Count adds to the messages that the gear has read and written by itself.
func (s *Session) Count(in, out int) {
	s.in.Add(uint64(in))
	s.out.Add(uint64(out))
	s.scheduleReport()
}

// Instrument is one series of a worker's metrics. Any goroutine may use it.
type Instrument struct {
	session *Session
	// Count and Observe run for every message, so they keep their sums apart and take no lock.
	whole, events atomic.Int64

	mu      sync.Mutex
	sample  proto.Sample
	changed bool
}

// Instrument returns the series with the given name and labels, which are keys and values in turn.
func (s *Session) Instrument(kind proto.SampleType, name string, labels ...string) *Instrument {
	key := string(kind) + "\x00" + name + "\x00" + strings.Join(labels, "\x00")
	if known, ok := s.instruments.Load(key); ok {
		return known.(*Instrument)
	}
	sample := proto.Sample{Name: proto.Text(name), Type: kind, Labels: map[proto.Text]proto.Text{}}
	for i := 0; i+1 < len(labels); i += 2 {
		sample.Labels[proto.Text(labels[i])] = proto.Text(labels[i+1])
	}
	// The supervisor keeps fewer, and says so. This only bounds the worker's memory.
	if s.made.Add(1) > 2*proto.MaxSeries {
		return &Instrument{session: s}
	}
	known, _ := s.instruments.LoadOrStore(key, &Instrument{session: s, sample: sample})
	return known.(*Instrument)
}

// Add adds to a counter, or adds the seconds that some events took to a timer.
func (i *Instrument) Add(value float64, events uint64) {
	i.mu.Lock()
	i.sample.Value, i.sample.Count, i.changed = i.sample.Value+value, i.sample.Count+events, true
	i.mu.Unlock()
	i.session.scheduleReport()
}

// Count adds a whole number to a counter.
func (i *Instrument) Count(n int64) {
	i.whole.Add(n)
	i.session.scheduleReport()
}

// Observe adds one event to a timer.
func (i *Instrument) Observe(took time.Duration) {
	i.events.Add(1)
	i.Count(int64(took))
}

// Set changes a gauge's level.
func (i *Instrument) Set(level float64) {
	i.mu.Lock()
	i.sample.Value, i.changed = level, true
	i.mu.Unlock()
	i.session.scheduleReport()
}

func (i *Instrument) take() (sample proto.Sample, changed bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	whole, events := float64(i.whole.Swap(0)), uint64(i.events.Swap(0))
	if sample, changed = i.sample, i.changed || whole != 0 || events != 0; sample.Type == proto.Timer {
		whole /= float64(time.Second)
	}
	sample.Value, sample.Count = sample.Value+whole, sample.Count+events
	if i.sample.Value, i.sample.Count, i.changed = 0, 0, false; sample.Type != proto.Timer {
		sample.Count = 0
	}
	return sample, changed
}

func (s *Session) scheduleReport() {
	if !s.reportDue.Load() && s.reportDue.CompareAndSwap(false, true) {
		time.AfterFunc(reportDelay, s.report)
	}
}

func (s *Session) report() {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	if !s.reportDue.Swap(false) {
		return
	}
	frame := &proto.Metrics{In: s.in.Swap(0), Out: s.out.Swap(0)}
	for _, instrument := range s.instruments.Range {
		if sample, changed := instrument.(*Instrument).take(); changed {
			frame.Samples = append(frame.Samples, sample)
		}
	}
	s.Post(frame)
}
