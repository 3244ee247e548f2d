package meter

import (
	"math"
	"testing"
	"time"
)

var meterEpoch = time.Unix(1_000_000, 0)

func TestRateMeter(t *testing.T) {
	for name, c := range map[string]struct {
		count func(seconds float64) float64
		want  float64
	}{
		"steady":               {func(s float64) float64 { return 1000 * s }, 1000},
		"just sped up":         {func(s float64) float64 { return 10*s + 990*max(0, s-57) }, 1000},
		"just stalled":         {func(s float64) float64 { return 1000 * min(s, 57) }, 0},
		"one every 10 seconds": {func(s float64) float64 { return (s + 5) / 10 }, 0.1},
	} {
		var meter Rate
		const length = time.Minute
		for at := time.Duration(0); at < length; at += leastSpan {
			meter.Note(uint64(c.count(at.Seconds())), meterEpoch.Add(at))
		}
		if got := meter.PerSecond(uint64(c.count(length.Seconds())), meterEpoch.Add(length)); math.Abs(got-c.want) > c.want/20 {
			t.Errorf("%s: the rate is %g, want %g", name, got, c.want)
		}
		if most := int(slowRateWindow/rateStep) + 2; len(meter) > most {
			t.Errorf("%s: %d marks are kept, want at most %d", name, len(meter), most)
		}
	}
}

func TestAgeMeter(t *testing.T) {
	var meter Age
	meter.Note(3, 0, meterEpoch)
	meter.Note(3, 1, meterEpoch.Add(time.Second))
	meter.Note(5, 2, meterEpoch.Add(2*time.Second))
	for ended, want := range map[uint64]time.Duration{2: 10 * time.Second, 3: 8 * time.Second, 5: 0} {
		if got := meter.Oldest(ended, meterEpoch.Add(10*time.Second)); got != want {
			t.Errorf("with %d ended the oldest is %s old, want %s", ended, got, want)
		}
	}
	if meter.Note(5, 5, meterEpoch.Add(time.Minute)); len(meter) > 0 {
		t.Errorf("marks are kept with nothing open: %v", meter)
	}
}

func TestCPUMeterForgetsABusyPast(t *testing.T) {
	var meter CPU
	for _, c := range []struct {
		at, used time.Duration
		want     float64
	}{
		{500 * time.Millisecond, 250 * time.Millisecond, 50},
		{5 * time.Second, 5 * time.Second, 100},
		{10 * time.Second, 5 * time.Second, 0},
		{10500 * time.Millisecond, 5550 * time.Millisecond, 10}, // too soon after the last to be compared with it
	} {
		if got := meter.Percent(c.used, meterEpoch.Add(c.at), meterEpoch); math.Abs(got-c.want) > 0.01 {
			t.Errorf("at %s: %g%%, want %g%%", c.at, got, c.want)
		}
	}
}
