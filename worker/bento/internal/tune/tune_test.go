package tune

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"
)

func read(name string) uint64 {
	samples := []metrics.Sample{{Name: name}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}

func TestAProgramKeepsItsOwnPaceOfCollection(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	for name, test := range map[string]struct {
		env       string
		meanwhile int
		want      uint64
	}{
		"the default":        {want: 100},
		"one set in an init": {meanwhile: 50, want: 50},
		"one set by GOGC":    {env: "100", want: 100},
	} {
		t.Setenv("GOGC", test.env)
		debug.SetGCPercent(100)
		programsPercent = collectLazily()
		if isLazy := read("/gc/gogc:percent") == lazyPercent; isLazy != (test.env == "") {
			t.Errorf("%s: lazy is %t while the engine loads", name, isLazy)
		}
		if test.meanwhile > 0 {
			debug.SetGCPercent(test.meanwhile)
		}
		EngineLoaded()
		if got := read("/gc/gogc:percent"); got != test.want {
			t.Errorf("%s: GOGC is %d, want %d", name, got, test.want)
		}
	}
}

func TestStacksStartLarge(t *testing.T) {
	StartStacksLarge()
	for deadline := time.Now().Add(10 * time.Second); read("/gc/stack/starting-size:bytes") < 8<<10; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the runtime no longer sizes a new stack by the others")
		}
	}
}

func TestAnIdleWorkerShrinksThoughItsStartWasCollected(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	runtime.GC()
	before := collections()
	ShrinkIfIdle()
	for deadline := time.Now().Add(30 * time.Second); collections() == before; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the garbage of the start was never freed")
		}
	}
}
