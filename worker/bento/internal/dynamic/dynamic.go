// Package dynamic runs the members of a gear's dynamic inputs and outputs. The engine's
// own forget what was posted, and cannot remove an output that is down.
package dynamic

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/fanout"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/state"
	"github.com/gearbox-project/gearbox/worker/bento/internal/line"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/serve"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

const (
	// stopGrace is how long a member that is being stopped gets to finish with what it holds.
	stopGrace = 3 * time.Second
	// closeGrace is how long its components then get to close.
	closeGrace = time.Second
)

// Env is what members need of the worker.
type Env struct {
	Session *session.Session
	Config  *rewrite.Config
	Options rewrite.Options
	// Text is the gear's config as the user wrote it, for the check of a posted member.
	Text  string
	Check func(engine.Request) engine.Verdict
	Loop  *loop.Loop
	// SinksOf returns what builds the outputs of a member's plan.
	SinksOf func(*analyse.Plan) *sink.Env
	Sources func() source.Env
	Routes  *serve.Routes
	Log     zerolog.Logger
	// Ready is closed once the supervisor has been told so.
	Ready <-chan struct{}
	// Hold makes the worker one that batches, for the rest of its life.
	Hold func()
	// Changed is called when a member has come or gone.
	Changed func()
}

// Sets are a gear's dynamic inputs and outputs.
type Sets struct {
	env  Env
	sets []*set
	line *line.Line
	// settling ends when the worker is not to wait for any more settles.
	settling context.Context
	branches branches
	// responds is set once the gear or a member has a sync_response.
	responds atomic.Bool
	// servers counts those that have been given a prefix, as no two may ever have the same.
	servers atomic.Int64

	// changing is held through each change, from the build to the disk.
	changing sync.Mutex
	store    *state.Store
	closed   bool
}

// New returns them with no members yet.
func New(env Env) *Sets {
	d := &Sets{env: env}
	d.responds.Store(env.Config.Responds())
	d.servers.Store(int64(len(env.Config.Servers)))
	for _, dynamic := range env.Config.Dynamics {
		s := &set{Sets: d, Dynamic: dynamic, fanOut: fanout.New(env.Loop), turn: newTurn()}
		s.members.Store(&map[string]*member{})
		d.sets = append(d.sets, s)
	}
	return d
}

func (d *Sets) at(path string) *set {
	return d.sets[slices.IndexFunc(d.sets, func(s *set) bool { return s.Path == path })]
}

// Input returns the leaf of the dynamic input c.
func (d *Sets) Input(c tree.Component) source.Leaf { return d.at(c.Path).turn }

// Output returns the dynamic output c.
func (d *Sets) Output(c tree.Component, at sink.Place) (sink.Sink, error) {
	s := d.at(c.Path)
	if s.place != nil && *s.place != at {
		at = sink.Place{} // It is in a resource, and its members must suit every use of that.
	}
	s.place = &at
	return s.fanOut, nil
}

// Start builds the members that the scenario and the saved state call for. It comes before the first delivery.
func (d *Sets) Start(l *line.Line) (err error) {
	if len(d.sets) == 0 {
		return nil
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	session := d.env.Session
	d.line, d.settling = l, feed.WhileSettling(session)
	d.store, err = state.Open(session.Config.Saved, d.env.Config.Dynamics, func(text []byte) error {
		<-d.env.Ready
		return session.Save(text)
	})
	for i := 0; i < len(d.sets) && err == nil; i++ {
		err = d.sets[i].restore()
	}
	if err == nil && d.store.Outdated {
		go d.dropOutdated()
	}
	return err
}

// dropOutdated keeps what the scenario has overruled from coming back with a later edit.
func (d *Sets) dropOutdated() {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.sets[0].note(nil)
}

func (s *set) restore() error {
	records, wanted := s.store.Records(s.Dynamic), maps.Clone(s.Configured)
	for id, r := range records {
		if r.Deleted {
			delete(wanted, id)
		} else if r.Config != "" {
			node, err := tree.Parse(r.Config)
			if err != nil {
				return fmt.Errorf("the saved %s %q: %w", s.Sort, id, err)
			}
			wanted[id] = node
		}
	}
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		m := s.newMember(id, wanted[id], records[id])
		m.isRestored = true
		if !m.record.Finished {
			m.broken = m.build(nil)
		}
		if m.broken != nil && m.record.Config == "" {
			return m.broken
		} else if m.broken != nil {
			// The worker must come up all the same, or nobody could replace it.
			s.env.Log.Error().Str(string(s.Sort), id).Str(hint.Field, "post it again, or delete it").Msgf("what was posted cannot be started: %v", m.broken)
		}
		m.launch()
	}
	return nil
}

// hold tells the worker and the supervisor of a member's batch policies.
func (d *Sets) hold(member *analyse.Plan) {
	if !member.Holds {
		return
	}
	d.env.Hold()
	go func() {
		<-d.env.Ready
		d.env.Session.Post(&proto.Hold{HoldMS: (d.env.Config.Hold + member.Hold + 999_999).Milliseconds(), Flushes: d.env.Config.Holds})
	}()
}

// everyMember yields those of all sets.
func (d *Sets) everyMember(yield func(*member) bool) {
	for _, s := range d.sets {
		for _, m := range s.all() {
			if !yield(m) {
				return
			}
		}
	}
}

// Responds reports whether the gear or a member has a sync_response.
func (d *Sets) Responds() bool { return d.responds.Load() }

// NeedHTTP reports whether a drain could not end without requests: to post an output, or to read one.
func (d *Sets) NeedHTTP() bool {
	for m := range d.everyMember {
		if m.output != nil && (len(m.servers.shared) > 0 || m.output.refusing.Load()) {
			return true
		}
	}
	return d.WaitingOn() != ""
}

// Down returns the paths of the members that are not connected, other than inputs that are trying to.
func (d *Sets) Down() (paths []string) {
	for m := range d.everyMember {
		if m.broken != nil || (m.output != nil && !m.output.connected()) {
			paths = append(paths, m.path)
		}
	}
	slices.Sort(paths)
	return paths
}

// WaitingOn says what a dynamic output waits for, if it has no member or one that is not connected.
func (d *Sets) WaitingOn() string {
	for _, s := range d.sets {
		if s.fanOut.Starved() {
			return "an output to be posted to " + s.Base
		}
	}
	for m := range d.everyMember {
		if m.outlet != nil && m.outlet.Owes() && (m.output == nil || !m.output.connected()) {
			return fmt.Sprintf("its output %q", m.id)
		}
	}
	return ""
}

// Close comes when all that the worker was given is answered.
func (d *Sets) Close() {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.closed = true
	for _, s := range d.sets {
		s.saveProgress()
	}
	var stopping sync.WaitGroup
	for m := range d.everyMember {
		if m.output != nil {
			stopping.Go(m.stop)
		}
	}
	stopping.Go(d.branches.closeAll)
	stopping.Wait()
}
