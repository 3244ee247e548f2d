package session

import (
	"cmp"
	"slices"

	"github.com/gearbox-project/gearbox/proto"
)

// Answers gathers answers to any deliveries, in any order, and writes them together. One goroutine at a time may use it.
type Answers struct {
	session  *Session
	answers  []proto.Answer
	ids      []uint64
	unsorted bool
	memos    []proto.Memo
}

// NewAnswers returns an empty one.
func (s *Session) NewAnswers() *Answers { return &Answers{session: s} }

// Add takes the answer to a delivery. Its memory is in use until Write.
func (a *Answers) Add(id uint64, input *proto.Message, answer proto.Answer) {
	a.session.fit(input, &answer)
	a.unsorted = a.unsorted || (len(a.ids) > 0 && id < a.ids[len(a.ids)-1])
	a.answers, a.ids = append(a.answers, answer), append(a.ids, id)
}

// Remember has note handed back if a delivery is refused, here or later. It comes before the Add of its answer.
func (a *Answers) Remember(id uint64, note []byte) {
	a.memos = append(a.memos, proto.Memo{ID: id, Note: note})
}

// takeMemos returns the frames that carry them.
func (a *Answers) takeMemos() (frames []proto.Frame) {
	for len(a.memos) > 0 {
		count := 0
		for size := 0; count < len(a.memos) && size < proto.BatchBytes; count++ {
			size += 1 + len(a.memos[count].Note)
		}
		frames, a.memos = append(frames, &proto.Remember{Memos: a.memos[:count]}), a.memos[count:]
	}
	return frames
}

// Write returns once all have been written.
func (a *Answers) Write() {
	if len(a.ids) == 0 {
		return
	}
	if a.unsorted {
		a.sort()
	}
	frames := a.takeMemos()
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
