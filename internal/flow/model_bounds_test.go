package flow_test

import (
	"slices"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// The limits that the Net promises, in bytes of bodies. None depends on how many messages a world has.
const (
	mostOutputs = 3
	// mostFrame is the largest frame that a process writes.
	mostFrame = proto.BatchBytes + mostOutputs*(maxMessage+1)
	// A worker holds up to plainWindow, or holdingWindow with hold_ms, and one message more.
	plainWindow, holdingWindow = 4 << 20, 16 << 20
	// A gear begins no delivery with pauseParked waiting for an earlier answer, and past mostParked it parks no answer that has grown.
	// Both rise with a window that is larger than the former. It is an eighth of its worker's memory.
	pauseParked, mostParked = 4 << 20, mostWindowMemory/8 + 12<<20
	mostWindowMemory        = 64 << 20
	// Past overflow, a queue's feeders are not read.
	overflow = 3 * flow.QueueBytes
	// mostReleased is what a gear can let go of at once.
	mostReleased = mostParked + 2*mostFrame
)

// sizes is the memory that a gear takes besides its queue.
type sizes struct {
	begunBytes, letterBytes int
	// These are of the deliveries that are answered and not released.
	answerBytes, answeredInputBytes int
	// windows is the most that its workers could ever hold together.
	windows int
	// parkLimit is pauseParked as its latest worker has it.
	parkLimit int
}

func newQueue(name string, q *flow.Queue) *queue {
	return &queue{name: name, flow: q, allowed: overflow + mostFrame}
}

func (q *queue) isFull() bool { return q.bytes >= flow.QueueBytes }

func (g *gear) downstreamIsFull() bool {
	waitsForStore := g.letterBytes >= flow.QueueBytes || (g.letterBytes > 0 && g.world.store.complained)
	return waitsForStore || slices.ContainsFunc(g.routes, func(r route) bool { return r.queue.isFull() })
}

func answerBytes(answers ...proto.Answer) (bytes int) {
	for _, answer := range answers {
		for _, out := range answer.Outputs {
			bytes += len(out.Body)
		}
	}
	return bytes
}

func (g *gear) setAnswer(d *delivery, answer *proto.Answer) {
	if d.answer != nil {
		g.answerBytes -= answerBytes(*d.answer)
		g.answeredInputBytes -= len(d.body)
	}
	d.answer = answer
	if answer != nil {
		g.answerBytes += answerBytes(*answer)
		g.answeredInputBytes += len(d.body)
	}
}

// discard books an answer that the Net has thrown away. The message is then handled twice, so that must be a last resort.
func (g *gear) discard(d *delivery, parked int) {
	if !d.ordered || parked < 2*pauseParked {
		g.world.failf("%s discarded the answer to delivery %d, with %d bytes parked", g.name, d.seq, parked)
	}
	g.setAnswer(d, nil)
}

// allowDownstream is for a gear that is gone. All that its workers held may move on at once, which takes no more memory.
func (g *gear) allowDownstream(bytes int) {
	for _, r := range g.routes {
		r.queue.allowed += bytes
	}
}

func (p *program) mostHeld() int {
	switch {
	case p.Memory > 0:
		return p.Memory / 8
	case p.holds():
		return holdingWindow
	}
	return plainWindow
}

// checkWindow lets a joined batch end past the window.
func (k *worker) checkWindow(deliver *proto.Deliver) {
	g, most, window := k.gear, k.process.program.MaxInFlight, k.process.program.mostHeld()+maxMessage
	g.windows = max(g.windows, (window+proto.BatchBytes)*g.program.Replicas)
	count, bytes := len(k.held), k.heldBytes
	for i := len(deliver.Items) - 1; deliver.Items[i].Joins; i-- {
		count, bytes = count-1, bytes-len(deliver.Items[i].Body)
	}
	if bytes > window || (most > 0 && count > most) {
		g.world.failf("%s holds %d messages of %d bytes", k.name, len(k.held), k.heldBytes)
	}
}

// checkWorksOnTheNextAlone holds where much is parked: any other answer might only be discarded.
func (g *gear) checkWorksOnTheNextAlone(deliver *proto.Deliver) {
	if g.answerBytes+g.answeredInputBytes <= g.parkLimit {
		return
	}
	if len(deliver.Items) > 1 || !g.isNext(g.delivery(seqOf(&deliver.Items[0].Message))) {
		g.world.failf("%s works ahead, with %d bytes of answers parked", g.name, g.answerBytes)
	}
}

func (g *gear) checkMayBeRead() {
	if g.letterBytes > overflow || slices.ContainsFunc(g.routes, func(r route) bool { return r.queue.bytes > overflow }) {
		g.world.failf("the workers of %s are read while what it feeds overflows", g.name)
	}
}

func (w *world) checkBounds() {
	for q := range w.queues {
		if q.bytes > q.allowed {
			w.failf("%s holds %d bytes, over %d", q.name, q.bytes, q.allowed)
		}
	}
	for _, g := range w.gears {
		switch {
		case g.begunBytes > mostWindowMemory/8+g.windows:
			w.failf("%s has begun on %d bytes", g.name, g.begunBytes)
		case g.answerBytes > mostParked+mostFrame+g.answeredInputBytes:
			w.failf("%s has parked %d bytes of answers", g.name, g.answerBytes)
		case g.letterBytes > overflow+mostReleased+g.windows:
			w.failf("%s has %d bytes of letters", g.name, g.letterBytes)
		}
	}
}
