package flow

// Replays returns the seq of each delivery that needs a worker again. Nothing
// else shows which answers were discarded, and so take no memory.
func (g *Gear) Replays() (seqs []uint64) {
	for _, d := range g.backlog.replay {
		seqs = append(seqs, d.seq)
	}
	return seqs
}

// Unbuffered is the count and the size, with metadata, of the queue's parcels that are in no buffer.
func (q *Queue) Unbuffered() (count, bytes int) { return q.unbuffered() }

// IsBuffered reports whether the queue's buffer has taken over the parcel at an index.
func (q *Queue) IsBuffered(index int) bool { return q.parcels.At(index).Receipt.Source == &q.buffer }
