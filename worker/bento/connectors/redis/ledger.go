package redis

import (
	"errors"
	"sync"
	"time"
)

// ackPause is the wait before acknowledgements that have failed are sent again.
const ackPause = 250 * time.Millisecond

type entryID struct{ stream, id string }

// A ledger knows which of a consumer's pending entries this worker has in hand, and acknowledges those that are settled.
type ledger struct {
	acknowledge func([]entryID) error
	// sending is held while acknowledgements are on their way.
	sending sync.Mutex

	mu sync.Mutex
	// inHand has an entry from its read until it is refused, or the server has its acknowledgement.
	inHand map[entryID]struct{}
	owed   []entryID
	// failure is that of the last attempt to acknowledge.
	failure                       error
	isFlushing, refused, isClosed bool
}

func newLedger(acknowledge func([]entryID) error) *ledger {
	return &ledger{acknowledge: acknowledge, inHand: map[entryID]struct{}{}}
}

func (l *ledger) open(ids []entryID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		l.inHand[id] = struct{}{}
	}
}

func (l *ledger) holds(id entryID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, ok := l.inHand[id]
	return ok
}

// whileStill runs f while no entry leaves by an acknowledgement, so that what the server calls pending can be compared with holds.
func (l *ledger) whileStill(f func()) {
	l.sending.Lock()
	defer l.sending.Unlock()
	f()
}

// settle does not wait. refused is as in connector.Messages.
func (l *ledger) settle(ids []entryID, refused []bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, id := range ids {
		if refused != nil && refused[i] {
			delete(l.inHand, id)
			l.refused = true
		} else {
			l.owed = append(l.owed, id)
		}
	}
	if !l.isFlushing {
		l.isFlushing = true
		go l.flushAll()
	}
}

// takeRefusal reports whether an entry has been refused since the last call.
func (l *ledger) takeRefusal() (refused bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	refused, l.refused = l.refused, false
	return refused
}

// trouble is set while acknowledgements fail. Reading on would then only pile up more.
func (l *ledger) trouble() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

func (l *ledger) flushAll() {
	for l.goesOn() {
		if l.flush() != nil {
			time.Sleep(ackPause)
		}
	}
}

func (l *ledger) goesOn() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isFlushing = len(l.owed) > 0 && !l.isClosed
	return l.isFlushing
}

// flush makes one attempt to send all that is owed.
func (l *ledger) flush() error {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.mu.Lock()
	ids := l.owed[:len(l.owed):len(l.owed)]
	l.mu.Unlock()
	if len(ids) == 0 {
		return nil
	}
	err := l.acknowledge(ids)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(err, errTooLong) { // That was meant for a read beside it.
		l.failure = err
	}
	if err == nil {
		l.owed = l.owed[len(ids):]
		for _, id := range ids {
			delete(l.inHand, id)
		}
	}
	return err
}

// close makes the last attempt.
func (l *ledger) close() error {
	l.mu.Lock()
	l.isClosed = true
	l.mu.Unlock()
	return l.flush()
}
