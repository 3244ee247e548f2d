// Package tune fits the Go runtime to the engine, which makes much garbage, keeps little, and runs deep in new goroutines.
//
// It imports nothing of the engine and sorts before it, so it is initialised first.
package tune

import (
	"os"
	"runtime/debug"
	"time"
)

const (
	// lazyPercent is the GOGC of a small heap, which at the default is collected without pause.
	lazyPercent = 400
	// shrinkDelay keeps ShrinkIfIdle out of the way of a scenario's start.
	shrinkDelay = 500 * time.Millisecond
)

// The engine's packages allocate some megabytes as they are initialised, and collecting those would take a third of a start.
var programsPercent = collectLazily()

// collectLazily makes collections rare, unless GOGC is set. It returns the percentage that was in force.
func collectLazily() (before int) {
	if os.Getenv("GOGC") != "" {
		return 0
	}
	return debug.SetGCPercent(lazyPercent)
}

// ShrinkIfIdle soon frees the garbage of the start, unless there has been enough work to cause collections by then.
func ShrinkIfIdle() {
	ofStart := collections()
	time.AfterFunc(shrinkDelay, func() {
		// One collection says nothing, as the start may have left the heap just short of it.
		if collections() <= ofStart+1 {
			debug.FreeOSMemory()
		}
	})
}

func collections() int64 {
	var stats debug.GCStats
	debug.ReadGCStats(&stats)
	return stats.NumGC
}

// EngineLoaded gives the program its own pace of collection back.
func EngineLoaded() {
	if os.Getenv("GOGC") != "" {
		return
	}
	current := debug.SetGCPercent(programsPercent)
	if current != lazyPercent {
		debug.SetGCPercent(current) // Another package has chosen it meanwhile.
	}
}
