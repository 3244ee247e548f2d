package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// stderrLog is the way by which every log line reaches stderr.
var stderrLog = newLogQueue(os.Stderr)

// logPatience is how long a log line waits for a reader of stderr before lines are dropped.
const logPatience = 500 * time.Millisecond

// logQueue keeps a reader of stderr that has stopped, such as a pager, from
// stopping the traffic too. One that is merely slow misses nothing.
type logQueue struct {
	out   io.Writer
	start sync.Once
	lines chan queuedLine
	// dropped counts the lines since the last that got out.
	dropped atomic.Int64
}

type queuedLine struct {
	text []byte
	// written, if set, is closed once all before it is out.
	written chan struct{}
}

func newLogQueue(out io.Writer) *logQueue {
	return &logQueue{out: out, lines: make(chan queuedLine, 256)}
}

func (q *logQueue) Write(line []byte) (int, error) {
	if q.dropped.Load() > 0 || !q.put(queuedLine{text: bytes.Clone(line)}) {
		q.dropped.Add(1)
	}
	return len(line), nil
}

func (q *logQueue) put(line queuedLine) bool {
	q.start.Do(func() { go q.pour() })
	select {
	case q.lines <- line:
		return true
	case <-time.After(logPatience):
		return false
	}
}

func (q *logQueue) pour() {
	for line := range q.lines {
		if line.written != nil {
			close(line.written)
			continue
		}
		_, _ = q.out.Write(line.text) // There is nowhere left to report a failure.
		if len(q.lines) == 0 && q.dropped.Load() > 0 {
			fmt.Fprintf(q.out, `{"level":"warn","message":"stderr was not read, and %d log lines were dropped"}`+"\n", q.dropped.Swap(0))
		}
	}
}

// Flush waits for the lines so far to get out, unless nobody is reading them.
func (q *logQueue) Flush() {
	if written := make(chan struct{}); q.put(queuedLine{written: written}) {
		select {
		case <-written:
		case <-time.After(10 * logPatience):
		}
	}
}
