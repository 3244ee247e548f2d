package link

import (
	"bufio"
	"io"
	"strings"
	"sync"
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
	done chan struct{}

	mu       sync.Mutex
	divert   func(line string) (taken bool)
	tail     []string
	tailSize int
	stacks   *strings.Builder
}

func readStderr(r io.Reader, log func(line string)) *Stderr {
	s := &Stderr{done: make(chan struct{})}
	go func() {
		defer close(s.done)
		lines := bufio.NewReaderSize(r, maxLine)
		for {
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

// Divert offers each further line to take before it is logged. It must not block.
func (s *Stderr) Divert(take func(line string) (taken bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.divert = take
}

func (s *Stderr) keep(line string) (taken bool) {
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
	return s.divert != nil && s.divert(line)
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
