package session

import (
	"cmp"
	"slices"

	"github.com/gearbox-project/gearbox/proto"
)

// Answers gathers answers to any deliveries, in any order, and writes them together. One goroutine at a time may call Add and Write.
type Answers struct {
	session  *Session
	answers  []proto.Answer
	ids      []uint64
	unsorted bool
	memos    memos
}

// NewAnswers returns an empty one.
func (s *Session) NewAnswers() *Answers { return &Answers{session: s} }

// Add takes the answer to a delivery. Its memory is in use until Write.
func (a *Answers) Add(id uint64, input *proto.Message, answer proto.Answer) {
	a.session.fit(input, &answer)
	a.unsorted = a.unsorted || (len(a.ids) > 0 && id < a.ids[len(a.ids)-1])
	a.answers, a.ids = append(a.answers, answer), append(a.ids, id)
}

// Write returns once all have been written.
func (a *Answers) Write() {
	a.WriteMemos()
	if len(a.ids) == 0 {
		return
	}
	if a.unsorted {
		a.sort()
	}
	var frames []proto.Frame
	for from := 0; from < len(a.ids); {
		to, size := from, 0
		for ; to < len(a.ids) && a.ids[to]-a.ids[from] == uint64(to-from) && size < 2*proto.BatchBytes; to++ {
			size += sizeOf(&a.answers[to])
		}
		frames, from = append(frames, &proto.Result{ID: a.ids[from], Answers: a.answers[from:to]}), to
	}
	a.session.write(frames...)
	clear(a.answers)
	a.answers, a.ids, a.unsorted = a.answers[:0], a.ids[:0], false
}

func (a *Answers) sort() {
	order := make([]int, len(a.ids))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return cmp.Compare(a.ids[i], a.ids[j]) })
	sorted := make([]proto.Answer, len(order))
	for place, i := range order {
		sorted[place] = a.answers[i]
	}
	slices.Sort(a.ids)
	a.answers = sorted
}
