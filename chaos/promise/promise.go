// Package promise judges what was seen of a scenario's runs by Gearbox's five promises.
// It does no I/O, and imports nothing of Gearbox, so it cannot share a mistake with it.
package promise

// Promise is one of the five.
type Promise string

// The promises.
const (
	// Accounted says that each message taken is put out, filtered, failed, or left with its source.
	Accounted Promise = "accounted for"
	// Right says that no message gets another's reply, and nothing of a failed one leaves by an ordinary way.
	Right Promise = "right"
	// Live says that work moves while the outside world takes it, and that status is unhealthy otherwise.
	Live Promise = "live"
	// Bounded says that memory has a bound in bytes.
	Bounded Promise = "bounded"
	// True says that the exit code tells how the job went.
	True Promise = "true"
)

// Breach is one way to break a promise.
type Breach struct {
	Promise Promise
	Name    string
}

// The breaches that Check knows.
var (
	Lost         = Breach{Accounted, "lost"}
	Foreign      = Breach{Right, "output that no message should give"}
	Crossed      = Breach{Right, "another message's reply"}
	Leaked       = Breach{Right, "leaked"}
	Repeated     = Breach{Right, "repeated"}
	Blamed       = Breach{Right, "failed without cause"}
	Stalled      = Breach{Live, "stalled"}
	Unreported   = Breach{Live, "healthy while its output was down"}
	Overgrown    = Breach{Bounded, "too much memory"}
	FalseSuccess = Breach{True, "exit 0 with the job not done"}
	FalseFailure = Breach{True, "an exit code without cause"}
)

// Violation is a breach, with the evidence for each time that it happened.
type Violation struct {
	Breach
	Evidence []string
}

// Policy is what becomes of a failed message.
type Policy string

// The policies: the values of on_error, and the error port.
const (
	DeadLetter Policy = "dead_letter"
	Retry      Policy = "retry"
	Reject     Policy = "reject"
	Pass       Policy = "pass"
	Drop       Policy = "drop"
	ErrorPort  Policy = "error port"
)

// Terms are what a scenario and its fault should come to.
type Terms struct {
	// Messages are indexed by id.
	Messages []Message
	OnError  Policy
	// Masked says that a step hides the secret of each message that it does not fail.
	Masked    bool
	MayRepeat bool
	// MayTurnAway says that a caller may get an error for a good message.
	MayTurnAway bool
	// Job says that the sources are files, so that a drain before their end is no success, and the next run resumes.
	Job bool
	// MemoryLimit bounds each process, in bytes.
	MemoryLimit int64
}

// Message is what should become of one message.
type Message struct {
	// Trails has one entry for each record that every destination should get. A filtered message has none.
	Trails []string
	// MustFail marks poison. Its Trails are those of the parts that may still go on.
	MustFail bool
	// MayFail marks a message that can share the fate of another, or meet a refusal.
	MayFail bool
	// MayVanish marks a message whose source cannot send it again after the fault.
	MayVanish bool
}

// Observation is all that was seen from outside.
type Observation struct {
	// Runs are the supervisor's, one after another on the same state.
	Runs []Run
	// Destinations are the ordinary ways out. Each should get every message.
	Destinations map[string][]Line
	// Letters and ErrorPort hold payloads.
	Letters, ErrorPort []string
	// Replayed counts the dead letters that were replayed between the runs.
	Replayed int
	// Withheld are the ids that were never offered. TurnedAway are those whose caller got an error.
	Withheld, TurnedAway map[int]bool
	Log                  string
	// HealthyInOutage says that status stayed healthy while an output refused all for longer than its gear's timeout.
	HealthyInOutage bool
	// PeakMemory is that of the largest process, in bytes.
	PeakMemory int64
}

// Line is one line that a destination got.
type Line struct {
	Text string
	// Run is an index into Observation.Runs.
	Run int
	// Caller is the id that was posted, if the line is the response.
	Caller string
}

// Run is one life of the supervisor.
type Run struct {
	End  End
	Exit int
	// Status is the last one of a run that was stuck.
	Status string
}

// End is why a run ended.
type End int

// The ends of a run.
const (
	ByItself End = iota
	Drained
	// Halted is a drain that a second signal has cut short.
	Halted
	Killed
	Stuck
)
