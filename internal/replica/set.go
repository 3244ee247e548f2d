// Package replica decides about processes: when a gear's workers start, what
// state each is in, when one is overdue, and what its exit means. It reads no
// clock and takes no lock; it acts through a Process and a log.
package replica

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/plan"
)

// keptDeaths is how many of a gear's deaths are remembered.
const keptDeaths = 5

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

// InFull is a death's summary with the worker's last lines below it.
func InFull(d Death) string { return strings.Join(append([]string{d.Summary()}, d.Stderr...), "\n") }

// Config is what holds for all of a gear's workers, whatever their plan.
type Config struct {
	// Log is the gear's. NoisyLog is for what can happen to every message.
	Log, NoisyLog zerolog.Logger
	// DrainTimeout bounds the time that a retiring worker gets.
	DrainTimeout time.Duration
	// Piped is set for a Unix filter, which ends where a run would go on trying.
	Piped bool
	// Wake is called when a replica may want a worker, or a worker's state has changed.
	Wake func()
}

// History is what a gear's workers have shown so far.
type History struct {
	// Restarts counts the workers that were started in the place of earlier ones.
	Restarts uint64
	// StartTime is how long the last one took to be ready.
	StartTime time.Duration
	// Deaths are the last few, oldest first.
	Deaths []Death
	// EverReady and EverWorked are set once any has been ready, or has answered or emitted.
	EverReady, EverWorked bool
	// NeverWorks is set once the log has said that they keep dying before either.
	NeverWorks bool
}

// Set is the replicas of one gear.
type Set struct {
	History
	config   Config
	gear     *flow.Gear
	replicas []*Replica
}

// NewSet returns a set with no replicas.
func NewSet(gear *flow.Gear, config Config) *Set { return &Set{gear: gear, config: config} }

// Role is what a replica is for.
type Role int

// The roles of a replica.
const (
	// Active: its workers get traffic.
	Active Role = iota
	// Reserve: it has one worker, which waits on standby until a reload or a restart decides.
	Reserve
	// Removed: it starts no more workers.
	Removed
)

// A Replica is the place that one worker after another fills.
type Replica struct {
	Plan *plan.Gear
	// Failure is why the worker of a Reserve did not come up.
	Failure string

	set  *Set
	role Role
	// life is set from the decision to start a worker until that worker is gone.
	life       *Life
	everFilled bool
	restarts   pace.Restarts
	// startAt is the end of its back-off.
	startAt time.Time
}

// Add returns a new, empty replica.
func (s *Set) Add(p *plan.Gear, role Role) *Replica {
	r := &Replica{set: s, Plan: p, role: role}
	s.replicas = append(s.replicas, r)
	return r
}

// Role returns the replica's role.
func (r *Replica) Role() Role { return r.role }

// Life returns its present worker, or nil.
func (r *Replica) Life() *Life { return r.life }

// WantsWorker reports whether an empty replica is to start one, and not before when.
func (r *Replica) WantsWorker() (wanted bool, notBefore time.Time) {
	return r.role == Reserve || (r.role == Active && r.set.gear.NeedsWorkers()), r.startAt
}

// Promote makes a Reserve active.
func (r *Replica) Promote() {
	r.role = Active
	if r.life != nil {
		r.life.serve()
	}
	r.set.config.Wake()
}

// Remove gives up the replicas that have a role, and returns them. Their workers retire.
func (s *Set) Remove(role Role, now time.Time) (removed []*Replica) {
	for _, r := range s.replicas {
		if r.role != role {
			continue
		}
		r.role, removed = Removed, append(removed, r)
		if r.life != nil {
			r.life.Retire(now)
		}
	}
	s.forgetRemoved()
	s.config.Wake()
	return removed
}

func (s *Set) forgetRemoved() {
	s.replicas = slices.DeleteFunc(s.replicas, func(r *Replica) bool { return r.role == Removed && r.life == nil })
}

// Retire ends the present workers of the active replicas, once they have answered what they hold.
func (s *Set) Retire(now time.Time) {
	for life := range s.Lives {
		if life.replica.role == Active {
			life.Retire(now)
		}
	}
}

// Forgive ends every back-off, and forgets the deaths that led to it.
func (s *Set) Forgive() {
	for _, r := range s.replicas {
		r.restarts, r.startAt = pace.Restarts{}, time.Time{}
	}
	s.config.Wake()
}

// Lives visits the present workers.
func (s *Set) Lives(yield func(*Life) bool) {
	for _, r := range s.replicas {
		if r.life != nil && !yield(r.life) {
			return
		}
	}
}

// Has reports whether any present worker passes a test.
func (s *Set) Has(test func(*Life) bool) bool {
	return slices.ContainsFunc(s.replicas, func(r *Replica) bool { return r.life != nil && test(r.life) })
}

// LastDeath returns the latest, if there has been one.
func (s *Set) LastDeath() (Death, bool) {
	if len(s.Deaths) == 0 {
		return Death{}, false
	}
	return s.Deaths[len(s.Deaths)-1], true
}

// InBackoff reports whether the gear has no worker, since it waits after a death.
func (s *Set) InBackoff(now time.Time) bool {
	waits := func(r *Replica) bool { return now.Before(r.startAt) }
	return len(s.Deaths) > 0 && !s.gear.HasWorkers() && slices.ContainsFunc(s.replicas, waits)
}

// Looping reports whether any replica's workers keep dying with no progress between.
func (s *Set) Looping(now time.Time) bool {
	return slices.ContainsFunc(s.replicas, func(r *Replica) bool {
		if r.life == nil {
			return r.restarts.Looping(0)
		}
		return !r.life.hasProgressed(now) && r.restarts.Looping(r.life.Age(now))
	})
}
