package kafka

import (
	"slices"

	"github.com/gammazero/deque"
	"github.com/twmb/franz-go/pkg/kgo"
)

// noEpoch makes a commit of an offset alone.
const noEpoch = -1

// A span is records of one partition that were handed over together.
type span struct {
	offsets []int64
	// next is where to go on after it, or at its first refused record.
	next             kgo.EpochOffset
	settled, refused bool
}

func (s *span) add(record *kgo.Record) {
	s.offsets = append(s.offsets, record.Offset)
	s.next = kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset + 1}
}

// A ledger knows how far one partition may be committed. It lasts for as long as the reader owns the partition.
type ledger struct {
	spans deque.Deque[*span]
	// out counts the records of those spans, the first of which is unsettled.
	out int
	// mark is what may be committed, if begun is set. held keeps it at a refused record.
	mark        kgo.EpochOffset
	begun, held bool
}

// open takes spans in the order in which they were read.
func (l *ledger) open(s *span) {
	if !l.begun {
		l.mark, l.begun = kgo.EpochOffset{Epoch: noEpoch, Offset: s.offsets[0]}, true
	}
	l.spans.PushBack(s)
	l.out += len(s.offsets)
}

// settle takes them in any order. refused is nil, or has a flag for each record up to the first that is set.
func (l *ledger) settle(s *span, refused []bool) {
	s.settled = true
	if i := slices.Index(refused, true); i >= 0 {
		s.next, s.refused = kgo.EpochOffset{Epoch: noEpoch, Offset: s.offsets[i]}, true
	}
	for l.spans.Len() > 0 && l.spans.Front().settled {
		first := l.spans.PopFront()
		l.out -= len(first.offsets)
		if !l.held {
			l.mark, l.held = first.next, first.refused
		}
	}
}
