package command

import (
	"fmt"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	// blankPatience is how long a command that is not seen to finish gets to answer a blank line.
	blankPatience = time.Second
	// starved is how long a busy machine may keep a command from what it was about to print.
	starved = time.Second
	// maxUnconfirmed is how many messages a sink may leave unanswered before it has confirmed any.
	maxUnconfirmed = 2
	// excerpt is how much of half a frame an error shows.
	excerpt = 32
)

var (
	blankAbandoned = failure{at: NoReply, reason: NoReply + ": the command did not answer a blank line"}
	blankIgnored   = failure{at: NoReply, reason: blankAbandoned.reason, inStep: true}
)

// judgeSilence looks at a command that still owes replies. It returns nil to go on waiting.
func (x *exchange) judgeSilence() error {
	if loading, err := x.loading(); loading {
		return err
	}
	if x.got.count > x.heard {
		x.heard, x.heardAt, x.wasStuck = x.got.count, time.Now(), false
		x.post(&proto.Alive{OnPurpose: true}) // It is we who hold its replies back.
		return nil
	}
	quiet, activity := time.Since(x.heardAt), proc.Working
	if x.hasReadAll() {
		activity = x.process.probe().Glance()
	}
	stuck := x.isStuck(activity, quiet)
	if x.process.pending() > 0 {
		return nil
	}
	x.lulled = x.lulled || x.hidesWork(activity)
	if stuck && x.Lockstep && !x.wasStuck && !x.skipsBlank() {
		x.wasStuck = true // Its reply may be a line on stderr, which gets until the next look to reach us.
		x.process.catchUp()
		return nil
	}
	age, sinceLast, complained := x.process.complaint().ages()
	switch {
	case complained && x.Lockstep:
		return x.judgeComplaint(activity, stuck, age, sinceLast)
	case x.blank && len(x.replies.Buffered()) == 0:
		return x.judgeBlank(activity, stuck, quiet)
	case stuck:
		return x.unanswered()
	case x.overtime && quiet > x.Timeout:
		return x.lastChance()
	case !x.overtime && quiet > x.Timeout/2 && x.alone && x.hidesWork(activity) && !x.history.replied.Load():
		x.overtime = true
		x.post(&proto.Alive{})
	}
	return nil
}

func (x *exchange) skipsBlank() bool { return x.blank && x.blanks == ignoresBlanks }

// isStuck reports whether only more input can make the command go on.
func (x *exchange) isStuck(activity proc.Activity, quiet time.Duration) bool {
	if activity == proc.Finished {
		return x.skipsBlank() || x.process.probe().Stuck()
	}
	return activity == proc.Listening && (quiet > silence || x.skipsBlank()) && x.process.probe().Stuck()
}

func (x *exchange) judgeBlank(activity proc.Activity, stuck bool, quiet time.Duration) error {
	if stuck && !x.history.replied.Load() {
		// One that reads a line ahead looks the same, and would answer this line in the next one's place.
		if x.speaksAtTheEnd(2 * starved) {
			return errBuffers
		}
		x.history.ignored.Store(string(x.wire), true)
		return blankAbandoned
	}
	if stuck {
		x.blanks = ignoresBlanks
		return blankIgnored
	}
	if quiet < min(blankPatience, x.Timeout/2) || x.habits.finishes || x.blanks == answersBlanks || !x.hasReadAll() {
		return nil
	}
	if activity.AwaitsInput() {
		x.history.ignored.Store(string(x.wire), true)
	}
	return blankAbandoned
}

// judgeComplaint fails a subprocess's request once it is clear that stderr has had the last word.
func (x *exchange) judgeComplaint(activity proc.Activity, stuck bool, age, sinceLast time.Duration) error {
	back := activity.AwaitsInput()
	if !stuck && sinceLast < silence && age < 4*silence {
		return nil
	}
	// It may have been kept off the CPU; and its last words about loading may reach us after its first read.
	if !back && age < starved && (x.start == 0 || x.process.probe().Running()) {
		return nil
	}
	x.wary = !stuck
	// If it is still at work, its answer may yet come, and would land on the next message.
	inStep := (stuck || activity == proc.Listening) && !x.hasOutput()
	return failure{reason: x.process.complaint().take(), at: "stderr", inStep: inStep}
}

// lastWords makes the stderr of a subprocess that exited the reply to the request that it had read.
// A signal may have come from anywhere, so then the request is replayed.
func (x *exchange) lastWords(end error) error {
	x.process.catchUp()
	exit, _ := x.process.exited()
	if words := x.process.complaint().take(); words != "" && exit.Signal == 0 && x.process.consumed() > x.start {
		return failure{reason: words, at: "stderr"}
	}
	return end
}

// unanswered explains a command that waits for us while we wait for it. The process is
// replaced in any case: it may have taken the line for the start of a longer request.
func (x *exchange) unanswered() error {
	x.history.singles.Store(singlesAfterAGap)
	if !x.alone {
		return ErrReplace // The next process gets the messages one at a time.
	}
	half := x.replies.Buffered()
	if len(half) > 0 && x.ReplyCodec != codec.Lines {
		return x.unreadable(hint.Wrap(fmt.Errorf("the command waits for more input in the middle of a frame that starts %q", half[:min(len(half), excerpt)]),
			"write as many bytes as the length announces, then flush"))
	}
	if x.split && (x.got.count > 0 || x.history.replied.Load()) {
		return noReply("the command did not answer each line of a message of several lines",
			"put the message on one line, or set codec_send and codec_recv to netstring")
	}
	x.process.catchUp()
	words := x.process.complaint().take()
	return x.explain(len(half) > 0 || x.speaksAtTheEnd(2*starved), words)
}

// lastChance is for a command that hides its work, and has timed out before its first reply.
func (x *exchange) lastChance() error {
	heldBack := x.speaksAtTheEnd(min(starved, x.Timeout/4))
	if exit, gone := x.process.exited(); heldBack || (gone && exit.Clean()) {
		return x.explain(heldBack, "")
	}
	return ErrHung
}

// speaksAtTheEnd closes the command's stdin, which makes one that buffers give up what it holds.
func (x *exchange) speaksAtTheEnd(patience time.Duration) bool {
	x.process.closeInput()
	for start := time.Now(); ; time.Sleep(min(max(time.Since(start)/4, 100*time.Microsecond), longestTick)) {
		_, gone := x.process.exited()
		if spoke := x.hasOutput(); spoke || gone || time.Since(start) >= min(patience, x.Timeout/2) {
			return spoke
		}
	}
}

// explain says whether a missing reply is the message's failure or the command's.
func (x *exchange) explain(heldBack bool, words string) error {
	replied, sink := x.history.replied.Load(), x.Port == ""
	switch {
	case heldBack && !replied:
		return errBuffers
	case heldBack:
		return noReply("the command held back its reply, or left out the line break", flushHint)
	case words != "": // jq and its like explain a bad input on stderr and read on.
		return failure{at: NoReply, reason: NoReply + ": the command read on, and said: " + words}
	case sink && !replied && x.history.unconfirmed.Add(1) > maxUnconfirmed:
		return errNeverConfirms
	case sink:
		return noReply("the command read the message and did not confirm it", confirmHint)
	}
	return noReply("the command read the message and printed nothing", filterHint)
}
