package repeat

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

const (
	poisonKey = "source poison"
	// mostPoison bounds the messages that are remembered.
	mostPoison = 1024
	// briefWait is how long a message that kills at once needs to do so.
	briefWait = time.Second
)

// Poison knows the messages that the supervisor has failed for killing workers. An input that starts over
// would give each again, and so start over for ever. Its methods may be called on nil, which knows none.
//
// It follows the supervisor's rule: a message is charged an attempt when a worker dies that was given nothing else.
type Poison struct {
	session *session.Session
	// delivered counts the batches that this worker has been given.
	delivered atomic.Int64
	verdicts  sync.Once
	// awaited is closed when inputs need wait no longer.
	awaited chan struct{}

	mu sync.Mutex
	record
	// charged is set while record has an attempt that only this worker's death would make true.
	charged bool
	// left counts how often each fingerprint may yet be taken in this worker.
	left map[string]int
}

// record is what workers keep for the next.
type record struct {
	// Suspect is the last message that a worker was given first and alone, and Attempts the deaths that followed.
	Suspect     proto.UUID
	Fingerprint string
	Attempts    int
	// Failed has the fingerprint of each message that has used up its attempts.
	Failed []string
	// Unsettled counts the workers in a row that have not lived to see the emits of those before them settled.
	Unsettled int
}

// fingerprint leaves out metadata, which has times and offsets that may differ when a message comes again.
func fingerprint(route string, body []byte) string {
	sum := sha256.Sum256(body)
	return fmt.Sprintf("%x %s", sum[:16], route)
}

// WatchForPoison is to be called once, before the worker is ready.
func WatchForPoison(s *session.Session) *Poison {
	p := &Poison{session: s, awaited: make(chan struct{}), left: map[string]int{}}
	_ = json.Unmarshal(s.Config.Kept[poisonKey], &p.record) // There may be none.
	if attempts, _ := s.Config.Settings["attempts"].(uint64); attempts > 0 && p.Attempts >= int(attempts) {
		p.Failed, p.Attempts = append(p.Failed[max(0, len(p.Failed)+1-mostPoison):], p.Fingerprint), 0
	}
	for _, failed := range p.Failed {
		p.left[failed]++
	}
	s.WatchDeliveries(p.watch)
	return p
}

// change returns once the next worker is sure to learn of it.
func (p *Poison) change(apply func() (changed bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed := apply()
	if changed {
		value, _ := json.Marshal(p.record) // It is text and numbers.
		feed.Keep(p.session, map[string][]byte{poisonKey: value})
	}
}

func (p *Poison) watch(batch *proto.Deliver) {
	nth := p.delivered.Add(1)
	if nth == 2 {
		p.acquit()
	}
	if nth > 1 || len(batch.Items) != 1 || batch.Items[0].Port != proto.PortSelf {
		return
	}
	item := &batch.Items[0]
	p.change(func() bool {
		if item.ID != p.Suspect {
			p.Suspect, p.Fingerprint, p.Attempts = item.ID, fingerprint(note.Parse(item.Note).Route, item.Body), 0
		}
		p.Attempts, p.charged = p.Attempts+1, true
		return true
	})
	go func() {
		err := p.session.AwaitSettled(p.session.Working)
		if err == nil {
			p.acquit()
		}
	}()
}

func (p *Poison) acquit() {
	p.change(func() (changed bool) {
		if changed = p.charged; changed {
			p.Attempts, p.charged = p.Attempts-1, false
		}
		return changed
	})
}

// Take reports whether a message is just like one that has been failed, and is to fail without being tried.
// Each of those stands for one message in each worker, so an input that always says the same is not silenced.
func (p *Poison) Take(route string, body []byte) bool {
	if p == nil || len(p.left) == 0 { // Its keys never change.
		return false
	}
	key := fingerprint(route, body)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left[key] == 0 {
		return false
	}
	p.left[key]--
	return true
}

// AwaitVerdicts holds back an input that starts over while the supervisor looks for poison
// among what earlier workers had read. Each worker that read would add another copy of it.
func (p *Poison) AwaitVerdicts(ctx context.Context) {
	if p == nil || !p.session.Config.Restarted {
		return
	}
	p.verdicts.Do(func() { go p.awaitVerdicts() })
	select {
	case <-p.awaited:
	case <-ctx.Done():
	}
}

// awaitVerdicts does not wait for ever: what is unsettled may lie in a batch that only new messages can fill.
func (p *Poison) awaitVerdicts() {
	quiet := briefWait
	p.change(func() bool {
		if p.Unsettled > 0 { // The last worker has died too, perhaps of a message that makes it hang.
			quiet += 2 * time.Duration(p.session.Config.TimeoutMS) * time.Millisecond
		}
		p.Unsettled++
		return true
	})
	for seen := int64(-1); seen != p.delivered.Load(); {
		seen = p.delivered.Load()
		ctx, cancel := context.WithTimeout(p.session.Working, quiet)
		err := p.session.AwaitInherited(ctx)
		cancel()
		if err == nil {
			break
		}
	}
	close(p.awaited)
	err := p.session.AwaitInherited(p.session.Working)
	p.change(func() bool {
		p.Unsettled = 0
		return err == nil
	})
}
