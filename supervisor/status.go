package supervisor

import (
	"cmp"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/lane"
	"github.com/gearbox-project/gearbox/internal/replica"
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

var states = []State{Starting, Running, Waiting, Backoff, Stopped, Finished, Failed}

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

// Death is the unplanned end of a worker: its Time, PID and Exit, how many messages it Held, the Cause
// if the supervisor killed it or it could not start, its last lines of Stderr, and the Stacks of a Go
// worker that hung. Its Summary is the cause where there is one, else the exit status.
type Death = replica.Death

// WireStatus is the state of a guaranteed wire that ends on this rack: From, To, Rack, Subject,
// and the Backlog of messages that are stored and not yet settled.
type WireStatus = lane.WireStatus

// Refusal is what an output said when it would not take a message: the Time, the step (At), and
// the Reason in full, which may quote a payload.
type Refusal = flow.Refusal

// Healthy reports whether every gear is.
func (s Status) Healthy() bool {
	return !slices.ContainsFunc(s.Gears, func(g GearStatus) bool { return !g.Healthy })
}

// Status returns the state of every gear.
func (s *Supervisor) Status() Status {
	s.host.Lock()
	defer s.host.Unlock()
	now := time.Now()
	status := Status{Scenario: s.name, Draining: s.host.Net.Draining(), Gears: make([]GearStatus, len(s.gears))}
	if s.started() {
		status.UptimeSeconds = now.Sub(s.startedAt).Seconds()
	}
	for i, g := range s.gears {
		status.Gears[i] = g.status(now)
	}
	if s.lane != nil {
		status.Wires = s.lane.Status(s.options.Rack)
	}
	return status
}

// LastRefusal returns what an output of the gear last said in refusing a message, if any has.
// It is no part of Status, since it may quote a payload.
func (s *Supervisor) LastRefusal(gear string) (Refusal, bool) {
	s.host.Lock()
	defer s.host.Unlock()
	g, err := s.find(gear)
	if err != nil {
		return Refusal{}, false
	}
	return g.flow.LastRefusal()
}

func (g *gear) status(now time.Time) GearStatus {
	counts, history := g.flow.Counts(), &g.replicas.History
	status := GearStatus{
		Name: g.plan.Name, Type: string(g.plan.Type), Rack: g.sup.options.Rack, PIDs: []int{}, Ports: g.portNames(),
		Counts: Counts{Restarts: history.Restarts, In: counts.In, Out: counts.Out, Failed: counts.Failed, DeadLetters: counts.DeadLetters},
		Queued: g.flow.Waiting(), Deaths: slices.Clone(history.Deaths), StartSeconds: history.StartTime.Seconds(), Rate: g.rate(now),
	}
	for _, w := range g.workers {
		if w.life.State() != replica.Exited {
			status.PIDs = append(status.PIDs, w.link.PID())
			status.UptimeSeconds = w.life.Age(now).Seconds() // They are in the order of their starts.
		}
		load := w.life.Load()
		status.InFlight += load.Held + load.Downstream
		status.OldestSeconds = max(status.OldestSeconds, w.meters.oldest(load, now).Seconds())
	}
	status.State, status.Detail = g.state(now)
	status.Ready = g.unready() == ""
	trouble := g.trouble(status.State, now)
	status.Healthy, status.Detail = trouble == "", cmp.Or(trouble, status.Detail)
	return status
}

func (g *gear) state(now time.Time) (state State, detail string) {
	ready := g.replicas.Has((*replica.Life).IsReady)
	switch waitingOn := g.flow.WaitingOn(now); {
	case g.flow.Gone():
		return Failed, ""
	case g.flow.Finished():
		return Finished, ""
	case (g.flow.Stopped() || g.sup.host.Halted()) && !g.flow.HasWorkers():
		return Stopped, ""
	case ready && waitingOn != "":
		return Waiting, "waiting on " + waitingOn
	case ready:
		return Running, ""
	case g.replicas.InBackoff(now):
		return Backoff, ""
	}
	return Starting, ""
}

// trouble says why the gear is unhealthy, if it is.
func (g *gear) trouble(state State, now time.Time) string {
	// A gear may have finished while what it left is still on its way.
	trouble := g.flow.OutputTrouble()
	if g.sup.lane != nil {
		trouble = cmp.Or(g.sup.lane.TroubleOf(g.flow), trouble)
	}
	last, hasDied := g.replicas.LastDeath()
	switch {
	case trouble != "" || state == Stopped || state == Finished:
		return trouble
	case state == Failed && hasDied:
		return "died: " + last.Summary()
	case g.replicas.Looping(now) && !g.flow.IsPoisoned():
		return "crash loop: " + last.Summary()
	}
	return g.flow.Trouble(now)
}
