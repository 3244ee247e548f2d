package flow

// Replays returns the seq of each delivery that needs a worker again. Nothing
// else shows which answers were discarded, and so take no memory.
func (g *Gear) Replays() (seqs []uint64) {
	for _, d := range g.backlog.replay {
		seqs = append(seqs, d.seq)
	}
	return seqs
}

// Bytes is the size of the queue's parcels, with their metadata.
func (q *Queue) Bytes() int { return q.bytes }
