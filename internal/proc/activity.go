package proc

// Activity is what a process and its descendants are doing about their stdin, at one instant.
type Activity int

// The activities.
const (
	// Unknown: the system does not tell.
	Unknown Activity = iota
	// Working: nothing waits for stdin.
	Working
	// Piping: something waits for stdin, while a later stage of a pipeline is at work.
	Piping
	// Overlapping: something waits for stdin, while another process or thread is at work.
	Overlapping
	// Listening: something waits for stdin, and a runtime or an event loop hides whether work is left.
	Listening
	// Finished: a thread sleeps reading stdin, and every other waits for a child
	// or on an empty pipe of their own. Only more input can make them go on.
	Finished
)

// AwaitsInput reports whether something waits for stdin.
func (a Activity) AwaitsInput() bool { return a > Working }
