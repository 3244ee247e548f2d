package dynamic

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/line"
	"github.com/gearbox-project/gearbox/worker/bento/internal/run"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A branch is the routes of one input member.
type branch struct {
	*line.Branch
	// revivedFor is set if it was built for the dead letters of a member that has finished.
	revivedFor *member
	// arrived counts the deliveries that have come through its first processors.
	arrived atomic.Int64
}

// Incr implements sink.Counter.
func (b *branch) Incr(count int64) { b.arrived.Add(count) }

// routeSuffix ends the names of its routes, so that no message meets the processors of another config than it was read under.
func (m *member) routeSuffix() string { return " (config " + m.digest[:12] + ")" }

func (m *member) layout(at tree.Component) source.Layout {
	gear := m.env.Config
	plain, _ := m.line.RouteOf(m.Path)
	return source.SurveyMember(gear.Root, at, gear.InputPlugin(), gear.Stdin == engine.StdinLines, func(name string) string {
		if name == "" {
			return plain
		}
		return name + m.routeSuffix()
	})
}

func (m *member) buildBranch(plan *analyse.Plan, layout source.Layout) (*branch, error) {
	routes, err := m.line.Branch(m.Path, plan, layout)
	if err != nil {
		return nil, err
	}
	b := &branch{Branch: routes}
	for _, route := range b.Own {
		route.Received = b
	}
	return b, nil
}

// branches are those that are open. Two have the same routes if a config is posted again, and then the later is used.
type branches struct {
	mu     sync.RWMutex
	byName map[string][]*branch
	all    []*branch
	// reviving is held while one is revived, or a revived one is dropped.
	reviving sync.Mutex
}

func (bs *branches) add(b *branch) {
	b.Tree.Start(nil) // It has no outputs.
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if bs.byName == nil {
		bs.byName = map[string][]*branch{}
	}
	bs.all = append(bs.all, b)
	for name := range b.Own {
		bs.byName[name] = append(bs.byName[name], b)
	}
}

func (bs *branches) drop(b *branch) {
	isIt := func(other *branch) bool { return other == b }
	bs.mu.Lock()
	bs.all = slices.DeleteFunc(bs.all, isIt)
	for name := range b.Own {
		bs.byName[name] = slices.DeleteFunc(bs.byName[name], isIt)
		if len(bs.byName[name]) == 0 {
			delete(bs.byName, name)
		}
	}
	bs.mu.Unlock()
	closeTree(b.Tree)
}

func (bs *branches) list() []*branch {
	bs.mu.RLock()
	defer bs.mu.RUnlock()
	return slices.Clone(bs.all)
}

func (bs *branches) dropRevived(m *member) {
	bs.reviving.Lock()
	defer bs.reviving.Unlock()
	m.gone = true
	for _, b := range bs.list() {
		if b.revivedFor == m {
			bs.drop(b)
		}
	}
}

func (bs *branches) closeAll() {
	var closing sync.WaitGroup
	for _, b := range bs.list() {
		closing.Go(func() { closeTree(b.Tree) })
	}
	closing.Wait()
}

func (bs *branches) route(name string) *run.Route {
	bs.mu.RLock()
	defer bs.mu.RUnlock()
	if found := bs.byName[name]; len(found) > 0 {
		return found[len(found)-1].Own[name]
	}
	return nil
}

// Route returns a member's by its name in a note, or nil. It is not called in a turn of the loop.
func (d *Sets) Route(name string) *run.Route {
	if route := d.branches.route(name); route != nil {
		return route
	}
	d.branches.reviving.Lock()
	defer d.branches.reviving.Unlock()
	for m := range d.everyMember {
		isIts := strings.HasPrefix(name, m.path) && strings.HasSuffix(name, m.routeSuffix())
		if isIts && !m.gone && m.ended.Load() && m.broken == nil && d.branches.route(name) == nil {
			m.revive()
		}
	}
	return d.branches.route(name)
}

// revive builds the routes of a finished member again, for a dead letter that is replayed.
func (m *member) revive() {
	plan, at := m.rewritten(new(servers))
	b, err := m.buildBranch(plan, m.layout(at))
	if err != nil {
		m.env.Log.Error().Str("input", m.id).Msgf("its processors cannot be started again: %v", err)
		return
	}
	b.revivedFor = m
	m.hold(plan)
	m.branches.add(b)
}
