package flow_test

import (
	"slices"
	"strconv"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// emitter is the part of a process that keeps within its credit.
type emitter struct {
	nextID, selfEmits uint64
	last              proto.Settle
	unsettled         map[uint64]emit
	// Emits that may come back to the gear have a budget of their own, since they are settled only after the others.
	// Those are the ones to itself, and failures, which may be retried.
	selfBytes, otherBytes int
}

type emit struct {
	body, bytes int
	mayComeBack bool
	// batch is nil unless deliveries wait for it.
	batch *batch
}

func (e *emitter) budget(mayComeBack bool) *int {
	if mayComeBack {
		return &e.selfBytes
	}
	return &e.otherBytes
}

func (p *process) mayEmit() bool {
	return p.nextID < p.last.Credit && (p.otherBytes < proto.EmitBytes || p.program.Source.Eager)
}

// onDelivered frees the budget of an eager source, which does not wait for the settle.
func (p *process) onDelivered(item *proto.Item) {
	if !p.program.Source.Eager || item.Port != proto.PortSelf {
		return
	}
	for id, e := range p.unsettled {
		if e.mayComeBack && e.body == numberOf(item.Body) {
			p.selfBytes -= e.bytes
			p.unsettled[id] = emit{}
		}
	}
}

func (p *process) newEmitFrame() *proto.Emit {
	frame := &proto.Emit{ID: p.nextID}
	p.stdout = append(p.stdout, frame)
	return frame
}

func (e *emitter) emit(frame *proto.Emit, item proto.Item, b *batch) {
	toSelf := item.Port == proto.PortSelf
	mayComeBack := toSelf || item.Failure != nil
	frame.Items = append(frame.Items, item)
	e.unsettled[e.nextID] = emit{body: numberOf(item.Body), bytes: len(item.Body), mayComeBack: mayComeBack, batch: b}
	e.nextID++
	*e.budget(mayComeBack) += len(item.Body)
	if toSelf {
		e.selfEmits++
	}
}

// eachFate visits the ids that a frame settles.
func eachFate(settle *proto.Settle, visit func(id uint64, refused bool)) {
	for i, span := range slices.Concat(settle.Done, settle.Refused) {
		for n := range span.Count {
			visit(span.First+n, i >= len(settle.Done))
		}
	}
}

func (e *emitter) onSettle(settle *proto.Settle) {
	e.last = *settle
	eachFate(settle, func(id uint64, refused bool) {
		settled := e.unsettled[id]
		delete(e.unsettled, id)
		*e.budget(settled.mayComeBack) -= settled.bytes
		if b := settled.batch; b != nil {
			b.unsettled--
			b.refused = b.refused || refused
		}
	})
}

// batcher is the part of a process that batches or windows.
type batcher struct {
	open     []job
	openedAt time.Time
	flushed  []*batch
}

type batch struct {
	jobs      []job
	unsettled int
	refused   bool
}

func (p *process) addToBatch(j job) {
	if len(p.open) == 0 {
		p.openedAt = p.world.now
	}
	p.open = append(p.open, j)
}

// batchIsDue also holds up a batching worker's input. A window takes in more while it waits for credit.
func (p *process) batchIsDue() bool { return p.program.Manner == batching && p.shouldFlush() }

func (p *process) shouldFlush() bool {
	periodIsOver := p.program.Hold > 0 && p.world.now.Sub(p.openedAt) >= p.program.Hold
	return len(p.open) > 0 && (len(p.open) >= p.program.BatchSize || p.finishing || p.toldToFlush || periodIsOver)
}

func (p *process) flush() bool {
	if !p.shouldFlush() || !p.mayEmit() {
		return false
	}
	b := &batch{jobs: p.open}
	p.open, p.toldToFlush = nil, false
	if p.program.PoisonAtFlush && slices.ContainsFunc(b.jobs, p.diesOf) {
		return true
	}
	if p.program.Manner == batching {
		p.flushed = append(p.flushed, b)
		b.refused = p.gear.outputIsDown()
	}
	if b.refused {
		return true
	}
	frame := p.newEmitFrame()
	for _, out := range p.outputs(b.jobs[0].Body) { // A batch stays whole, so it may end beyond the credit.
		p.emit(frame, proto.Item{Port: out.Port, Message: proto.Message{Body: bodyOf(&out, b.jobs[0].Body)}}, b)
		b.unsettled++
	}
	return true
}

func (p *process) answerBatches() bool {
	i := slices.IndexFunc(p.flushed, func(b *batch) bool { return b.unsettled == 0 })
	if i < 0 {
		return false
	}
	var answer proto.Answer
	if p.flushed[i].refused {
		answer.Failure = &proto.Failure{Reason: "the batch was refused", Retry: true}
	}
	for _, j := range p.flushed[i].jobs {
		p.answer(j, answer)
	}
	p.flushed = slices.Delete(p.flushed, i, i+1)
	return true
}

// reader is the part of a process that reads an input of its own, from a cursor that it has the supervisor keep.
type reader struct {
	reading, draining bool
	cursor            int
	// inHand is set while it has read a record that it has not emitted.
	inHand bool
}

const keyCursor = "cursor"

func cursorIn(kept map[string][]byte) int {
	cursor, _ := strconv.Atoi(string(kept[keyCursor]))
	return cursor
}

func (p *process) readSource() bool {
	source := &p.program.Source
	switch {
	case !p.reading:
		return false
	case p.cursor >= source.Records || (p.draining && !p.inHand):
		return p.endSource()
	case !p.inHand && p.world.oneIn(10):
		p.newEmitFrame().Keep = map[string][]byte{"note": strconv.AppendInt(nil, int64(p.cursor), 10)}
		return true
	}
	p.inHand = true
	if !p.mayEmitRecord() {
		return false
	}
	frame := p.newEmitFrame()
	for n, bytes := 1+p.world.random.IntN(12), 0; p.inHand; n-- {
		item := p.readRecord()
		if p.program.Source.Joins {
			item.Note, item.Joins = strconv.Itoa(p.cursor/3), !p.world.oneIn(4)
		}
		p.emit(frame, item, nil)
		bytes += len(item.Body)
		p.inHand = n > 1 && bytes < proto.BatchBytes && !p.draining && p.cursor < source.Records && p.mayEmitRecord()
	}
	frame.Keep = map[string][]byte{keyCursor: strconv.AppendInt(nil, int64(p.cursor), 10)}
	return true
}

// mayEmitRecord lets the record in hand at a drain go out, whatever the self credit.
func (p *process) mayEmitRecord() bool {
	hasSelfCredit := !p.program.Source.ToSelf || p.selfEmits < p.last.SelfCredit
	ignoresBytes := p.program.Source.Eager && !p.program.Source.ToSelf
	return p.mayEmit() && (p.draining || (hasSelfCredit && (ignoresBytes || p.selfBytes < proto.EmitBytes)))
}

func (p *process) readRecord() proto.Item {
	p.cursor++
	item := proto.Item{Port: proto.PortOut, Message: proto.Message{Body: p.world.newBody(p.program.Source.Size)}}
	switch {
	case p.program.Source.ToSelf:
		item.Port = proto.PortSelf
	case p.picks(p.program.FailsOneIn, item.Body, saltFails):
		item.Failure = &proto.Failure{Reason: "bad"}
	case p.gear.outputIsDown():
		item.Failure = &proto.Failure{Reason: "down", Retry: true}
	}
	return item
}

// endSource waits for the settles first, if they drive acknowledgements. Only a frame can say that none is inherited.
func (p *process) endSource() bool {
	allSettled := p.last.Credit > 0 && len(p.unsettled) == 0 && p.last.Inherited == 0
	if p.program.Source.AwaitsSettle && !p.program.Source.ToSelf && !p.draining && !allSettled {
		return false
	}
	p.reading = false
	p.stdout = append(p.stdout, &proto.End{})
	return true
}
