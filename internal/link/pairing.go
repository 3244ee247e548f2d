package link

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// pairing puts a command's replies on the messages that they answer. It has
// nothing to go by but order, so it releases the replies to a burst only when
// exactly that many have come, and it knows which releases it cannot vouch for.
type pairing struct {
	*adapter
	watch     *proc.Watch
	complaint complaint
	// burstSize is len(wire), for the goroutine that reads stderr.
	burstSize atomic.Int64

	// Memory that is used again for each burst.
	requests, got [][]byte
	wire          []byte

	// hasRead is set once the command has read from its stdin.
	hasRead bool
	// returnsToRead is set while it has been seen to go back to its stdin after each burst.
	returnsToRead bool
	blanks        blankHabit
	// doubt covers what has been released since the command was last seen with nothing more to say.
	doubt Doubt
	// vouched is set if the last burst too is beyond doubt, unless output turns up before the next.
	vouched bool
	// split is set if a message of the burst went out as several lines.
	split bool
	// wary is set while an answer might still come to a request that has failed.
	wary bool
	// spent is set once its output can no longer be trusted to line up.
	spent bool
}

// blankHabit is what a command does with a blank line: cat gives it back, and jq says nothing.
type blankHabit int

const (
	blanksUntried blankHabit = iota
	answersBlanks
	ignoresBlanks
)

func newPairing(a *adapter) *pairing {
	p := &pairing{adapter: a, watch: a.child.Watch()}
	a.child.Stderr.Observe(p.hear)
	return p
}

// idleCheck is how often an idle command is checked for output that nobody asked for.
const idleCheck = 250 * time.Millisecond

func (p *pairing) answerAll() (err error) {
	defer p.watch.Close()
	idle := time.NewTimer(idleCheck)
	defer idle.Stop()
	for err == nil && !p.spent {
		select {
		case frame := <-p.in:
			if batch, ok := frame.(*proto.Deliver); ok {
				err = p.answer(batch)
			} else {
				p.closeInput()
				err = p.expectEnd()
			}
		case <-p.child.Done():
			err = p.expectEnd()
		case <-idle.C:
			if p.hasRead && p.hasOutput() {
				err = ErrSurplus
			}
		}
		idle.Reset(idleCheck)
	}
	if errors.Is(err, ErrSurplus) && p.doubt.Count > 0 {
		p.post(&p.doubt)
	}
	if err == nil {
		return ErrReplace
	}
	return err
}

// expectEnd reads on from a command that owes nothing.
func (p *pairing) expectEnd() error {
	_ = p.child.Stdout.SetReadDeadline(time.Time{})
	_, err := p.replies.Next()
	if isOver(err) {
		return io.EOF
	}
	return ErrSurplus
}

func (p *pairing) hasOutput() bool {
	return len(p.replies.Buffered()) > 0 || p.child.PendingOutput() > 0
}

// answer works through a batch, one burst after another.
func (p *pairing) answer(batch *proto.Deliver) error {
	result := &proto.Result{ID: batch.ID}
	flush := func() {
		if n := len(result.Answers); n > 0 {
			p.post(result)
			result = &proto.Result{ID: result.ID + uint64(n)}
		}
	}
	defer flush()
	for items, flushedAt := batch.Items, time.Now(); len(items) > 0 && !p.spent; {
		burst := items[:p.burstLength(items)]
		answers, err := p.answerBurst(burst)
		if err != nil {
			return err
		}
		p.extendDoubt(burst, answers[0].Failure != nil)
		if result.Answers == nil {
			result.Answers = answers
		} else {
			result.Answers = append(result.Answers, answers...)
		}
		if items = items[len(burst):]; len(items) > 0 && time.Since(flushedAt) > time.Millisecond {
			flush()
			flushedAt = time.Now()
		}
	}
	return nil
}

// extendDoubt keeps the doubt an unbroken run of messages, which starts with one that got a reply.
func (p *pairing) extendDoubt(burst []proto.Item, failed bool) {
	if p.doubt.Count == 0 {
		if failed {
			return
		}
		p.doubt.First = burst[0].ID
	}
	p.doubt.Count, p.doubt.Last = p.doubt.Count+len(burst), burst[len(burst)-1].ID
}

