package flow_test

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

const (
	// pipeFrames is how many frames a worker writes before it blocks.
	pipeFrames  = 6
	alivePeriod = timeout / 4
)

// A process is a worker that follows docs/protocol.md. It knows of the Net only what frames tell it.
type process struct {
	world   *world
	gear    *gear
	program program
	stdin   []proto.Frame
	stdout  []proto.Frame
	readyAt time.Time

	todo []job
	// busyUntil is the end of its work on a message, and oldestSince when the first of todo became so.
	busyUntil, oldestSince time.Time
	// untriedBelow is the first id that it was given after its last refusal.
	untriedBelow uint64
	emitter
	batcher
	reader
	reporter

	finishing, exited bool
	// killer is the poison that has made it exit or hang.
	killer      *job
	frozenUntil time.Time
	wait        pause
}

// A job is a delivery as its worker sees it.
type job struct {
	id uint64
	proto.Message
}

// A pause is a time in which a worker does no work, and says so.
type pause struct {
	until, saidAt time.Time
	onPurpose     bool
}

// The salts with which a gear picks the messages that it treats in some way.
const (
	saltFails = iota
	saltPoison
	saltFiltered
	saltSlow
	salts
)

func (p *process) picks(oneIn int, body []byte, salt int) bool {
	return isOneIn(oneIn, body, p.gear.number*salts+salt)
}

func (p *process) isFrozen() bool {
	return !p.exited && (p.killer != nil || p.world.now.Before(p.frozenUntil))
}

func (p *process) turn() bool {
	if p.exited || p.isFrozen() {
		return false
	}
	acted := p.readStdin()
	if len(p.stdout) >= pipeFrames {
		return acted
	}
	if !p.wait.until.IsZero() {
		return p.sayAlive() || acted
	}
	for _, act := range []turn{p.answerBatches, p.flush, p.readSource, p.work, p.report, p.exitIfDone} {
		if p.killer == nil && act() {
			acted = true
		}
	}
	return acted
}

func (p *process) readStdin() bool {
	if len(p.stdin) == 0 {
		return false
	}
	n := 1 + p.world.random.IntN(len(p.stdin))
	for _, frame := range p.stdin[:n] {
		switch frame := frame.(type) {
		case *proto.Deliver:
			if len(p.todo) == 0 {
				p.oldestSince = p.world.now
			}
			for i, item := range frame.Items {
				p.todo = append(p.todo, job{id: frame.ID + uint64(i), Message: item.Message})
				p.onDelivered(&item)
			}
			p.received += uint64(len(frame.Items))
		case *proto.Flush:
			p.toldToFlush, p.said = len(p.open) > 0, proto.Held{}
		case *proto.Settle:
			p.onSettle(frame)
		case *proto.Drain:
			p.draining = true
		case *proto.Finish:
			p.finishing = true
		}
	}
	p.stdin = p.stdin[n:]
	return true
}

func (p *process) sayAlive() bool {
	switch now := p.world.now; {
	case !now.Before(p.wait.until):
		p.wait = pause{}
		p.stdout = append(p.stdout, &proto.Alive{})
	case now.Sub(p.wait.saidAt) >= alivePeriod:
		p.wait.saidAt = now
		p.stdout = append(p.stdout, &proto.Alive{WaitingOn: "something", OnPurpose: p.wait.onPurpose})
	default:
		return false
	}
	return true
}

func (p *process) work() (acted bool) {
	now := p.world.now
	for n := 1 + p.world.random.IntN(16); n > 0 && p.killer == nil && !now.Before(p.busyUntil) && len(p.stdout) < pipeFrames; n-- {
		i, found := p.nextJob()
		if !found {
			break
		}
		j := p.todo[i]
		p.todo = slices.Delete(p.todo, i, i+1)
		if i == 0 {
			p.oldestSince = now
		}
		p.busyUntil, acted = now.Add(p.program.WorkTime), true
		p.handle(j)
	}
	return acted
}

// nextJob chooses from todo. Out of order, a few messages take long, and the rest overtake them.
func (p *process) nextJob() (index int, found bool) {
	switch {
	case len(p.todo) == 0 || p.batchIsDue():
		return 0, false
	case p.program.Manner != outOfOrder || p.world.now.Sub(p.oldestSince) > timeout/4:
		return 0, true
	case p.picks(25, p.todo[0].Body, saltSlow):
		return 1, len(p.todo) > 1
	}
	return p.world.random.IntN(min(len(p.todo), 4)), true
}

func (p *process) handle(j job) {
	switch {
	case j.id < p.untriedBelow:
		p.answer(j, proto.Answer{Failure: &proto.Failure{Reason: "behind", Retry: true, Untried: true}})
	case !p.program.PoisonAtFlush && p.diesOf(j):
	case p.picks(p.program.FailsOneIn, j.Body, saltFails):
		p.answer(j, p.failed(&proto.Failure{Reason: "bad"}))
	case p.program.Manner == batching:
		p.addToBatch(j)
	case p.gear.outputIsDown():
		p.answer(j, p.failed(&proto.Failure{Reason: "down", Retry: true}))
		if p.program.SparesRest {
			p.untriedBelow = p.received
		}
	case p.program.Manner == windowing:
		p.addToBatch(j)
		p.answer(j, proto.Answer{})
	default:
		p.answer(j, proto.Answer{Outputs: p.outputs(j.Body)})
	}
}

func (p *process) diesOf(j job) bool {
	if !p.picks(p.program.PoisonOneIn, j.Body, saltPoison) {
		return false
	}
	p.killer, p.exited = &j, !p.program.PoisonHangs
	return true
}

// failed returns a failure. That of a split is one in part.
func (p *process) failed(failure *proto.Failure) proto.Answer {
	answer := proto.Answer{Failure: failure}
	if p.program.Answer == splits {
		answer.Outputs = []proto.Output{{Port: proto.PortOut, Body: p.world.newBody(10)}}
	}
	return answer
}

func (p *process) outputs(input []byte) (outputs []proto.Output) {
	w, count, size := p.world, 1, len(input)
	switch p.program.Answer {
	case passes:
		return []proto.Output{{Port: proto.PortOut, Unchanged: true}}
	case filters:
		if p.picks(2, input, saltFiltered) {
			return nil
		}
	case splits:
		count = w.random.IntN(mostOutputs + 1)
	case grows:
		count, size = 1+w.random.IntN(2), maxMessage
	}
	if w.bodies > plentyOfBodies {
		count = min(count, 1)
	}
	for i := range count {
		out := proto.Output{Port: proto.PortOut, Body: w.newBody(size)}
		if i == mostOutputs-1 {
			out.Port = portSide
		}
		outputs = append(outputs, out)
	}
	return outputs
}

// answer adds to the last frame if that has room, and its ids lead up to j's.
func (p *process) answer(j job, answer proto.Answer) {
	if n := len(p.stdout); n > 0 {
		last, ok := p.stdout[n-1].(*proto.Result)
		if ok && last.ID+uint64(len(last.Answers)) == j.id && answerBytes(last.Answers...) < proto.BatchBytes {
			last.Answers = append(last.Answers, answer)
			return
		}
	}
	p.stdout = append(p.stdout, &proto.Result{ID: j.id, Answers: []proto.Answer{answer}})
}

func (p *process) exitIfDone() bool {
	p.exited = p.finishing && len(p.open) == 0
	return p.exited
}
