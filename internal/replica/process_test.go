package replica_test

import (
	"syscall"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/replica"
	"github.com/gearbox-project/gearbox/proto"
)

// A process is a replica.Process that follows docs/protocol.md, one step at a time, unless a test makes it go wrong.
type process struct {
	isSource bool
	stdout   []proto.Frame
	exit     *proc.Exit
	signals  int

	saidHello, saidReady, hasRead bool
	// held has the ids of its unanswered deliveries.
	held                       []uint64
	reading, drained, finished bool
	// unread is how many more records its source has.
	unread       int
	next, credit uint64
}

var _ replica.Process = (*process)(nil)

func (p *process) PID() int   { return 1 }
func (p *process) Kill()      { p.signals++ }
func (p *process) Quit()      { p.signals++ }
func (p *process) Terminate() { p.signals++ }

func (p *process) say(frame proto.Frame) { p.stdout = append(p.stdout, frame) }

func (p *process) receive(frame proto.Frame) {
	switch frame := frame.(type) {
	case *proto.Deliver:
		p.hasRead = true
		for i := range frame.Items {
			p.held = append(p.held, frame.ID+uint64(i))
		}
	case *proto.Settle:
		p.credit = frame.Credit
	case *proto.Drain:
		p.drained = true
	case *proto.Finish:
		p.finished = true
	}
}

func (p *process) step() {
	switch {
	case p.exit != nil:
	case p.signals > 0:
		p.exit = &proc.Exit{Code: -1, Signal: syscall.SIGKILL}
	case !p.saidHello:
		p.saidHello = true
		p.say(&proto.Hello{Protocol: proto.Version})
	case !p.saidReady:
		p.saidReady, p.reading = true, p.isSource
		p.say(&proto.Ready{Source: p.isSource})
	case len(p.held) > 0:
		p.say(&proto.Result{ID: p.held[0], Answers: []proto.Answer{{}}})
		p.held = p.held[1:]
	case p.reading && (p.drained || p.unread == 0):
		p.reading = false
		p.say(&proto.End{})
	case p.reading && p.next < p.credit:
		p.say(&proto.Emit{ID: p.next, Items: []proto.Item{{Port: proto.PortOut}}})
		p.next++
		p.unread--
	case p.finished:
		p.exit = &proc.Exit{}
	}
}

// ignore is a flow.Reporter and a flow.Source that wants to know nothing.
type ignore struct{}

func (ignore) Disposed(flow.Fate, *flow.Failure, proto.UUID) {}
func (ignore) Retrying(string, time.Duration, bool)          {}
func (ignore) Settled(*flow.Receipt)                         {}
