package link

import (
	"bufio"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
)

const (
	// maxLine is where a long stderr line is broken in two.
	maxLine = 16 << 10
	// A death keeps this much of the end of stderr: enough for a whole traceback.
	tailLines = 100
	tailBytes = 16 << 10
	maxStacks = 256 << 10
)

// Stderr reads a child's standard error to its end, in bounded memory.
type Stderr struct {
	// Log is where its lines go.
	Log     func(line string)
	process *proc.Process
	source  io.Reader
	// waiting is set while all that has been read has also been dealt with.
	waiting atomic.Bool
	done    chan struct{}

	mu       sync.Mutex
	observer func(line string)
	tail     []string
	tailSize int
	stacks   *strings.Builder
}

func readStderr(process *proc.Process, log func(line string)) *Stderr {
	s := &Stderr{Log: log, process: process, source: process.Errors(), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		defer s.waiting.Store(true)
		for lines := bufio.NewReaderSize((*watchedStderr)(s), maxLine); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			if text := string(line); !s.keep(text) {
				log(text)
			}
		}
	}()
	return s
}

type watchedStderr Stderr

func (s *watchedStderr) Read(p []byte) (int, error) {
	s.waiting.Store(true)
	defer s.waiting.Store(false)
	return s.source.Read(p)
}

// Done is closed when the last line has been read.
func (s *Stderr) Done() <-chan struct{} { return s.done }

// Observe has each further line shown to observer, which must not block.
func (s *Stderr) Observe(observer func(line string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observer = observer
}

// CatchUp returns once the lines written so far have been observed, or it is clear that there is no end to them.
func (s *Stderr) CatchUp() {
	for range 100 {
		if s.process.PendingErrors() == 0 && s.waiting.Load() {
			return
		}
		time.Sleep(50 * time.Microsecond)
	}
}

// keep reports whether line is part of a stack dump, which is kept and not logged.
func (s *Stderr) keep(line string) (inDump bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stacks != nil {
		if s.stacks.Len() < maxStacks {
			s.stacks.WriteString(line + "\n")
		}
		return true
	}
	s.tail = append(s.tail, line)
	s.tailSize += len(line)
	for len(s.tail) > tailLines || s.tailSize > tailBytes {
		s.tailSize -= len(s.tail[0])
		s.tail = s.tail[1:]
	}
	if s.observer != nil {
		s.observer(line)
	}
	return false
}

func (s *Stderr) captureStacks() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stacks = new(strings.Builder)
}

func (s *Stderr) wait() (tail []string, stacks string) {
	<-s.done
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stacks != nil {
		stacks = s.stacks.String()
	}
	return s.tail, stacks
}
