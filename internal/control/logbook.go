package control

import (
	"bytes"
	"context"
	"sync"

	"github.com/gammazero/deque"
)

// A LogBook keeps this much of the end of the log.
const (
	bookLines = 5000
	bookBytes = 2 << 20
)

// LogBook keeps the last lines of a supervisor's log for gearbox logs. Each
// Write is one line. A slow reader misses lines, and never holds up a writer.
type LogBook struct {
	mu    sync.Mutex
	lines deque.Deque[[]byte]
	bytes int
	// first is the number of the oldest line that is kept.
	first int
	// grown is closed by the next Write, if anybody is waiting for one.
	grown chan struct{}
}

func (b *LogBook) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines.PushBack(bytes.Clone(line))
	for b.bytes += len(line); b.lines.Len() > bookLines || b.bytes > bookBytes; b.first++ {
		b.bytes -= len(b.lines.PopFront())
	}
	if b.grown != nil {
		close(b.grown)
		b.grown = nil
	}
	return len(line), nil
}

// read calls see with each line that is kept, and with follow, each that comes after, until ctx ends.
func (b *LogBook) read(ctx context.Context, follow bool, see func(line []byte) error) error {
	for next := 0; ; {
		var lines [][]byte
		b.mu.Lock()
		for next = max(next, b.first); next < b.first+b.lines.Len(); next++ {
			lines = append(lines, b.lines.At(next-b.first))
		}
		if b.grown == nil {
			b.grown = make(chan struct{})
		}
		grown := b.grown
		b.mu.Unlock()
		for _, line := range lines {
			if err := see(line); err != nil {
				return err
			}
		}
		if !follow {
			return nil
		}
		select {
		case <-grown:
		case <-ctx.Done():
			follow = false // The last lines are often the ones that matter.
		}
	}
}
