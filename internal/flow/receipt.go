package flow

import (
	"fmt"
	"hash/crc32"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// A Source hands messages over, and is told when each is settled.
type Source interface {
	Settled(r *Receipt)
}

// A Receipt stands for one message that a source handed over. It is settled
// when the last parcel that came of that message is.
type Receipt struct {
	Source Source
	// ID is the source's own name for the message.
	ID uint64
	// Stored is set if the source has the message on disk.
	Stored *Stored
	// Note is that of the gear which the message enters first. What the gear makes of the message has none.
	Note string
	// Returnable is set if a refusal loses nothing: the source keeps the message, or a caller hears of it.
	Returnable bool
	// BlankLine makes it dropped, not failed, where it cannot be processed.
	BlankLine bool
	// Again is set if a gear may have seen it before, in this run or an earlier one.
	Again bool

	// awaited: a caller waits for its fate, so by default a failure is refused rather than stored.
	awaited bool
	// looped: it is an emit that went back into its own gear's queue.
	looped bool
	// rereadable: the next run reads it again, unless a checkpoint gets past it.
	rereadable bool
	// joins: it is one batch with the message of the same Source whose ID is one less.
	joins bool
	// wantsAck: its source waits for it to be settled, and keeps no copy that would outlast a crash of ours. A buffer takes it over.
	wantsAck bool
	claims   int32
	// origin is the gear or the inlet that opened it, if any.
	origin     *feeder
	refusal    error
	remembered *remembered
}

// Stored describes a message that its source sends again until it is settled.
type Stored struct {
	// Place, if set, names it in the same way each time that it comes.
	Place interface{ Key() string }
	ID    proto.UUID
	// Age is how long it has been stored, for a source that cannot get past a refused message.
	Age time.Duration
	// Progress is the note of its gear on the parts that have gone on already.
	Progress []byte
}

// Refusal is why the message was not accepted, or nil.
func (r *Receipt) Refusal() error { return r.refusal }

// Refuse makes the receipt end as refused. The first reason stands.
func (r *Receipt) Refuse(err error) {
	if r.refusal == nil {
		r.refusal = err
	}
}

// open starts r with one claim on it, which the caller releases once it has routed the message.
func (n *Net) open(r *Receipt) {
	r.claims = 1
	n.unsettled++
}

// release gives up one claim on r.
func (n *Net) release(r *Receipt) {
	r.claims--
	if r.claims > 0 {
		return
	}
	n.unsettled--
	if r.remembered != nil {
		n.settleMemos(r)
	}
	r.Source.Settled(r)
	if n.unsettled == 0 {
		n.config.Wake()
	}
}

// A Parcel is a message on its way to a port, with a claim on its receipt.
type Parcel struct {
	proto.Message
	Port    string
	Receipt *Receipt
	size    int
	// trail stands for the way that it came from its receipt, and is the same if it comes that way again.
	trail uint64
}

// Identity is the same each time that a stored message leads to this parcel. Other parcels have none.
func (p *Parcel) Identity() string {
	stored := p.Receipt.Stored
	switch {
	case stored == nil || stored.Place == nil:
		return ""
	case p.ID == stored.ID:
		return fmt.Sprintf("%s.%x", stored.Place.Key(), p.trail)
	}
	// The parts of a split may come in another order next time, and one must not pass for another.
	return fmt.Sprintf("%s.%x.%x", stored.Place.Key(), p.trail, crc32.ChecksumIEEE(p.Body))
}

// Note returns that of the message which p is. What has left the gear has none.
func (p *Parcel) Note() string {
	if p.trail != 0 {
		return ""
	}
	return p.Receipt.Note
}

// joins reports whether p comes straight after before, in a batch that a gear emitted for itself.
func (p *Parcel) joins(before *Parcel) bool {
	r := p.Receipt
	return r.joins && p.trail|before.trail == 0 && r.ID == before.Receipt.ID+1 && r.Source == before.Receipt.Source
}

// Progress returns that of the stored message which p is. What a gear has made of that message has none.
func (p *Parcel) Progress() []byte {
	if stored := p.Receipt.Stored; stored != nil && p.trail == 0 {
		return stored.Progress
	}
	return nil
}
