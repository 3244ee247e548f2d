package supervisor

import "github.com/gearbox-project/gearbox/internal/flow"

// Failure is why one message did not go through a gear. It has the Gear, a Kind, the step that
// failed (At), and a Reason, which may quote the payload: keep it, and Error, out of logs. If the
// message killed a worker, Exit and Stderr describe the last death.
type Failure = flow.Failure

// Kind is the class of a failure. Unlike its reason, it never quotes a payload.
type Kind = flow.Kind

// The kinds of failure.
const (
	KindFailed   = flow.KindFailed   // The gear said that it could not handle the message.
	KindRefused  = flow.KindRefused  // A write was still refused after retry_for.
	KindCrashed  = flow.KindCrashed  // The message killed a worker on each of its attempts.
	KindHung     = flow.KindHung     // The same, by a hang.
	KindMemory   = flow.KindMemory   // The same, by passing a memory limit.
	KindSurplus  = flow.KindSurplus  // The same, by drawing more than one reply from a plain command.
	KindNoReply  = flow.KindNoReply  // A plain command finished with the message, and had not answered it.
	KindTooLarge = flow.KindTooLarge // The message or its outputs passed the message limit.
	KindUnwired  = flow.KindUnwired  // It left by a port that has no wire.
	KindLooped   = flow.KindLooped   // It went round a cycle of wires too often.
	KindGearGone = flow.KindGearGone // Its gear died and is not to be restarted.
	KindLate     = flow.KindLate     // Its window had closed when it came.
	KindLockstep = flow.KindLockstep // Its outputs were not the one reply that a lockstep pipe owes.
)