// burstLength returns how many of items go out together. A blank line goes
// alone unless the command is known to answer one: it might leave a gap.
func (p *pairing) burstLength(items []proto.Item) int {
	if p.Lockstep {
		return 1
	}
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

func (p *pairing) answerBurst(items []proto.Item) ([]proto.Answer, error) {
	p.requests, p.got = p.requests[:0], p.got[:0]
	defer func() { clear(p.requests); clear(p.got) }()
	for i := range items {
		p.requests = p.appendRequests(p.requests, items[i].Body)
	}
	blank := len(items) == 1 && p.isBlank(items[0].Body)
	step := len(p.requests)
	if p.Lockstep {
		step = 1
	}
	p.split = len(p.requests) > len(items)
	var err error
	if blank && p.isIgnored(items[0].Body) {
		err = errBlankIgnored
	}
	for from := 0; from < len(p.requests) && err == nil; from += step {
		err = p.exchange(p.requests[from:from+step], blank)
	}
	// Which reply was bad is known only of a burst of one; the supervisor's replay gets there.
	if bad, ok := errors.AsType[badReply](err); ok && len(items) == 1 {
		p.spent, err = true, failedReply(bad)
	}
	if failed := (failedReply{}); errors.As(err, &failed) {
		return []proto.Answer{{Failure: &proto.Failure{Reason: proto.Text(failed.reason), At: proto.Text(failed.at)}}}, nil
	} else if err != nil {
		return nil, err
	}
	if blank {
		p.blanks = answersBlanks
	}
	return p.assemble(items), nil
}

// failedReply fails the one message of a burst.
type failedReply struct{ reason, at string }

func (f failedReply) Error() string { return f.reason }

// badReply is a failedReply after which the command's output cannot be read on.
// The reason may quote that output, so Error, which is logged, leaves it out.
type badReply failedReply

func (b badReply) Error() string { return "a reply was missing or could not be read (" + b.at + ")" }

// unreadable returns the badReply for an error in the framing of a reply.
func (a *adapter) unreadable(err error) badReply {
	if errors.As(err, new(*codec.TooLargeError)) && !strings.Contains(err.Error(), "\nhint: ") {
		return badReply{at: "max_buffer", reason: fmt.Sprintf("%v\nhint: raise max_buffer, which is %d", err, a.MaxReply)}
	}
	return badReply{at: "codec_recv", reason: err.Error()}
}

// isIgnored reports whether an earlier process of the command has let this blank line go unanswered.
func (p *pairing) isIgnored(blank []byte) bool {
	_, ignored := p.ignored.Load(string(codec.Lines.Append(nil, bytes.TrimSuffix(blank, newline))))
	return ignored
}

// appendRequests splits a message of several lines into one request for each, as Bento does.
func (p *pairing) appendRequests(requests [][]byte, body []byte) [][]byte {
	if p.RequestCodec != codec.Lines || bytes.IndexByte(body, '\n') < 0 {
		return append(requests, body)
	}
	return append(requests, bytes.Split(bytes.TrimSuffix(body, newline), newline)...)
}

var newline = []byte("\n")

// assemble gives each message its replies, joined again where it was split.
func (p *pairing) assemble(items []proto.Item) []proto.Answer {
	answers := make([]proto.Answer, len(items))
	if p.Port == "" {
		return answers
	}
	outputs, replies := make([]proto.Output, len(items)), p.got
	for i := range items {
		body, n := replies[0], 1
		if request := items[i].Body; p.RequestCodec == codec.Lines && bytes.IndexByte(request, '\n') >= 0 {
			n += bytes.Count(bytes.TrimSuffix(request, newline), newline)
			if body = bytes.Join(replies[:n], newline); bytes.HasSuffix(request, newline) {
				body = append(body, '\n')
			}
		}
		outputs[i], replies = proto.Output{Port: p.Port, Body: body}, replies[n:]
		answers[i].Outputs = outputs[i : i+1]
	}
	return answers
}
