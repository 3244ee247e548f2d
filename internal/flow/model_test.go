package flow_test

import (
	"flag"
	"os"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The command line, parsed later, can override these.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "600")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// TestModel plays random worlds against a Net, on a simulated clock.
//
// The files named model_*_test.go have its parts:
//
//	script      what is drawn: gears, wires and events
//	world       the clock and the turns; liveness and lost wakes
//	events      faults and commands
//	halt        the end of one run and the start of the next
//	process     a worker's process, which follows docs/protocol.md
//	emitter     its credit, batches and source
//	flush       what it says of its batches, and when they may be cut
//	buffer      which messages are acknowledged early
//	supervise   what a supervisor does for a gear: starts, stops and swaps
//	pipes       how it carries one worker's frames
//	edges       inlets, outlets and the dead-letter store
//	body        messages that cost no memory
//	ledger      where each message must be
//	fate        what must come of an answer, an emit or a failure, by docs/delivery.md
//	frames      what a worker may be sent
//	bounds, blame, health, checkpoint
//	            the other checks
//
// A failure prints the smallest script found, and what happened in it. For a longer search:
//
//	go test ./internal/flow -run Model -rapid.seed 0 -rapid.checks 20000
func TestModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		newWorld(t, scripts.Draw(t, "script")).play()
	})
}
