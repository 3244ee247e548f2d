package shape

// Trait is a fact about a part. The rules, the terms and the runner go by traits, so a new part needs only its row.
type Trait uint64

// The traits of inputs.
const (
	// Stdin, Posted and Socket say how the runner offers messages while the scenario runs.
	Stdin Trait = 1 << iota
	Posted
	Socket
	// OnSharedAddress is served on the supervisor's HTTP address.
	OnSharedAddress
	// Dynamic needs that address for its API.
	Dynamic
	// Files reads files, and so makes its run a job.
	Files
	// StartsOver sends all again after its worker's death, and in the next run. NoCheckpoint does so only in the next run.
	StartsOver
	NoCheckpoint
	// Deletes removes its files.
	Deletes

	// Program is a whole gear, of another type than bento.
	Program
	// Command is a plain command that marks messages, and Shell is one in sh.
	Command
	Shell
	// Child runs a command under a bento gear's worker.
	Child
	// Marks adds to the trail, and can mask the secret.
	Marks
	// CanFail and CanCrash say which poison a step can take.
	CanFail
	CanCrash
	// Filters drops the messages whose id ends in 4 or 9.
	Filters
	// Splits makes two messages of one. Poison fails only the second.
	Splits
	// Merges makes one message of a batch, and ReadsBatch only looks across it.
	Merges
	ReadsBatch
	// Stateful cannot have replicas.
	Stateful
	// Gate holds the later messages until the runner has struck.
	Gate

	// Batches and Windows answer an input only after holding it with others.
	Batches
	Windows
	// AcksEarly acknowledges a caller on entry.
	AcksEarly
	// AtInput and AtSink say where a batch policy stands, if not in a broker around the output.
	AtInput
	AtSink
	Guaranteed
	Replicated
	// LittleCredit lets a worker hold fewer messages than a batch has.
	LittleCredit

	// OwnWrite writes at least once.
	OwnWrite
	// Refusable writes to the runner's server.
	Refusable
	// Responds answers the caller.
	Responds
	// Copies and Shares write to a second file: all messages, or those that the sink does not get.
	Copies
	Shares
	// FallsBack takes what the sink refuses.
	FallsBack
	// RetriesForEver never gives up on a write.
	RetriesForEver
	// TriesAgain is a policy under which a failed message comes again for retry_for.
	TriesAgain

	// Timed is a fault that strikes in mid-run, and Aimed one that has a victim.
	Timed
	Aimed
	// KillsVictim and KillsPoisoned end a process without warning.
	KillsVictim
	KillsPoisoned
	// Freezes leaves the victim to its timeout.
	Freezes
	// Replaces gives the victim a new worker, in good order.
	Replaces
	// RunsAgain ends the supervisor and starts another; KillsSupervisor does so without warning.
	RunsAgain
	KillsSupervisor
	// Halts cuts a drain short, so that what is unsettled has to be stored.
	Halts
	// Replays mends the poisoned step after the run, and has a second run replay the dead letters.
	Replays
	// RefusesAWhile and RefusesForGood are faults of the runner's server.
	RefusesAWhile
	RefusesForGood
)

// The sets of traits that have a name.
const (
	// Fed inputs get their messages from the runner, and Service inputs never end by themselves.
	Fed     = Stdin | Service
	Service = Posted | Socket
	// Holds is any way of keeping several messages inside a gear.
	Holds = Batches | Windows
)

func traitsOf(parts []part) (traits Trait) {
	for _, p := range parts {
		traits |= p.traits
	}
	return traits
}
