package files

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// Deletions are those of the plugins in one stream.
type Deletions struct {
	mu sync.Mutex
	// open counts the unsettled bad rows of files that are to be deleted.
	open   int
	closed *sync.Cond
	// rowRefused is set if one of a file that is held was refused.
	rowRefused bool
	// held is nil unless Hold was called. It has each file as it was first read: a join reads it once for each iteration.
	held map[string]finishedFile
}

type deletionsKey struct{}

// DeletionsOf returns those of the stream that has these resources.
func DeletionsOf(resources *service.Resources) *Deletions {
	fresh := new(Deletions)
	fresh.closed = sync.NewCond(&fresh.mu)
	deletions, _ := resources.GetOrSetGeneric(deletionsKey{}, fresh)
	return deletions.(*Deletions)
}

// Hold puts deletions off. A join acknowledges its files' records while it still holds them.
func (d *Deletions) Hold() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held = map[string]finishedFile{}
}

// Refuse keeps the files that are held, since a record of one has been refused.
func (d *Deletions) Refuse() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rowRefused = true
}

// Held returns the deletions that have been put off, in a form that can be kept for the next worker.
func (d *Deletions) Held() []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	held, _ := json.Marshal(slices.Collect(maps.Values(d.held))) // They are bytes and numbers.
	return held
}

// DeleteHeld deletes the files that Held has returned, unless they have changed.
func DeleteHeld(host Host, held []byte) {
	var finished []finishedFile
	_ = json.Unmarshal(held, &finished) // We wrote it.
	for _, file := range finished {
		host.deleteUnchanged(file)
	}
}

// Wait returns when the bad rows of plugins that have closed are settled too. It reports whether a held file had one refused.
func (d *Deletions) Wait() (refused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.open > 0 {
		d.closed.Wait()
	}
	return d.rowRefused
}

// awaitRow keeps a file from being deleted until a bad row of it is settled. The result does not block.
func (d *Deletions) awaitRow(file *tally) (settle func(refused bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open++
	isHeld := d.held != nil // Such a file must be listed when its join ends, which is before any settle.
	if !isHeld {
		file.add()
	}
	return func(refused bool) {
		go func() {
			if !isHeld {
				file.settle(refused)
			}
			d.mu.Lock()
			defer d.mu.Unlock()
			d.open, d.rowRefused = d.open-1, d.rowRefused || (isHeld && refused)
			d.closed.Broadcast()
		}()
	}
}

func (d *Deletions) add(host Host, file finishedFile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.held[string(file.Path)]; d.held == nil {
		host.deleteUnchanged(file)
	} else if !known {
		d.held[string(file.Path)] = file
	}
}
