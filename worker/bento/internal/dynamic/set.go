package dynamic

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/api"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/fanout"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/posted"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/state"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A set is one dynamic input or output. It implements api.Set.
type set struct {
	*Sets
	*analyse.Dynamic
	// members is replaced whole, so that a reader never waits for a change.
	members atomic.Pointer[map[string]*member]
	// turn is an input's. fanOut is an output's, and place is nil if nothing leads to it.
	turn   *turn
	fanOut *fanout.Sink
	place  *sink.Place
}

func (s *set) all() map[string]*member { return *s.members.Load() }

func (s *set) put(id string, m *member) {
	members := maps.Clone(s.all())
	members[id] = m
	if m == nil {
		delete(members, id)
	}
	s.members.Store(&members)
	s.env.Changed()
}

func (s *set) isFixed(id string) bool { return slices.Contains(s.Fixed, id) }

func (s *set) List() map[string]api.Listing {
	list := map[string]api.Listing{}
	for id, m := range s.all() {
		list[id] = m.listing()
	}
	return list
}

func (s *set) Find(id string) (api.Listing, error) {
	if m := s.all()[id]; m != nil {
		return m.listing(), nil
	}
	return api.Listing{}, s.notFound(id)
}

func (s *set) notFound(id string) error {
	return api.Refuse(http.StatusNotFound, fmt.Errorf("there is no %s %q", s.Sort, id))
}

// Post does all that can fail before it touches the member that has the id.
func (s *set) Post(id string, body []byte) (warnings string, err error) {
	checker := posted.Checker{Gear: s.env.Config.Gear, Text: s.env.Text, Check: s.env.Check}
	config, warnings, err := checker.Read(s.Sort, body)
	if err != nil {
		return "", err
	}
	text, err := tree.Render(config)
	if err != nil {
		return "", err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.mayChange(id); err != nil {
		return "", err
	}
	old, m := s.all()[id], s.newMember(id, config, state.Record{Config: text, Posted: time.Now().UnixNano()})
	if err := m.build(old); err != nil {
		return "", err
	}
	if err := s.save(id, m.record); err != nil {
		m.discard(old)
		return "", err
	}
	if old != nil {
		old.stop()
	}
	m.launch()
	s.env.Log.Info().Str(string(s.Sort), id).Msg("posted")
	return warnings, nil
}

func (s *set) Delete(id string) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.mayChange(id); err != nil {
		return err
	}
	m := s.all()[id]
	if m == nil {
		return s.notFound(id)
	}
	if err := s.save(id, state.Record{Deleted: s.Configured[id] != nil}); err != nil {
		return err
	}
	m.stop()
	s.env.Loop.Do(func() { s.fanOut.Detach(id) })
	s.put(id, nil)
	s.env.Log.Info().Str(string(s.Sort), id).Msg("deleted")
	return nil
}

// mayChange, save and note are called with changing held.
func (s *set) mayChange(id string) error {
	session := s.env.Session
	switch {
	case s.isFixed(id):
		return api.Refuse(http.StatusConflict, fmt.Errorf("input %q reads stdin or a port, so only the scenario can change it", id))
	// An output is still taken in a drain, which may be waiting for one.
	case s.closed, s.Sort == analyse.Input && (session.Reading.Err() != nil || session.Config.SourceEnded):
		return api.Refuse(http.StatusServiceUnavailable, hint.New("the gear's worker is stopping", "try again"))
	}
	return nil
}

func (s *set) save(id string, r state.Record) error {
	switch err := s.store.Save(s.Dynamic, map[string]state.Record{id: r}); {
	case errors.Is(err, state.ErrNotStored):
		return api.Refuse(http.StatusInternalServerError, err)
	case err != nil:
		return api.Refuse(http.StatusInsufficientStorage, err)
	}
	return nil
}

// note saves what no caller is waiting for.
func (s *set) note(changed map[string]state.Record) {
	if err := s.store.Save(s.Dynamic, changed); err != nil {
		s.env.Log.Error().Msgf("the next worker may read an input again: %v", err)
	}
}
