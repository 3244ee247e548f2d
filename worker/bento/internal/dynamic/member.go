package dynamic

import (
	"errors"
	"sync/atomic"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/api"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/fanout"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/posted"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/state"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A member is one input or output of a set.
type member struct {
	*set
	id, path string
	// config is as the user wrote it, and record as it was when the member began.
	config  *yaml.Node
	digest  string
	record  state.Record
	started time.Time
	// broken is why a member that was posted to an earlier worker cannot be built now.
	broken  error
	ended   atomic.Bool
	servers servers

	// input is nil once all that it has read is settled. output is nil for a broken one, which has an outlet all the same.
	input  atomic.Pointer[input]
	output *output
	outlet *fanout.Outlet
	// responds is set if it has a sync_response.
	responds bool
	// isRestored is set if an earlier worker may have run it.
	isRestored bool
	// gone is set once it has been stopped. branches.reviving guards it.
	gone bool
}

func (s *set) newMember(id string, config *yaml.Node, r state.Record) *member {
	return &member{set: s, id: id, path: s.MemberPath(id), config: config, digest: posted.Digest(config), record: r}
}

func (m *member) listing() api.Listing {
	entry := api.Listing{Uptime: "stopped", Config: posted.JSON(m.config)}
	if m.broken != nil {
		entry.Error = m.broken.Error()
	} else if !m.ended.Load() {
		entry.Uptime = time.Since(m.started).Round(time.Millisecond).String()
	}
	return entry
}

// rewritten returns the plan of a copy of its config, as the worker is to build it, and the member in that.
func (m *member) rewritten(into *servers) (*analyse.Plan, tree.Component) {
	node := tree.Clone(m.config)
	into.claimPaths(analyse.Survey(tree.Object(string(m.Sort), node)), m.nextServers)
	plan, options := m.env.Config.NewMember(m.Dynamic, node), m.env.Options
	options.FirstServer = m.nextServers(len(plan.Servers))
	into.claimAddresses(plan.Servers, options.FirstServer)
	rewrite.ForWorker(plan, options)
	return plan, tree.At(node, m.path)
}

// build makes a member that reads and writes nothing yet. It may take the addresses of the one that it is to replace.
func (m *member) build(old *member) error {
	plan, at := m.rewritten(&m.servers)
	m.responds = plan.Responds()
	err := m.checkPaths(old)
	switch {
	case err != nil:
	case m.Sort == analyse.Input:
		err = m.buildInput(plan, at)
	default:
		err = m.buildOutput(plan, at)
	}
	if err == nil && m.input.Load() != nil && !m.env.Session.Config.SourceEnded {
		err = m.listen(old)
	}
	if err == nil {
		return nil
	}
	m.discard(old)
	if path, text := rewrite.Explain(err); path != "" {
		return errors.New(text)
	}
	return err
}

// discard undoes build.
func (m *member) discard(old *member) {
	m.servers.closeListeners()
	if in := m.input.Swap(nil); in != nil {
		in.discard()
	}
	if m.output != nil {
		m.output.close()
		m.output = nil
	}
	m.forgetPaths()
	if old != nil {
		old.reopen()
	}
}

// launch lets it read or write, in the place of any that had its id.
func (m *member) launch() {
	m.started = time.Now()
	m.ended.Store(m.broken != nil || m.record.Finished)
	if m.responds {
		m.Sets.responds.Store(true)
	}
	if m.Sort == analyse.Output {
		var to sink.Sink
		if m.output != nil {
			m.hold(m.output.plan)
			m.output.tree.Start(func(string) { m.ended.Store(true) })
			to = m.output.entry
		}
		m.env.Loop.Do(func() { m.outlet = m.fanOut.Attach(m.id, to) })
	}
	m.put(m.id, m)
	if in := m.input.Load(); in != nil {
		in.start()
	}
}

// stop ends its reading or writing. What an output has not written stays in its outlet.
func (m *member) stop() {
	if in := m.input.Load(); in != nil {
		in.stop()
	} else if m.output != nil {
		m.output.stop(m.env.Loop, m.outlet)
		m.forgetPaths()
	}
	m.branches.dropRevived(m)
}
