package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// readBytes ends a read, and is how much may wait before the next fetch is taken from the client.
	readBytes = connector.ReadBytes
	// openBytes is how much all open batches may hold. Past that, the one that grows is closed.
	openBytes = 16 << 20
)

// A partition is one that the reader owns. If it is taken away and given back, it is a new one.
type partition struct {
	place
	waiting []*kgo.Record
	// end is the offset after the last record that the broker has.
	end    int64
	batch  openBatch
	ledger ledger
	// committed is the last mark that the broker has taken.
	committed kgo.EpochOffset
	// stuck says why the client fetches it no more.
	stuck error
}

// A share is what one partition gives to a read.
type share struct {
	from *partition
	span *span
}

// An intake holds the fetched records, and decides which go next. It has no lock, clock or I/O.
type intake struct {
	limit    int
	metadata metadataStyle
	batching *batching

	owned map[place]*partition
	// ring has the same partitions, and turn is the one that gives first.
	ring []*partition
	turn int
	// waitingSize is that of the records that wait, and openSize that of the open batches.
	waitingSize, openSize int
}

func (in *intake) own(at place) *partition {
	p := in.owned[at]
	if p == nil {
		p = &partition{place: at, committed: kgo.EpochOffset{Offset: noOffset}}
		in.owned[at], in.ring = p, append(in.ring, p)
	}
	return p
}

func (in *intake) add(p *partition, records []*kgo.Record) {
	p.waiting = append(p.waiting, records...)
	for _, record := range records {
		in.waitingSize += sizeOf(record)
	}
}

// release drops what a partition has not handed over. Its ledger goes on.
func (in *intake) release(p *partition) {
	for len(p.waiting) > 0 {
		in.pop(p)
	}
	in.openSize -= p.batch.size
	p.batch = openBatch{}
}

func (in *intake) disown(p *partition) {
	in.release(p)
	delete(in.owned, p.place)
	in.ring = slices.DeleteFunc(in.ring, func(other *partition) bool { return other == p })
}

func (in *intake) pop(p *partition) (record *kgo.Record, size int) {
	record, size = p.waiting[0], sizeOf(p.waiting[0])
	p.waiting[0], p.waiting = nil, p.waiting[1:]
	in.waitingSize -= size
	return record, size
}

func (in *intake) nextInTurn() *partition {
	in.turn = (in.turn + 1) % len(in.ring)
	return in.ring[in.turn]
}

// takeRecords returns up to most messages, which lie in the order of the shares.
func (in *intake) takeRecords(most int) (batch service.MessageBatch, shares []share) {
	for tries, total := 0, 0; tries < len(in.ring) && len(batch) < most && total < readBytes; tries++ {
		p := in.nextInTurn()
		count := min(len(p.waiting), in.limit-p.ledger.out, most-len(batch))
		if count <= 0 {
			continue
		}
		s := &span{offsets: make([]int64, 0, count)}
		batch = slices.Grow(batch, count)
		for len(s.offsets) < count && total < readBytes {
			record, size := in.pop(p)
			s.add(record)
			batch, total = append(batch, in.metadata.message(record, p.end)), total+size
		}
		p.ledger.open(s)
		shares = append(shares, share{p, s})
	}
	return batch, shares
}

// takeBatch returns one partition's batch. If none is ready, it says when a period ends, if any runs.
func (in *intake) takeBatch(now time.Time) (batch service.MessageBatch, shares []share, due time.Time) {
	for range in.ring {
		p := in.nextInTurn()
		if p.ledger.out >= in.limit {
			continue
		}
		isReady := in.fill(p, now)
		if period := in.batching.period; !isReady && p.batch.span != nil && period > 0 {
			ends := p.batch.began.Add(period)
			isReady = !ends.After(now)
			if due.IsZero() || ends.Before(due) {
				due = ends
			}
		}
		if isReady {
			full := p.batch
			p.batch, in.openSize = openBatch{batcher: full.batcher}, in.openSize-full.size
			p.ledger.open(full.span)
			batch, _ = full.batcher.Flush(context.Background()) // It has no processors to fail.
			return batch, []share{{p, full.span}}, time.Time{}
		}
	}
	return nil, nil, due
}

// fill moves waiting records into the open batch, and reports whether that is full.
func (in *intake) fill(p *partition, now time.Time) bool {
	for open := &p.batch; len(p.waiting) > 0; {
		if open.batcher == nil {
			open.batcher = in.batching.newBatcher()
		}
		if open.span == nil {
			open.span, open.began = new(span), now
		}
		record, size := in.pop(p)
		open.span.add(record)
		open.size, in.openSize = open.size+size, in.openSize+size
		isFull := open.batcher.Add(in.metadata.message(record, p.end))
		if isFull || in.openSize >= openBytes {
			return true
		}
	}
	return false
}

// settle books the fate of a read, and returns the partitions whose commits a refusal has come to hold.
// A batch is refused whole, since its processors may have merged or split its records.
func (in *intake) settle(shares []share, refused []bool) (held []*partition) {
	for _, s := range shares {
		var own []bool
		switch {
		case refused == nil:
		case in.batching != nil:
			own = []bool{true}
		default:
			own, refused = refused[:len(s.span.offsets)], refused[len(s.span.offsets):]
		}
		wasHeld := s.from.ledger.held
		s.from.ledger.settle(s.span, own)
		if s.from.ledger.held && !wasHeld {
			held = append(held, s.from)
		}
	}
	return held
}

// uncommitted returns the marks that have moved since their last commits.
func (in *intake) uncommitted() map[*partition]kgo.EpochOffset {
	marks := map[*partition]kgo.EpochOffset{}
	for _, p := range in.ring {
		if p.ledger.begun && p.ledger.mark.Offset != p.committed.Offset {
			marks[p] = p.ledger.mark
		}
	}
	return marks
}
