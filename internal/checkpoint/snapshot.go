package checkpoint

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/flow"
)

// A Snapshot is where a run stood at one moment. It shares nothing that the run goes on to change.
type Snapshot struct {
	layout layout
	gears  map[string]*gearState
	record *record
}

// Snapshot takes little time, however much there is to store.
func (r *Run) Snapshot(gears []*flow.Gear) Snapshot {
	s := Snapshot{layout: r.layout, gears: map[string]*gearState{}, record: &record{Scenario: r.layout.fingerprint}}
	states := make(map[*flow.Gear]*gearState, len(gears))
	for _, g := range gears {
		state := r.gears[g]
		if state == nil || state.Version != g.CheckpointVersion() {
			state = newGearState(g.Checkpoint())
		}
		states[g], s.gears[g.Name()] = state, state
	}
	r.gears = states
	s.record.Inputs = stillNeeded(r.restorer.inputs)
	if r.layout.job {
		s.record.Failed = r.left.Failed + r.net.Failures().All
		s.record.Lettered = r.left.Lettered + r.net.Lettered()
	}
	return s
}

// Store puts a snapshot on disk, unless nothing has changed since the last.
func (r *Run) Store(s Snapshot) error {
	last, next := r.stored.record, s.record
	if r.store == nil || (len(s.layout.resuming) == 0 && !s.hasTails() && len(next.Inputs) == 0 && last.isEmpty()) {
		return nil
	}
	written := slices.Clone(s.layout.outputFiles)
	for _, state := range s.gears {
		written = append(written, state.outputs()...)
	}
	next.Outputs = last.Outputs.with(written)
	if s.layout.job {
		next.Outputs = next.Outputs.measure(r.stdout(&s.layout))
	}
	if maps.Equal(s.gears, r.stored.gears) && sameButForGears(*last, *next) {
		return nil
	}
	next.Gears = s.kept()
	if !next.isEmpty() || !last.isEmpty() {
		if err := r.store.put(next); err != nil {
			return err
		}
	}
	r.stored = s
	return nil
}

func (s *Snapshot) hasTails() bool {
	return slices.ContainsFunc(s.layout.mayTail, func(name string) bool { return s.gears[name] != nil && len(s.gears[name].tails()) > 0 })
}

func sameButForGears(a, b record) bool {
	a.Gears, b.Gears = nil, nil
	return reflect.DeepEqual(a, b)
}

func (s *Snapshot) kept() map[string]kept {
	gears := map[string]kept{}
	for name, state := range s.gears {
		gear := kept{Values: cursor.Kept{}}
		if slices.Contains(s.layout.resuming, name) {
			gear = kept{Values: cursor.Lasting(state.Kept), Refused: state.Refused}
			maps.Copy(gear.Values, cursor.LeftLists(state.Kept, s.record.Drained))
		} else if slices.Contains(s.layout.mayTail, name) {
			maps.Copy(gear.Values, state.tails())
		}
		if !s.record.Drained {
			maps.Copy(gear.Values, cursor.Starts(state.Kept))
		}
		if len(gear.Values) > 0 {
			gears[name] = gear
		}
	}
	return gears
}

// gearState is one version of a gear's checkpoint.
type gearState struct {
	flow.Checkpoint
	// outputs returns the files that the gear has appended to.
	outputs func() []string
	// tails returns its places in the files that it follows.
	tails func() cursor.Kept
}

func newGearState(c flow.Checkpoint) *gearState {
	return &gearState{
		Checkpoint: c,
		outputs:    sync.OnceValue(func() []string { return cursor.Outputs(c.Kept) }),
		tails:      sync.OnceValue(func() cursor.Kept { return cursor.Tails(c.Kept) }),
	}
}
