package command

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// singlesAfterAGap is how many messages go one at a time after a line was left unanswered.
const singlesAfterAGap = longestBurst

// pairing puts the replies of one process on the messages that they answer.
type pairing struct {
	*Command
	process process
	replies *codec.Reader
	post    func(proto.Frame)

	// Memory that is used again for each burst.
	requests requests
	got      gathering

	// sent is how many bytes it has been sent, and hasRead is set once it has read any.
	sent    int64
	hasRead bool
	blanks  blankHabit
	habits  habits
	audit   audit
	// wary is set while an answer might still come to a request that has failed.
	wary        bool
	inputClosed bool
}

// blankHabit is what a command does with a blank line: cat gives it back, and jq says nothing.
type blankHabit int

const (
	blanksUntried blankHabit = iota
	answersBlanks
	ignoresBlanks
)

func newPairing(c *Command, process process, post func(proto.Frame)) *pairing {
	return &pairing{Command: c, process: process, post: post, replies: codec.NewReader(process, c.ReplyCodec, c.MaxReply)}
}

// doubt returns the messages that a surplus would put in doubt. One that shows
// only at the end of the input has got past every check, so it may be of any age.
func (p *pairing) doubt() Doubt {
	if p.inputClosed {
		return p.audit.all
	}
	return p.audit.recent()
}

// checkIdle looks at a process that owes nothing.
func (p *pairing) checkIdle() error {
	if p.sent == 0 && !p.habits.listens {
		p.habits.restsAs(p.process.probe().Look())
	}
	if p.hasRead && p.hasOutput() {
		return ErrSurplus
	}
	return nil
}

// finish ends the input, and hears the process out.
func (p *pairing) finish() error {
	if p.hasRead && p.hasOutput() {
		return ErrSurplus
	}
	p.process.closeInput()
	p.inputClosed = true
	return p.expectEnd()
}

// expectEnd reads on from a process that owes nothing.
func (p *pairing) expectEnd() error {
	p.process.setDeadline(time.Time{})
	if _, err := p.replies.Next(); isOver(err) {
		return io.EOF
	}
	return ErrSurplus
}

func (p *pairing) hasOutput() bool {
	return len(p.replies.Buffered()) > 0 || p.process.pending() > 0
}

// answer works through a batch, one burst after another, and posts the results.
func (p *pairing) answer(batch *proto.Deliver) (err error) {
	result, size := &proto.Result{ID: batch.ID}, 0
	flush := func() {
		if n := len(result.Answers); n > 0 {
			p.post(result)
			result, size = &proto.Result{ID: result.ID + uint64(n)}, 0
		}
	}
	defer flush()
	for items, flushedAt := batch.Items, time.Now(); len(items) > 0 && err == nil; {
		var answers []proto.Answer
		answers, err = p.answerBurst(items[:p.burstLength(items)])
		if result.Answers == nil {
			result.Answers = answers
		} else {
			result.Answers = append(result.Answers, answers...)
		}
		items, size = items[len(answers):], size+p.got.size
		if len(items) > 0 && (size >= proto.BatchBytes || time.Since(flushedAt) > time.Millisecond) {
			flush()
			flushedAt = time.Now()
		}
	}
	return err
}

// burstLength returns how many of items go out together. A blank line goes
// alone unless the command is known to answer one: it might leave a gap.
func (p *pairing) burstLength(items []proto.Item) int {
	if p.Lockstep || p.history.singles.Add(-1) >= 0 {
		return 1
	}
	items = items[:p.history.bursts.allow(len(items))]
	for i := range items {
		if p.blanks != answersBlanks && p.isBlank(items[i].Body) {
			return max(i, 1)
		}
	}
	return len(items)
}

func (p *pairing) isBlank(body []byte) bool {
	return p.RequestCodec == codec.Lines && codec.IsBlank(body)
}

// answerBurst returns an answer for each item, or none. An error, with or without them, ends the process.
func (p *pairing) answerBurst(items []proto.Item) ([]proto.Answer, error) {
	p.requests.reset()
	p.got.reset(p.Port)
	defer p.got.forget()
	for i := range items {
		p.got.expect(p.requests.add(p.RequestCodec, items[i].Body))
	}
	shape := burst{alone: len(items) == 1, split: p.requests.count > len(items)}
	shape.blank = shape.alone && p.isBlank(items[0].Body)
	if shape.blank && p.isIgnored(items[0].Body) {
		return p.fail(items, blankIgnored)
	}
	err := p.checkEarlierReplies()
	if err == nil {
		err = p.exchangeAll(shape)
	}
	// Which reply was bad is known only of a burst of one; the supervisor's replay gets there.
	if failed, ok := errors.AsType[failure](err); ok && shape.alone {
		return p.fail(items, failed)
	} else if err != nil {
		return nil, err
	}
	if shape.blank {
		p.blanks = answersBlanks
	}
	p.audit.release(items, false, time.Now())
	p.history.bursts.released(len(items), p.got.size)
	return p.got.answers(), nil
}

// exchangeAll sends the burst's requests: together, or in lockstep line by line.
func (p *pairing) exchangeAll(shape burst) error {
	if !p.Lockstep || !shape.split {
		return p.exchange(p.requests, shape)
	}
	for line := range bytes.Lines(p.requests.wire) {
		if err := p.exchange(requests{wire: line, count: 1}, shape); err != nil {
			return err
		}
	}
	return nil
}

func (p *pairing) fail(items []proto.Item, f failure) ([]proto.Answer, error) {
	p.audit.release(items, true, time.Now())
	answers := []proto.Answer{{Failure: &proto.Failure{Reason: proto.Text(f.reason), At: proto.Text(f.at)}}}
	if !f.inStep {
		return answers, ErrReplace
	}
	return answers, nil
}

// checkEarlierReplies comes before a burst, so that the time in which there was nothing to send serves as a pause.
func (p *pairing) checkEarlierReplies() error {
	switch now := time.Now(); {
	case !p.hasRead:
	case p.hasOutput():
		return ErrSurplus
	case p.habits.rest == proc.Finished:
		p.audit.clear(now)
	case p.audit.countIsDue(now):
		return p.count(p.audit.pause() - now.Sub(p.audit.releasedAt))
	}
	return nil
}

// isIgnored reports whether an earlier process of the command has let this blank line go unanswered.
func (p *pairing) isIgnored(blank []byte) bool {
	_, ignored := p.history.ignored.Load(string(codec.Lines.Append(nil, bytes.TrimSuffix(blank, newline))))
	return ignored
}
