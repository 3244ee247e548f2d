package promise

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Check returns every breach that an observation shows, each once.
func Check(terms Terms, seen Observation) []Violation {
	c := checker{Terms: terms, seen: seen, failed: map[int]bool{}, arrivals: map[string]arrivals{}}
	c.readFailures()
	for _, name := range c.destinations() {
		c.readDestination(name)
	}
	c.checkLog()
	c.checkBlame()
	c.checkLiveness()
	c.checkMemory()
	c.checkExits()
	// A run that is stuck still holds its messages.
	if last := len(seen.Runs) - 1; seen.Runs[last].End != Stuck {
		for _, loss := range c.missingAfter(last) {
			c.report(Lost, "%s", loss)
		}
	}
	return c.violations
}

type checker struct {
	Terms
	seen       Observation
	failed     map[int]bool
	arrivals   map[string]arrivals
	violations []Violation
}

// arrivals says, by id and trail, in which run a record first came to a destination.
type arrivals map[int]map[string]int

func (c *checker) report(breach Breach, format string, args ...any) {
	at := slices.IndexFunc(c.violations, func(v Violation) bool { return v.Breach == breach })
	if at < 0 {
		at = len(c.violations)
		c.violations = append(c.violations, Violation{Breach: breach})
	}
	c.violations[at].Evidence = append(c.violations[at].Evidence, fmt.Sprintf(format, args...))
}

func (c *checker) destinations() []string { return slices.Sorted(maps.Keys(c.seen.Destinations)) }

// read returns the records of a text by id, and reports all else that is in it.
func (c *checker) read(place, text string, each func(int, Record)) {
	records, whole := Records(text)
	if !whole {
		c.report(Foreign, "%s got %.200q", place, text)
	}
	for _, record := range records {
		id, err := strconv.Atoi(record.ID)
		if err != nil || id < 0 || id >= len(c.Messages) || c.seen.Withheld[id] {
			c.report(Foreign, "%s got %.200q", place, text)
			continue
		}
		if record.Asked != "" && record.Asked != record.ID {
			c.report(Crossed, "message %s came to %s with the reply to %d", record.Asked, place, id)
		}
		each(id, record)
	}
}

func (c *checker) readFailures() {
	for _, payload := range slices.Concat(c.seen.Letters, c.seen.ErrorPort) {
		c.read("the failed messages", payload, func(id int, _ Record) { c.failed[id] = true })
	}
}

func (c *checker) readDestination(name string) {
	got := arrivals{}
	c.arrivals[name] = got
	for _, line := range c.seen.Destinations[name] {
		if c.Masked && !c.passesFailures() && strings.Contains(line.Text, SecretMark) {
			c.report(Leaked, "%s got %.200q", name, line.Text)
		}
		c.read(name, line.Text, func(id int, record Record) {
			if line.Caller != "" && line.Caller != record.ID {
				c.report(Crossed, "the caller of %s got the reply to %d", line.Caller, id)
			}
			c.checkTrail(name, id, record.Trail)
			if got[id] == nil {
				got[id] = map[string]int{}
			}
			if first, again := got[id][record.Trail]; !again {
				got[id][record.Trail] = line.Run
			} else if !c.MayRepeat && !c.startedAfresh(first, line.Run) {
				c.report(Repeated, "%s got message %d again", name, id)
			}
		})
	}
}

// startedAfresh reports whether a later run does again a job that an earlier one had finished.
func (c *checker) startedAfresh(earlier, later int) bool {
	return c.Job && later > earlier && c.seen.Runs[earlier].Exit != exitUnfinished
}

func (m Message) canFail() bool { return m.MustFail || m.MayFail }

func (c *checker) passesFailures() bool {
	return c.OnError == Pass && slices.ContainsFunc(c.Messages, Message.canFail)
}

func (c *checker) checkTrail(place string, id int, trail string) {
	switch m := c.Messages[id]; {
	case slices.Contains(m.Trails, trail), c.OnError == Pass && m.canFail():
	case m.MustFail:
		c.report(Leaked, "%s got failed message %d, with the trail %q", place, id, trail)
	default:
		c.report(Foreign, "%s got message %d with the trail %q, not one of %q", place, id, trail, m.Trails)
	}
}

