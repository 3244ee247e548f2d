package supervisor

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// State is what a gear is doing.
type State string

// The states of a gear.
const (
	Starting State = "starting"
	Running  State = "running"
	Waiting  State = "waiting" // on downstream, the dead-letter store or a connection
	Backoff  State = "backoff"
	Stopped  State = "stopped"
	Finished State = "finished"
	Failed   State = "failed"
)

const (
	// failingStreak is how many failed messages in a row make a gear unhealthy.
	failingStreak = 100
	// A busy gear is held up for a moment all the time. It is waiting only after this long.
	waitingAfter = 250 * time.Millisecond
)

// Status is a supervisor's state at one moment. It quotes no payloads.
type Status struct {
	Scenario      string       `json:"scenario"`
	UptimeSeconds float64      `json:"uptime_seconds"`
	Draining      bool         `json:"draining"`
	Gears         []GearStatus `json:"gears"`
	Wires         []WireStatus `json:"wires,omitempty"`
	// StoredLetters includes those of gears that have left the scenario. StoreError
	// says why the letters could not be counted. Only Inspect sets the two.
	StoredLetters int    `json:"stored_letters"`
	StoreError    string `json:"store_error,omitempty"`
}

// Counts are a gear's totals since the supervisor started.
type Counts struct {
	Restarts uint64 `json:"restarts"`
	// In counts each message once, however often it was replayed.
	In          uint64 `json:"in"`
	Out         uint64 `json:"out"`
	Failed      uint64 `json:"failed"`
	DeadLetters uint64 `json:"dead_letters"`
}

// GearStatus is one gear's part of a Status.
type GearStatus struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Rack  string `json:"rack,omitempty"`
	State State  `json:"state"`
	PIDs  []int  `json:"pids"`
	// Ports are those that can be tapped.
	Ports []string `json:"ports,omitempty"`
	Counts
	// InFlight counts what its workers hold, and what it has emitted that is not yet settled.
	InFlight int `json:"in_flight"`
	// OldestSeconds is the age of the oldest of those.
	OldestSeconds float64 `json:"oldest_seconds"`
	// Rate is how many messages a second it has dealt with of late; for a command that is a source, put out.
	Rate float64 `json:"rate"`
	// UptimeSeconds is the age of its youngest worker.
	UptimeSeconds float64 `json:"uptime_seconds"`
	// These are set by Inspect alone. The first two cover its workers and their children; 100 percent is one core.
	MemoryBytes   int64   `json:"memory_bytes"`
	CPUPercent    float64 `json:"cpu_percent"`
	StoredLetters int     `json:"stored_letters"`
	// StartSeconds is how long its last worker took from being spawned to being ready.
	StartSeconds float64 `json:"start_seconds"`
	// Queued counts what waits for a worker.
	Queued  int  `json:"queued"`
	Healthy bool `json:"healthy"`
	// Ready is set while all of its inputs and outputs are connected, and once it has finished.
	Ready bool `json:"ready"`
	// Detail says why it is unhealthy, or what it is waiting on.
	Detail string `json:"detail,omitempty"`
	// Deaths are its last few, oldest first.
	Deaths []Death `json:"deaths,omitempty"`
}

// Death is the unplanned end of a worker.
type Death struct {
	Time time.Time `json:"time"`
	PID  int       `json:"pid,omitempty"`
	Exit string    `json:"exit,omitempty"`
	// Held counts the messages that it had not answered.
	Held int `json:"held"`
	// Cause is why the supervisor killed it, or why it could not start.
	Cause  string   `json:"cause,omitempty"`
	Stderr []string `json:"stderr,omitempty"`
	// Stacks are the goroutines of a Go worker that hung.
	Stacks string `json:"stacks,omitempty"`
}

// Summary is the cause where there is one, else the exit status.
func (d Death) Summary() string { return cmp.Or(d.Cause, d.Exit) }

