package telemetry

import (
	"math"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/gearbox-project/gearbox/proto"
)

// Totals adds up what one gear's workers report, and outlives them. Their gauges do not.
type Totals struct {
	gear string

	mu      sync.Mutex
	entries []*entry
	index   map[seriesKey]*entry
	refused uint64
}

type entry struct {
	Series
	key seriesKey
	// levels has a gauge's level in each worker that has set it, the latest last.
	levels []level
}

type level struct {
	of    *Reporter
	value float64
}

func (e *entry) forget(r *Reporter) {
	e.levels = slices.DeleteFunc(e.levels, func(l level) bool { return l.of == r })
}

// seriesKey makes one series of those that Prometheus could not tell apart.
type seriesKey struct {
	name   string
	kind   proto.SampleType
	labels attribute.Distinct
}

// NewTotals returns a gear's totals, with no series yet.
func NewTotals(gear string) *Totals { return &Totals{gear: gear, index: map[seriesKey]*entry{}} }

// Reporter is one worker's way into its gear's Totals.
type Reporter struct {
	totals *Totals
	closed bool
}

// NewReporter returns the Reporter for a new worker.
func (t *Totals) NewReporter() *Reporter { return &Reporter{totals: t} }

// Close takes the worker's gauges away. What it adds to counters and timers still counts, even later.
func (r *Reporter) Close() {
	t := r.totals
	t.mu.Lock()
	defer t.mu.Unlock()
	r.closed = true
	for _, e := range t.entries {
		e.forget(r)
		if e.Type == proto.Gauge && len(e.levels) == 0 {
			delete(t.index, e.key)
		}
	}
	t.entries = slices.DeleteFunc(t.entries, func(e *entry) bool { return t.index[e.key] == nil })
}

// Add takes the samples of one frame, and reports whether any was the first of the gear's that has been refused.
func (r *Reporter) Add(samples []proto.Sample) (firstRefusal bool) {
	t := r.totals
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.refused
	for _, sample := range samples {
		if !r.add(sample) {
			t.refused++
		}
	}
	return before == 0 && t.refused > 0
}

func (r *Reporter) add(sample proto.Sample) bool {
	adds := sample.Type == proto.Counter || sample.Type == proto.Timer
	if (!adds && sample.Type != proto.Gauge) || (adds && sample.Value < 0) || !isFinite(sample.Value) ||
		sample.Name == "" || len(sample.Name) > maxName || len(sample.Labels) > maxLabels {
		return false
	}
	if r.closed && !adds {
		return true
	}
	s := r.totals.entryOf(sample)
	if s == nil {
		return false
	}
	value, count := sample.Value, s.Count
	switch s.Type {
	case proto.Gauge:
		s.forget(r)
		s.levels = append(s.levels, level{r, value})
	case proto.Counter:
		value += s.Value
	case proto.Timer:
		value, count = s.Value+value*perSecond[s.Unit], count+sample.Count
	}
	if !isFinite(value) || count < s.Count {
		return false
	}
	s.Value, s.Count = value, count
	return true
}

// entryOf returns nil for a new series when there is no room for one.
func (t *Totals) entryOf(sample proto.Sample) *entry {
	s := Series{Name: workersName(string(sample.Name)), Type: sample.Type, Labels: workersLabels(t.gear, sample.Labels)}
	if s.Type == proto.Timer {
		s.Unit = timerUnit(s.Name)
	}
	key := seriesKey{s.prometheusName(), s.Type, s.Labels.Equivalent()}
	if t.index[key] == nil && len(t.entries) < proto.MaxSeries {
		s.Help, s.Since = "Reported by a gear's worker.", time.Now()
		t.index[key] = &entry{Series: s, key: key}
		t.entries = append(t.entries, t.index[key])
	}
	return t.index[key]
}

func isFinite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

// AppendTo appends every series, and returns how many samples have been refused.
func (t *Totals) AppendTo(series []Series) (all []Series, refused uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		if e.Type == proto.Gauge {
			e.Value = e.levels[len(e.levels)-1].value
		}
		series = append(series, e.Series)
	}
	return series, t.refused
}
