package link

import (
	"strings"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
)

// hear takes a line of a subprocess's stderr. What it says before it has begun to read the request is no reply.
func (p *pairing) hear(line string) {
	if int64(p.child.UnreadInput()) != p.burstSize.Load() {
		p.complaint.add(line)
	}
}

// lookAtComplaint fails the request once it is clear that stderr has had the last word.
func (w *wait) lookAtComplaint(age, quiet time.Duration) error {
	if quiet < silence && age < 4*silence {
		return nil
	}
	activity := w.watch.Activity()
	back := w.consumed() && (activity == proc.ReadingInput || w.child.AwaitsInput())
	// It may have been kept off the CPU; and its last words about loading may reach us after its first read.
	mayAnswer := !back && (activity == proc.Computing || w.sentBefore == 0)
	if w.child.PendingOutput() > 0 || (mayAnswer && age < starved) {
		return nil
	}
	// If it is still at work, its answer may yet come, and would land on the next message.
	w.spent = !back || w.hasOutput()
	w.wary = activity != proc.ReadingInput || !w.watch.SingleThreaded()
	return failedReply{reason: w.complaint.take(), at: "stderr"}
}

// lastWords makes the stderr of a command that exited the reply to the request that it had read.
// A signal may have come from anywhere, so then the request is replayed.
func (w *wait) lastWords(end error) error {
	<-w.child.Stderr.Done()
	if words := w.complaint.take(); words != "" && w.child.Exit().Signal == 0 && w.readPast(w.sentBefore) {
		w.spent = true
		return failedReply{reason: words, at: "stderr"}
	}
	return end
}

// complaint gathers what a subprocess writes to stderr while it has a request.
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