func (c *checker) checkLog() {
	for line := range strings.Lines(c.seen.Log) {
		if strings.Contains(line, SecretMark) {
			c.report(Leaked, "the log has %.300q", line)
		}
	}
}

func (c *checker) checkBlame() {
	for id, m := range c.Messages {
		switch {
		case m.canFail():
		case c.failed[id]:
			c.report(Blamed, "message %d was failed", id)
		case c.seen.TurnedAway[id] && !c.MayTurnAway:
			c.report(Blamed, "the caller of %d got an error", id)
		}
	}
}

// missingAfter describes each message that nothing accounts for by the end of a run.
func (c *checker) missingAfter(run int) (missing []string) {
	for id, m := range c.Messages {
		discarded := m.canFail() && (c.OnError == Drop || c.OnError == Reject)
		if discarded || m.MayVanish || c.failed[id] || c.seen.Withheld[id] || c.seen.TurnedAway[id] {
			continue
		}
		for _, name := range c.destinations() {
			if !c.hasArrived(m, c.arrivals[name][id], run) {
				missing = append(missing, fmt.Sprintf("message %d is not in %s, and was not failed", id, name))
			}
		}
	}
	return missing
}

func (c *checker) hasArrived(m Message, got map[string]int, run int) bool {
	if c.OnError == Pass && m.canFail() && len(got) > 0 {
		return true
	}
	return !m.MustFail && !slices.ContainsFunc(m.Trails, func(trail string) bool {
		in, came := got[trail]
		return !came || in > run
	})
}

func (c *checker) checkLiveness() {
	for i, run := range c.seen.Runs {
		if run.End == Stuck {
			c.report(Stalled, "run %d: %s", i+1, run.Status)
		}
	}
	if c.seen.HealthyInOutage {
		c.report(Unreported, "no gear was unhealthy")
	}
}

func (c *checker) checkMemory() {
	if c.seen.PeakMemory > c.MemoryLimit {
		c.report(Overgrown, "a process reached %d MiB; the limit is %d MiB", c.seen.PeakMemory>>20, c.MemoryLimit>>20)
	}
}

const (
	exitError      = 1
	exitFailures   = 3
	exitUnfinished = 5
)

func (c *checker) checkExits() {
	for i, run := range c.seen.Runs {
		switch {
		case run.End == Killed, run.End == Stuck:
		case run.Exit == 0:
			if undone := c.undone(i); undone != "" {
				c.report(FalseSuccess, "run %d: %s", i+1, undone)
			}
		case run.Exit == exitFailures && len(c.seen.Letters)+c.seen.Replayed > 0:
		case run.Exit == exitFailures && c.OnError == Reject && slices.ContainsFunc(c.Messages, Message.canFail):
		case run.Exit == exitUnfinished && run.End != ByItself && c.Job:
		case run.Exit == exitError && run.End == Halted && !c.Job:
		default:
			c.report(FalseFailure, "run %d exited %d", i+1, run.Exit)
		}
	}
}

// undone says why a run should not have exited 0. A loss for good is reported as that, and not again here.
func (c *checker) undone(run int) string {
	only, end := len(c.seen.Runs) == 1, c.seen.Runs[run].End
	switch {
	case only && end == ByItself && len(c.seen.Letters) > 0:
		return "it stored dead letters"
	case only && c.OnError == Reject && c.rejectedUnheard():
		return "it rejected messages that nothing stored, and no caller heard of it"
	case end != ByItself && c.Job && len(c.missingAfter(run)) > len(c.missingAfter(len(c.seen.Runs)-1)):
		return "it was stopped before the end of its files"
	}
	return ""
}

func (c *checker) rejectedUnheard() bool {
	for id, m := range c.Messages {
		if m.MustFail && !m.MayVanish && !c.failed[id] && !c.seen.TurnedAway[id] && !c.seen.Withheld[id] {
			return true
		}
	}
	return false
}
