package proc

// Activity is what a process's first thread is doing at one instant.
type Activity int

// The activities. Where the system does not tell, it is always Elsewhere.
const (
	Elsewhere    Activity = iota // asleep on something other than its input
	Computing                    // running, or ready to run
	ReadingInput                 // asleep in a read of descriptor 0
)
