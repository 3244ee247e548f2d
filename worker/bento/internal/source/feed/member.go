package feed

import (
	"context"
	"maps"
	"strconv"
	"strings"
	"sync"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// skipKey is for the count of batches that a member has yet to leave out.
const skipKey = "skip"

// A Member is an input that comes and goes while the worker runs, so it stops by itself and has kept values of its own.
// The methods that take a session may be called on nil, which stands for the gear's own input.
type Member struct {
	reading, settling context.Context
	// prefix stands before its keys among the gear's, and inherited holds its values as it began.
	prefix       string
	inherited    map[string][]byte
	hasInherited bool

	mu sync.Mutex
	// values are those of now. With unsent, the supervisor has none of them yet.
	values map[string][]byte
	unsent bool
	skip   int64
	// returning counts its messages that are to come back as deliveries.
	returning int64
}

// NewMember returns one that reads until reading ends. settling is as WhileSettling returns it.
func NewMember(reading, settling context.Context, s *session.Session, prefix string) *Member {
	m := &Member{reading: reading, settling: settling, prefix: prefix, inherited: map[string][]byte{}}
	for key, value := range s.Config.Kept {
		if own, isOwn := strings.CutPrefix(key, prefix); isOwn && len(value) > 0 {
			m.inherited[own] = value
		}
	}
	m.values, m.hasInherited = maps.Clone(m.inherited), len(m.inherited) > 0
	m.skip, _ = strconv.ParseInt(string(m.inherited[skipKey]), 10, 64) // There may be none.
	return m
}

// GoOnFrom takes the values of an earlier run, and a count of batches to leave out, unless an earlier worker has left values.
func (m *Member) GoOnFrom(values map[string][]byte, skip int64) {
	if m.hasInherited {
		return
	}
	maps.Copy(m.inherited, values)
	if skip > 0 {
		m.inherited[skipKey] = strconv.AppendInt(nil, skip, 10)
	}
	m.values, m.unsent, m.skip = maps.Clone(m.inherited), true, skip
}

// HasInherited reports whether an earlier worker of this run has left it values.
func (m *Member) HasInherited() bool { return m.hasInherited }

// Progress returns what GoOnFrom needs to go on after all that has been emitted.
func (m *Member) Progress() (values map[string][]byte, skip int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.values), m.skip
}

// Returning counts the messages that it has emitted to proto.PortSelf.
func (m *Member) Returning() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.returning
}

// Forget drops its values, once no worker will read it again.
func (m *Member) Forget(s *session.Session) {
	values, _ := m.Progress()
	for key := range values {
		values[key] = []byte{}
	}
	if len(values) > 0 {
		m.Keep(s, values)
	}
}

// Reading returns the context that ends when its leaves are to stop.
func (m *Member) Reading(s *session.Session) context.Context {
	if m == nil {
		return s.Reading
	}
	return m.reading
}

// Settling is WhileSettling.
func (m *Member) Settling(s *session.Session) context.Context {
	if m == nil {
		return WhileSettling(s)
	}
	return m.settling
}

// Kept returns its values as it began.
func (m *Member) Kept(s *session.Session) map[string][]byte {
	if m == nil {
		return s.Config.Kept
	}
	return m.inherited
}

// Keep is the function Keep, for a change to its values.
func (m *Member) Keep(s *session.Session, change map[string][]byte) { Keep(s, m.change(change)) }

// change notes a change to its values, and returns it as one to the gear's.
func (m *Member) change(own map[string][]byte) map[string][]byte {
	if m == nil || len(own) == 0 {
		return own
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	change := make(map[string][]byte, len(own))
	if m.unsent {
		for key, value := range m.values {
			change[m.prefix+key] = value
		}
		m.unsent = false
	}
	for key, value := range own {
		change[m.prefix+key], m.values[key] = value, value
		if len(value) == 0 {
			delete(m.values, key)
		}
	}
	return change
}

// take returns the items that are not to be left out, and the change to the gear's values that goes with them.
func (m *Member) take(items []proto.Item, keep map[string][]byte) ([]proto.Item, map[string][]byte) {
	if m == nil {
		return items, keep
	}
	m.mu.Lock()
	if m.skip > 0 && keep != nil {
		for ; len(items) > 0 && (m.skip > 0 || items[0].Joins); items = items[1:] {
			if !items[0].Joins {
				m.skip--
			}
		}
		keep[skipKey] = strconv.AppendInt(nil, m.skip, 10)
	}
	for i := range items {
		if items[i].Failure == nil {
			m.returning++
		}
	}
	m.mu.Unlock()
	return items, m.change(keep)
}
