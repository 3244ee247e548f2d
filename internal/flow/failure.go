package flow

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gearbox-project/gearbox/proto"
)

// Kind is the class of a failure. Unlike its reason, it never quotes a payload.
type Kind string

// The kinds of failure. Package supervisor describes them.
const (
	KindFailed   Kind = "failed"
	KindRefused  Kind = "refused"
	KindCrashed  Kind = "crashed"
	KindHung     Kind = "hung"
	KindMemory   Kind = "memory"
	KindSurplus  Kind = "surplus"
	KindNoReply  Kind = "no reply"
	KindTooLarge Kind = "too large"
	KindUnwired  Kind = "unwired"
	KindLooped   Kind = "looped"
	KindGearGone Kind = "gear gone"
	KindLockstep Kind = "lockstep"
	KindLate     Kind = "late"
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
}

func (f *Failure) Error() string {
	text := fmt.Sprintf("gear %q: %s", f.Gear, f.Reason)
	if len(f.Stderr) > 0 {
		text += "; its last words:\n" + strings.Join(f.Stderr, "\n")
	}
	return text
}

// kindFor returns "" where there is no failure, or it is that of a blank line.
func (f *Failure) kindFor(r *Receipt) Kind {
	if f == nil || r.BlankLine {
		return ""
	}
	return f.Kind
}

// OnError is what a gear does with a failed message, unless its error port is wired.
type OnError string

// The values are those of a scenario's on_error.
const (
	DeadLetter OnError = "dead_letter"
	Retry      OnError = "retry"
	Reject     OnError = "reject"
	Pass       OnError = "pass"
	Drop       OnError = "drop"
)

// Fate is an end of a failed message that nothing else records.
type Fate int

// The fates that a Reporter is told of.
const (
	Dropped Fate = iota
	// DroppedBlank: it was a blank line on which a worker had died.
	DroppedBlank
	Rejected
)

func (g *Gear) failureFrom(f *proto.Failure) *Failure {
	kind := KindFailed
	switch {
	case f.Retry:
		kind = KindRefused
	case f.At == proto.AtLate:
		return &Failure{Gear: g.name, Kind: KindLate, Reason: string(f.Reason)}
	case f.At != "" && string(f.At) == g.policy.NoReplyAt:
		kind = KindNoReply
	}
	return &Failure{Gear: g.name, Kind: kind, At: string(f.At), Reason: string(f.Reason)}
}

func (g *Gear) tooLarge(err error) *Failure {
	return &Failure{Gear: g.name, Kind: KindTooLarge, Reason: err.Error()}
}

// onError returns what the gear's policy comes to for one message.
func (g *Gear) onError(r *Receipt) OnError {
	switch {
	case g.policy.OnError == Reject && r.Stored != nil && r.Stored.Age > g.policy.RetryFor:
		return DeadLetter // Its source would bring it again for ever, and free no space behind it.
	case g.policy.OnError == Reject && r.isBuffered():
		return DeadLetter
	case r.awaited:
		return cmp.Or(g.policy.OnError, Reject)
	}
	return cmp.Or(g.policy.OnError, DeadLetter)
}

// fail disposes of an input that the gear could not handle. said is the worker's own
// account, if it gave one. The caller keeps its claim on p's receipt.
func (g *Gear) fail(p *Parcel, failure *Failure, said *proto.Failure) {
	spared := g.unworkable && failure == g.gone
	if r := p.Receipt; spared && (r.Returnable || r.Stored != nil || r.rereadable) {
		r.refusal = ErrStopped
		return
	}
	if p.Receipt.BlankLine && failure.Kind != KindRefused {
		if failure.Exit != "" {
			g.reporter.Disposed(DroppedBlank, failure, p.ID)
		}
		return
	}
	g.counts.Failed++
	g.health.failedInARow++
	switch policy := g.onError(p.Receipt); {
	case spared:
		g.deadLetter(Letter{Parcel: *p, Failure: failure})
	case g.IsWired(proto.PortError):
		g.route(proto.PortError, marked(*p, failure))
	case policy == Pass && g.policy.PassTo != "":
		g.route(g.policy.PassTo, marked(*p, failure))
	case policy == Drop:
		g.reporter.Disposed(Dropped, failure, p.ID)
	case policy == Reject:
		g.reject(p, failure)
	default:
		letter := Letter{Parcel: *p, Failure: failure}
		// Outputs that were too large have not gone on, whatever the worker noted.
		if said != nil && failure.Kind != KindTooLarge && len(said.Progress) <= proto.MaxProgress {
			letter.GoneOn = said.Progress
		}
		g.deadLetter(letter)
	}
}

func marked(p Parcel, failure *Failure) *Parcel {
	p.Message = p.WithMeta(proto.MetaError, cmp.Or(failure.Reason, string(failure.Kind)))
	p.size = p.Size()
	return &p
}

// refuseOversize turns away a message that is too large to enter at all. A
// caller is told so. A source would only bring it again, so there it becomes a
// dead letter, if the store can take it.
func (g *Gear) refuseOversize(p *Parcel, err error) {
	g.counts.Failed++
	if p.Receipt.awaited || g.net.config.CallerSeesFailures || len(p.Body) > proto.LargestMaxMessage {
		g.reject(p, g.tooLarge(err))
	} else {
		g.deadLetter(Letter{Parcel: *p, Failure: g.tooLarge(err)})
	}
}

// Undeliverable dead-letters an output that cannot go on from its port. The caller keeps its claim on p's receipt.
func (g *Gear) Undeliverable(port string, p Parcel, kind Kind, why error) {
	if p.Receipt.BlankLine {
		return
	}
	g.counts.Failed++
	p.Port = port
	g.deadLetter(Letter{Parcel: p, Failure: &Failure{Gear: g.name, Kind: kind, Reason: why.Error()}, Output: true})
}

func (g *Gear) reject(p *Parcel, failure *Failure) {
	g.net.failures.All++
	if !p.Receipt.Returnable {
		g.net.failures.Unstored++
	}
	p.Receipt.Refuse(failure)
	if !g.net.config.CallerSeesFailures || p.Receipt.isBuffered() {
		g.reporter.Disposed(Rejected, failure, p.ID)
	}
}

// deadLetter stores a letter. With nowhere to store it, its source has to keep the message.
func (g *Gear) deadLetter(letter Letter) {
	if !g.net.config.StoresLetters {
		g.reject(&letter.Parcel, letter.Failure)
		return
	}
	g.net.failures.All++
	g.net.lettered++
	g.net.Letters.post(g, letter)
}
