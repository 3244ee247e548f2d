package supervisor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// Kind is the class of a failure. Unlike its reason, it never quotes a payload.
type Kind string

// The kinds of failure.
const (
	KindFailed   Kind = "failed"    // The gear said that it could not handle the message.
	KindRefused  Kind = "refused"   // A write was still refused after retry_for.
	KindCrashed  Kind = "crashed"   // The message killed a worker on each of its attempts.
	KindHung     Kind = "hung"      // The same, by a hang.
	KindMemory   Kind = "memory"    // The same, by passing a memory limit.
	KindSurplus  Kind = "surplus"   // The same, by drawing more than one reply from a plain command.
	KindNoReply  Kind = "no reply"  // A plain command finished with the message, and had not answered it.
	KindTooLarge Kind = "too large" // The message or its outputs passed the message limit.
	KindUnwired  Kind = "unwired"   // It left by a port that has no wire.
	KindLooped   Kind = "looped"    // It went round a cycle of wires too often.
	KindGearGone Kind = "gear gone" // Its gear died and is not to be restarted.
	KindLockstep Kind = "lockstep"  // Its outputs were not the one reply that a lockstep pipe owes.
)

// Failure is why one message did not go through a gear.
type Failure struct {
	Gear string
	Kind Kind
	// At is the path of the step that failed, where the gear names one.
	At string
	// Reason may quote the payload, and so may Error. Keep both out of logs.
	Reason string
	// Exit and Stderr describe the worker's last death, if the message caused one.
	Exit   string
	Stderr []string

	// output is set where the message had already left the gear by a port.
	output bool
	// progress is the gear's note of the parts that have gone on.
	progress []byte
}

func (f *Failure) Error() string {
	text := fmt.Sprintf("gear %q: %s", f.Gear, f.Reason)
	if len(f.Stderr) > 0 {
		text += "; its last words:\n" + strings.Join(f.Stderr, "\n")
	}
	return text
}

func (g *gear) failureFrom(f *proto.Failure) *Failure {
	kind := KindFailed
	if f.Retry {
		kind = KindRefused
	} else if f.At == command.NoReply && g.plan.Kind.IsCommand {
		kind = KindNoReply
	}
	failure := &Failure{Gear: g.name, Kind: kind, At: string(f.At), Reason: string(f.Reason)}
	if len(f.Progress) <= proto.MaxProgress {
		failure.progress = f.Progress
	}
	return failure
}

func (g *gear) tooLarge(err error) *Failure {
	return &Failure{Gear: g.name, Kind: KindTooLarge, Reason: err.Error()}
}

// refuseOversize turns away a message that is too large to enter at all. A
// caller is told so. A source would only bring it again, so there it becomes a
// dead letter, if the store can take it.
func (g *gear) refuseOversize(p parcel, err error) {
	g.counts.Failed++
	if p.receipt.awaited || g.sup.callerSeesFailures || len(p.Body) > proto.LargestMaxMessage {
		g.reject(p, g.tooLarge(err))
	} else {
		g.deadLetter(p, g.tooLarge(err))
	}
}

// policy returns what on_error comes to for one message.
func (g *gear) policy(r *receipt) scenario.OnError {
	// A guaranteed wire brings a refused message again for ever, and frees no space behind it.
	if stored, ok := r.origin.(*fetched); ok && g.plan.Supervise.OnError == scenario.Reject && r.again && stored.Age() > g.plan.Supervise.RetryFor {
		return scenario.DeadLetter
	}
	if r.awaited {
		return cmp.Or(g.plan.Supervise.OnError, scenario.Reject)
	}
	return cmp.Or(g.plan.Supervise.OnError, scenario.DeadLetter)
}

// fail disposes of an input that the gear could not handle. The caller keeps its claim on p's receipt.
func (g *gear) fail(p parcel, failure *Failure) {
	if p.receipt.blankLine && failure.Kind != KindRefused {
		if failure.Exit != "" {
			g.noisyLog.Info().Msg("dropped a blank line, on which the worker had died")
		}
		return
	}
	g.counts.Failed++
	g.failedInARow++
	policy := g.policy(p.receipt)
	switch {
	case g.unfit && policy != scenario.Reject:
		g.deadLetter(p, failure) // The policy is for bad messages, and nothing is wrong with this one.
	case g.routesOf(proto.PortError) != nil:
		g.route(proto.PortError, marked(p, failure))
	case policy == scenario.Pass && g.plan.Traits.PassTo != "":
		g.route(g.plan.Traits.PassTo, marked(p, failure))
	case policy == scenario.Drop:
		g.logFailure(failure, p).Msg("dropped a failed message")
	case policy == scenario.Reject:
		g.reject(p, failure)
	default:
		g.deadLetter(p, failure)
	}
}

func marked(p parcel, failure *Failure) parcel {
	p.Message = p.WithMeta(proto.MetaError, cmp.Or(failure.Reason, string(failure.Kind)))
	p.size = p.Size()
	return p
}

func (g *gear) reject(p parcel, failure *Failure) {
	g.sup.failed++
	p.receipt.refuse(failure)
	if !g.sup.callerSeesFailures {
		g.logFailure(failure, p).Msg("refused a failed message at its source")
	}
}

// deadLetter stores p. With no state directory to store it in, its source has to keep it.
func (g *gear) deadLetter(p parcel, failure *Failure) {
	if g.sup.letters == nil {
		g.reject(p, failure)
		return
	}
	g.sup.failed++
	g.sup.letters.post(g, p, failure)
}
