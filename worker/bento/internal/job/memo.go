package job

// A memo is a processor's note of one thing that it has stored of an input.
type memo struct {
	note []byte
	next *memo
}

// Remember has note given to Rules.Forget if the input goes back to its sender, who will then send it as a new one.
// It is for jobs that are Refusable.
func (j *Job) Remember(note []byte) {
	m := &memo{note: note, next: j.memos.Load()}
	for !j.memos.CompareAndSwap(m.next, m) {
		m.next = j.memos.Load()
	}
}

// TakeMemos returns those notes.
func (j *Job) TakeMemos() (notes [][]byte) {
	for m := j.memos.Swap(nil); m != nil; m = m.next {
		notes = append(notes, m.note)
	}
	return notes
}
