package main

import (
	"slices"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/chaos/shape"
)

// gap is a sort of scenario in which Gearbox is known to break a promise in one way. All other checks still apply to it.
type gap struct {
	shape  string
	breach promise.Breach
	reason string
	covers func(shape.Shape) bool
}

// waiting is the one list of what the generated run excuses. Whoever closes a gap deletes its entry.
var waiting = []gap{
	{
		"a gear with a system_window", promise.Lost,
		"a window drops what comes after it has closed, replays included, and is not flushed at the end of input",
		func(s shape.Shape) bool { return s.Has(shape.Windows) },
	},
	{
		"a gear with a memory buffer, whose worker dies", promise.Lost,
		"the buffer acknowledges on entry, and the supervisor keeps no copy",
		bufferDies,
	},
	{
		"that, at the end of its input", promise.FalseFailure,
		"the run fails for what the buffer may have held",
		bufferDies,
	},
	{
		"such a window or buffer, with poison and on_error: reject", promise.FalseSuccess,
		"the poison may be what is lost, and then nothing fails",
		func(s shape.Shape) bool {
			return (s.Has(shape.Windows) || bufferDies(s)) && s.Poison != "" && s.OnError == "reject"
		},
	},
	{
		"poison that crashes the gear of an input which starts over", promise.Stalled,
		"the processors see the message before the supervisor has it, so nothing is blamed",
		func(s shape.Shape) bool {
			return s.Poison == "crash" && s.Poisoned() == 0 && s.Has(shape.StartsOver) && s.Has(shape.Unsupervised)
		},
	},
	{
		"a message that fails behind a memory buffer, with on_error: retry", promise.Stalled,
		"the buffer acknowledges each retry, so retry_for starts afresh for ever",
		func(s shape.Shape) bool { return s.OnError == "retry" && s.GearHas(s.Poisoned(), shape.AcksEarly) },
	},
	{
		"a message that is rejected to one of the engine's own inputs", promise.Stalled,
		"the input sends it again for ever, where stdin and file let the run end",
		rejectsToEngine,
	},
	{
		"that, with the message split, or batched in the input's gear", promise.Repeated,
		"its good parts and neighbours are sent again with it",
		func(s shape.Shape) bool {
			return rejectsToEngine(s) && (s.Has(shape.Splits) || s.GearHas(0, shape.Holds))
		},
	},
	{
		"a dedupe in the batch policy of an output that refuses a write", promise.Blamed,
		"it filters the retry, so the message is dead-lettered",
		dedupesRetries,
	},
	{
		"that, in an outage", promise.Unreported,
		"each message is soon a dead letter, so the gear seems to get on",
		func(s shape.Shape) bool { return dedupesRetries(s) && s.Fault == "outage" },
	},
	{
		"a drain, reload or restart of a socket's gear", promise.Lost,
		"the worker does not take in what its socket has already received",
		func(s shape.Shape) bool {
			return s.Has(shape.Socket) && (s.Fault == "drain" || s.Has(shape.Replaces) && s.Victim() == 0)
		},
	},
}

func bufferDies(s shape.Shape) bool { return s.Disrupted(shape.AcksEarly) }

func dedupesRetries(s shape.Shape) bool {
	return s.Has(shape.RefusesAWhile) && slices.ContainsFunc(s.Gears[s.Last()].BatchSteps, func(step shape.Step) bool { return step.Part == "dedupe" })
}

func rejectsToEngine(s shape.Shape) bool {
	fails := s.Poison != "" || s.Has(shape.RefusesForGood)
	return s.OnError == "reject" && fails && s.Has(shape.Unsupervised) && !s.Has(shape.Posted)
}

// excuse returns the index of the entry that excuses a breach, or -1.
func excuse(s shape.Shape, breach promise.Breach) int {
	return slices.IndexFunc(waiting, func(g gap) bool { return g.breach == breach && g.covers(s) })
}
