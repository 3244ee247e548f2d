package run

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
)

// keptMemo begins the key under which the supervisor keeps the memo of a call, for the next worker to forget if this one dies.
const keptMemo = "memo "

// Memos implements job.Memos. The supervisor follows the fate of a delivery, but knows nothing of a call, so that is done here.
type Memos struct {
	Answers *Answers
	// Lasting is set where what is stored outlives the worker.
	Lasting bool
	Forget  func(memos [][]byte)

	mu sync.Mutex
	// calls has the calls' jobs that have memos, and open the same by memo.
	calls map[*job.Job]*remembered
	open  map[string]*remembered
	count uint64
}

// remembered is what is known of a call's job.
type remembered struct {
	// order rises from one job to the next.
	order uint64
	memos [][]byte
	// follows are the jobs whose fate it shares. refused is known once over is closed.
	follows []*remembered
	over    chan struct{}
	refused bool
}

func keyOf(memo []byte) string { return fmt.Sprintf("%s%.16x", keptMemo, sha256.Sum256(memo)) }

// ForgetEarlier forgets the memos of the calls that an earlier worker died on. The worker has to be ready.
func (m *Memos) ForgetEarlier() {
	s := m.Answers.session
	for key, memo := range s.Config.Kept {
		if strings.HasPrefix(key, keptMemo) {
			m.Forget([][]byte{memo})
			s.Keep(key, []byte{})
		}
	}
}

func (m *Memos) of(j *job.Job) *remembered {
	if m.calls == nil {
		m.calls, m.open = map[*job.Job]*remembered{}, map[string]*remembered{}
	}
	if m.calls[j] == nil {
		m.count++
		m.calls[j] = &remembered{order: m.count, over: make(chan struct{})}
	}
	return m.calls[j]
}

// Remember implements job.Memos.
func (m *Memos) Remember(j *job.Job, memo []byte) {
	if !j.Served {
		m.Answers.batch.Remember(j.ID, memo)
		if m.Lasting {
			m.Answers.batch.WriteMemos()
		}
		return
	}
	if m.Lasting {
		feed.Keep(m.Answers.session, map[string][]byte{keyOf(memo): memo})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.of(j)
	r.memos, m.open[string(memo)] = append(r.memos, memo), r
}

// Follow implements job.Memos.
func (m *Memos) Follow(j *job.Job, memo []byte) {
	if !j.Served {
		m.Answers.batch.Follow(j.ID, memo)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// Only an earlier one is waited for, or two could wait for each other.
	if r, first := m.of(j), m.open[string(memo)]; first != nil && first.order < r.order {
		r.follows = append(r.follows, first)
	}
}

// Progress implements job.Memos.
func (m *Memos) Progress(j *job.Job, data []byte) { m.Answers.batch.Progress(j.ID, data) }

// endCall tells a call's caller, once its memos are dealt with and the calls that it follows have ended.
func (m *Memos) endCall(jobs []job.Job, refusal error, tell func(refusal error)) {
	m.mu.Lock()
	var all []*remembered
	for i := range jobs {
		if r := m.calls[&jobs[i]]; r != nil {
			all = append(all, r)
			delete(m.calls, &jobs[i])
		}
	}
	m.mu.Unlock()
	if all == nil {
		tell(refusal)
		return
	}
	var ended sync.WaitGroup
	for _, r := range all {
		ended.Go(func() { m.end(r, refusal != nil) })
	}
	go func() {
		ended.Wait()
		for _, r := range all {
			if r.refused && refusal == nil {
				refusal = sink.ErrRefused
			}
		}
		tell(refusal)
	}()
}

func (m *Memos) end(r *remembered, refused bool) {
	for _, first := range r.follows {
		<-first.over
		refused = refused || first.refused
	}
	if refused {
		m.Forget(r.memos)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, memo := range r.memos {
		delete(m.open, string(memo))
		if m.Lasting {
			m.Answers.session.Keep(keyOf(memo), []byte{})
		}
	}
	r.refused, r.follows = refused, nil
	close(r.over)
}
