package stdio

import (
	"context"
	"io"
	"sort"
	"time"
)

const (
	// haltCheck is how often a write that waits for room looks whether the run has halted.
	haltCheck = 20 * time.Millisecond
	// After longestWrite, what a slow reader has taken is reported, so that it is settled.
	longestWrite = 200 * time.Millisecond
)

// conduit is the kernel's buffer of a pipe or socket, whose reader may stall.
type conduit interface {
	// room waits up to timeout, and returns how many bytes can be written without blocking.
	room(timeout time.Duration) int
	// squeeze writes as much of rest as it can without blocking, and enlarges the buffer for that.
	squeeze(rest []byte) (written int)
}

// writer writes records so that a halt finds it between two of them, and knows how many are out.
// A blocked write could not be given up, so it writes to a pipe or socket only what fits.
type writer struct {
	life    context.Context
	to      io.Writer
	conduit conduit // nil if to is neither
}

func newWriter(life context.Context, to io.Writer) *writer {
	return &writer{life: life, to: to, conduit: conduitOf(to)}
}

// write writes the records of buf, which end at ends, and returns how many are out whole.
// That is all, unless there is an error, or the reader is behind. It is none only after an error or the end of life.
func (w *writer) write(buf []byte, ends []int) (records int, err error) {
	// within returns how many records end within so many bytes, and where the last of them does.
	within := func(bytes int) (count, border int) {
		count = sort.SearchInts(ends, bytes+1)
		if count == 0 {
			return 0, 0
		}
		return count, ends[count-1]
	}
	at, began := 0, time.Now()
	for at < len(buf) && err == nil {
		room := w.awaitRoom(len(buf) - at)
		if room == 0 {
			if whole, border := within(at); border < at {
				at += w.conduit.squeeze(buf[at:ends[whole]])
			}
			break
		}
		_, end := within(at + room)
		if end <= at {
			end = at + room // The record is larger than the room, so it goes in pieces.
		}
		var n int
		n, err = w.to.Write(buf[at:end])
		at += n
		if _, border := within(at); at > 0 && border == at && time.Since(began) > longestWrite {
			break
		}
	}
	records, _ = within(at)
	return records, err
}

// awaitRoom returns how many of so many bytes may be written now. That is none only after life has ended.
func (w *writer) awaitRoom(bytes int) int {
	if w.conduit == nil {
		return bytes
	}
	for w.life.Err() == nil {
		if room := w.conduit.room(haltCheck); room > 0 {
			return min(room, bytes)
		}
	}
	return min(w.conduit.room(0), bytes)
}
