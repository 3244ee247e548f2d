package files

import "sync/atomic"

// A tally counts the unsettled parts of one file.
type tally struct {
	// open counts the file itself too, until close.
	open    atomic.Int64
	refused atomic.Bool
	done    func(refused bool)
}

func newTally() *tally {
	t := new(tally)
	t.add()
	return t
}

func (t *tally) add() { t.open.Add(1) }

func (t *tally) hasRefusal() bool { return t.refused.Load() }

func (t *tally) settle(refused bool) {
	t.refused.CompareAndSwap(false, refused)
	open := t.open.Add(-1)
	if open == 0 {
		t.done(t.hasRefusal())
	}
}

// close says that there are no more parts, and has done called by whoever settles the last.
func (t *tally) close(done func(refused bool)) {
	t.done = done
	t.settle(false)
}
