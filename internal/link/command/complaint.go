package command

import (
	"strings"
	"sync"
	"time"
)

// complaint gathers what a command writes to stderr while it has a request.
type complaint struct {
	mu          sync.Mutex
	text        strings.Builder
	first, last time.Time
}

func (c *complaint) add(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last = time.Now(); c.first.IsZero() {
		c.first = c.last
	}
	if c.text.Len() < 64<<10 {
		c.text.WriteString(line + "\n")
	}
}

// ages returns the time since its first and its last line, and whether it has any.
func (c *complaint) ages() (first, last time.Duration, pending bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.first), time.Since(c.last), !c.first.IsZero()
}

// take empties the complaint, and returns what it was.
func (c *complaint) take() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	text, said := strings.TrimSpace(c.text.String()), !c.first.IsZero()
	c.text.Reset()
	c.first = time.Time{}
	if said && text == "" {
		return "an empty line on stderr"
	}
	return text
}
