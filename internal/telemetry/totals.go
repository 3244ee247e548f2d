package telemetry

import (
	"math"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/gearbox-project/gearbox/proto"
)

// Totals adds up what one gear's workers report, and outlives them.
type Totals struct {
	gear string

	mu      sync.Mutex
	series  []Series
	index   map[seriesKey]int
	refused uint64
}

// seriesKey makes one series of those that Prometheus could not tell apart.
type seriesKey struct {
	name   string
	kind   proto.SampleType
	labels attribute.Distinct
}

// NewTotals returns a gear's totals, with no series yet.
func NewTotals(gear string) *Totals { return &Totals{gear: gear, index: map[seriesKey]int{}} }

// Add takes the samples of one frame, and reports whether any was the first that it has had to refuse.
func (t *Totals) Add(samples []proto.Sample) (firstRefusal bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.refused
	for _, sample := range samples {
		if !t.add(sample) {
			t.refused++
		}
	}
	return before == 0 && t.refused > 0
}

func (t *Totals) add(sample proto.Sample) bool {
	adds := sample.Type == proto.Counter || sample.Type == proto.Timer
	if (!adds && sample.Type != proto.Gauge) || (adds && sample.Value < 0) || !isFinite(sample.Value) ||
		sample.Name == "" || len(sample.Name) > maxName || len(sample.Labels) > maxLabels {
		return false
	}
	s := t.seriesOf(sample)
	if s == nil {
		return false
	}
	value, count := sample.Value, s.Count
	switch s.Type {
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

// seriesOf returns nil for a new series when there is no room for one.
func (t *Totals) seriesOf(sample proto.Sample) *Series {
	s := Series{Name: workersName(string(sample.Name)), Type: sample.Type, Labels: workersLabels(t.gear, sample.Labels)}
	if s.Type == proto.Timer {
		s.Unit = timerUnit(s.Name)
	}
	key := seriesKey{s.prometheusName(), s.Type, s.Labels.Equivalent()}
	i, known := t.index[key]
	if !known {
		if i = len(t.series); i == proto.MaxSeries {
			return nil
		}
		s.Help, s.Since = "Reported by a gear's worker.", time.Now()
		t.series, t.index[key] = append(t.series, s), i
	}
	return &t.series[i]
}

func isFinite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

// AppendTo appends every series, and returns how many samples have been refused.
func (t *Totals) AppendTo(series []Series) (all []Series, refused uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return append(series, t.series...), t.refused
}