// Healthy reports whether every gear is.
func (s Status) Healthy() bool {
	return !slices.ContainsFunc(s.Gears, func(g GearStatus) bool { return !g.Healthy })
}

// Status returns the state of every gear.
func (s *Supervisor) Status() Status {
	s.Lock()
	defer s.Unlock()
	now := time.Now()
	status := Status{Scenario: s.name, Draining: s.draining, Gears: make([]GearStatus, len(s.gears))}
	if s.started {
		status.UptimeSeconds = now.Sub(s.startedAt).Seconds()
	}
	for i, g := range s.gears {
		status.Gears[i] = g.status(now)
	}
	if s.lane != nil {
		status.Wires = s.lane.status()
	}
	return status
}

func (g *gear) status(now time.Time) GearStatus {
	status := GearStatus{
		Name: g.name, Type: string(g.plan.Type), Rack: g.sup.options.Rack, PIDs: []int{}, Counts: g.counts,
		Queued: g.inbox.parcels.Len() + len(g.replay), Deaths: slices.Clone(g.deaths), StartSeconds: g.startTime.Seconds(),
		Rate: g.rate(now), Ports: g.portNames(),
	}
	for _, w := range g.workers {
		if !w.dead {
			status.PIDs = append(status.PIDs, w.link.PID())
			status.UptimeSeconds = now.Sub(w.startedAt).Seconds() // They are in the order of their starts.
		}
		status.InFlight += w.count + w.relaying
		status.OldestSeconds = max(status.OldestSeconds, w.oldest(now).Seconds())
	}
	status.State, status.Detail = g.state(now)
	status.Ready = g.unready() == ""
	trouble := g.trouble(status.State, now)
	status.Healthy, status.Detail = trouble == "", cmp.Or(trouble, status.Detail)
	return status
}

func (g *gear) state(now time.Time) (state State, detail string) {
	switch {
	case g.gone:
		return Failed, ""
	case g.finished:
		return Finished, ""
	case (g.stopped || g.sup.halted) && !g.hasProcess():
		return Stopped, ""
	}
	var waitingOn string
	ready := false
	for _, w := range g.workers {
		ready = ready || (w.ready != nil && !w.dead)
		waitingOn = cmp.Or(waitingOn, w.waitingOn)
	}
	if now.Sub(g.movedAt) > waitingAfter {
		waitingOn = cmp.Or(g.blockedOn(), waitingOn)
	}
	if g.retrying > 0 {
		waitingOn = "a retry of " + cmp.Or(g.refusedBy, "a refused message")
	}
	switch {
	case ready && waitingOn != "":
		return Waiting, "waiting on " + waitingOn
	case ready:
		return Running, ""
	case g.sup.started && !g.hasProcess() && !g.swapping && len(g.deaths) > 0:
		return Backoff, ""
	}
	return Starting, ""
}

// trouble says why the gear is unhealthy, if it is.
func (g *gear) trouble(state State, now time.Time) string {
	// A gear may have finished while what it left is still on its way to disk.
	if g.posted.count > 0 && g.sup.letters.trouble != "" {
		return "waiting on " + g.sup.letters.holdsBack(g)
	}
	if g.sup.lane != nil {
		if trouble := g.sup.lane.troubleOf(g); trouble != "" {
			return trouble
		}
	}
	if g.doubted > 0 {
		return fmt.Sprintf("surplus output: up to %d messages got the wrong replies; the log names them", g.doubted)
	}
	if state == Stopped || state == Finished {
		return ""
	}
	if n := len(g.deaths); n > 0 {
		last := g.deaths[n-1]
		if state == Failed {
			return "died: " + last.Summary()
		}
		for _, s := range g.slots {
			if state == Backoff || s.restarts.Looping(now.Sub(last.Time)) {
				return "crash loop: " + last.Summary()
			}
		}
	}
	if g.failedInARow >= failingStreak {
		return fmt.Sprintf("its last %d messages all failed", g.failedInARow)
	}
	return ""
}
