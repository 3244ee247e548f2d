package session

import (
	"slices"
	"sync"

	"github.com/gearbox-project/gearbox/proto"
)

// memos are what a worker has to say of deliveries before it answers them. Any goroutine may add one.
type memos struct {
	// mu is held during their write too, which no answer may overtake.
	mu                       sync.Mutex
	stored, follow, progress []proto.Memo
}

func (m *memos) add(to *[]proto.Memo, id uint64, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*to = append(*to, proto.Memo{ID: id, Data: data})
}

// Remember has data handed back if a delivery is refused, here or later.
func (a *Answers) Remember(id uint64, data []byte) { a.memos.add(&a.memos.stored, id, data) }

// Follow gives a delivery the fate of the one that data was remembered for.
func (a *Answers) Follow(id uint64, data []byte) { a.memos.add(&a.memos.follow, id, data) }

// Progress has data given to any replay of a delivery.
func (a *Answers) Progress(id uint64, data []byte) { a.memos.add(&a.memos.progress, id, data) }

// WriteMemos returns once those three will get to the supervisor even if this process is killed. Write calls it too.
func (a *Answers) WriteMemos() {
	m := &a.memos
	m.mu.Lock()
	defer m.mu.Unlock()
	var frames []proto.Frame
	for _, some := range inFrames(m.stored) {
		frames = append(frames, &proto.Remember{Memos: some})
	}
	for _, some := range inFrames(m.follow) {
		frames = append(frames, &proto.Remember{Follow: some})
	}
	// Progress goes in as few as it can, so that a death leaves all of it or none.
	for some := range slices.Chunk(m.progress, proto.MaxItems/2) {
		frames = append(frames, &proto.Progress{Memos: some})
	}
	if frames != nil {
		m.stored, m.follow, m.progress = nil, nil, nil
		a.session.write(frames...)
	}
}

func inFrames(all []proto.Memo) (frames [][]proto.Memo) {
	for len(all) > 0 {
		count := 0
		for size := 0; count < len(all) && size < proto.BatchBytes; count++ {
			size += 1 + len(all[count].Data)
		}
		frames, all = append(frames, all[:count]), all[count:]
	}
	return frames
}
