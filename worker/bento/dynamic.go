package bento

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// stopGrace is how long a member that is being stopped gets to finish with what it holds.
const stopGrace = 3 * time.Second

// dynamics runs the members of a gear's dynamic inputs and outputs. The engine's
// own forget what was posted, and cannot remove an output that is down.
type dynamics struct {
	gear *gear
	sets []*memberSet
	// host is the host input's config, by which members are built with the stream's resources.
	host *service.ParsedConfig
	env  *service.Environment
	// lengthened is closed once a member has held messages on purpose, and holding is set with it.
	lengthened chan struct{}
	holding    atomic.Bool
	// responds is set once the gear has a sync_response.
	responds atomic.Bool

	// changing is held through each change, from the build to the disk.
	changing   sync.Mutex
	saved      savedState
	lastServer int
	closed     bool
}

// memberSet is one dynamic input or output.
type memberSet struct {
	*config.Dynamic
	// members is replaced whole, so that a reader never waits for a change.
	members atomic.Pointer[map[string]*member]
	// An input's members send to batches, and an output's are fed by fanOut.
	batches chan write
	fanOut  *fanOut
}

// member is one input or output of a memberSet.
type member struct {
	id      string
	config  *yaml.Node
	started time.Time
	plan    *config.Member
	servers memberServers
	// broken is why a member that was posted to an earlier worker cannot be built now.
	broken error
	ended  atomic.Bool
	input  *memberInput
	output *memberOutput
}

func newDynamics(g *gear) *dynamics {
	return &dynamics{gear: g, lengthened: make(chan struct{})}
}

func (s *memberSet) all() map[string]*member { return *s.members.Load() }

func (s *memberSet) put(id string, m *member) {
	members := maps.Clone(s.all())
	if members[id] = m; m == nil {
		delete(members, id)
	}
	s.members.Store(&members)
}

// register puts ours in the place of the engine's dynamic input. A dry run keeps the engine's, which checks the members.
func (d *dynamics) register(env *service.Environment) error {
	if d.env = env; d.gear.session == nil {
		return nil
	}
	for _, dynamic := range d.gear.plan.Dynamics {
		set := &memberSet{Dynamic: dynamic, batches: make(chan write), fanOut: newFanOut()}
		set.members.Store(&map[string]*member{})
		d.sets = append(d.sets, set)
	}
	spec := service.NewConfigSpec().Fields(service.NewAnyField("inputs").Optional(), service.NewStringField("prefix").Default(""))
	return env.RegisterBatchInput("dynamic", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchInput, error) {
		prefix, err := conf.FieldString("prefix")
		i := slices.IndexFunc(d.sets, func(s *memberSet) bool { return s.Base == config.DynamicBase(prefix, config.Input) })
		if i < 0 {
			return nil, hint.New("a dynamic input cannot stand here", "make it the gear's input, or put it in a broker")
		}
		return inputFunc(d.sets[i].read), err
	})
}

// start builds the members that the scenario and the saved state call for.
func (d *dynamics) start() (err error) {
	g := d.gear
	if len(d.sets) == 0 {
		return nil
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	d.lastServer = len(g.plan.Servers)
	d.responds.Store(g.plan.Responds())
	if d.saved, err = loadState(g.session.Config.Saved, g.plan.Dynamics); err != nil {
		return err
	}
	for _, set := range d.sets {
		if set.Sort == config.Output {
			if err := d.openPipe(set); err != nil {
				return err
			}
		}
		if err := d.restore(set); err != nil {
			return err
		}
		set.fanOut.open()
	}
	if d.saved.outdated {
		go d.dropOutdated()
	}
	return nil
}

func (d *dynamics) restore(set *memberSet) error {
	records := d.saved.Sets[set.Base]
	wanted := maps.Clone(set.Configured)
	for id, r := range records {
		if r.Deleted {
			delete(wanted, id)
		} else if r.Config != "" {
			node, err := tree.Parse(r.Config)
			if err != nil {
				return fmt.Errorf("the saved %s %q: %w", set.Sort, id, err)
			}
			wanted[id] = node
		}
	}
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		r, m := records[id], &member{id: id, config: wanted[id], started: time.Now()}
		if r.Finished || (set.Sort == config.Input && d.gear.sourceEnded() && !slices.Contains(set.Fixed, id)) {
			m.ended.Store(true)
		} else if err := d.build(set, m, nil); err != nil && r.Config == "" {
			return fmt.Errorf("%s: %w", strings.Join(set.MemberPath(id), "."), err)
		} else if m.broken = err; err != nil {
			// The worker must come up all the same, or nobody could replace it.
			m.ended.Store(true)
			d.gear.log.out.Error().Str(string(set.Sort), id).Str(hint.Field, "post it again, or delete it").Msgf("what was posted cannot be started: %v", err)
		}
		d.launch(set, m, r)
	}
	return nil
}

// build makes a member that reads and writes nothing yet. It may take the addresses of the one that it is to replace.
func (d *dynamics) build(set *memberSet, m, old *member) (err error) {
	m.plan = d.gear.plan.NewMember(set.Dynamic, m.config, func(count int) int {
		d.lastServer += count
		return d.lastServer - count
	})
	if err := d.checkPaths(m, old); err != nil {
		return err
	}
	path := set.MemberPath(m.id)
	if err := d.place(path, set.Sort == config.Input, m.plan.Node); err != nil {
		return err
	}
	if set.Sort == config.Input {
		m.input, err = d.newInput(m, path)
	} else {
		m.output, err = d.newOutput(m, path)
	}
	if err != nil {
		return errors.New(preamble.ReplaceAllString(err.Error(), ""))
	}
	if err = d.listen(m, old); err != nil {
		d.discard(m, old)
	}
	return err
}

// place puts a component into the host's config, from where the engine can be asked to build it.
func (d *dynamics) place(path []string, isInput bool, node *yaml.Node) error {
	field := service.NewOutputField("")
	if isInput {
		field = service.NewInputField("")
	}
	text, err := tree.Render(node)
	if err != nil {
		return err
	}
	parsed, err := service.NewConfigSpec().Field(field).ParseYAML(text, d.env)
	if err != nil {
		return err
	}
	value, valueErr := parsed.FieldAny()
	for _, step := range slices.Backward(path[1:]) {
		value = map[string]any{step: value}
	}
	fields, err := d.host.FieldAny()
	if byName, ok := fields.(map[string]any); ok {
		byName[path[0]] = value
	}
	return errors.Join(valueErr, err)
}

// discard undoes build.
func (d *dynamics) discard(m, old *member) {
	m.servers.closeListeners()
	if m.input != nil {
		m.input.discard()
	} else if m.output != nil {
		m.output.discard()
	}
	m.input, m.output = nil, nil
	d.forgetPaths(m)
	d.reopen(old)
}

// launch lets a member read or write, in the place of any that had its id.
func (d *dynamics) launch(set *memberSet, m *member, r record) {
	if m.plan != nil && m.plan.Responds() {
		d.responds.Store(true)
	}
	if m.output != nil && m.plan.Hold > 0 {
		d.hold(m.plan.Hold)
	}
	set.put(m.id, m)
	if set.Sort == config.Output {
		set.fanOut.attach(m)
	} else if m.input != nil {
		go d.read(set, m, r)
	}
	d.gear.connections.wake()
}

// hold makes the worker one that batches, for the rest of its life.
func (d *dynamics) hold(period time.Duration) {
	if !d.holding.Swap(true) {
		close(d.lengthened)
	}
	go func() {
		<-d.gear.ready
		d.gear.session.Post(&proto.Hold{HoldMS: (d.gear.plan.Hold + period + 999_999).Milliseconds()})
	}()
}

// stop ends a member's reading or writing. What an output has not written stays for launch or detach to pass on.
func (d *dynamics) stop(m *member) {
	m.servers.door.close()
	if m.input != nil {
		m.input.stop()
	} else if m.output != nil {
		m.output.stop()
	}
	d.forgetPaths(m)
}

// stopInputs comes before the engine stops reading, which would drop a batch that was on its way.
func (d *dynamics) stopInputs() {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.stopAll(config.Input)
}

func (d *dynamics) stopAll(sort config.Sort) {
	var stopping sync.WaitGroup
	for _, set := range d.sets {
		for id, m := range set.all() {
			if set.Sort == sort && !slices.Contains(set.Fixed, id) {
				stopping.Go(func() { d.stop(m) })
			}
		}
	}
	stopping.Wait()
}

// close comes when the stream has ended, and all that the inputs read is settled.
func (d *dynamics) close() {
	if len(d.sets) == 0 {
		return
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	d.closed = true
	d.saveProgress()
	d.stopAll(config.Output)
}

// down returns the paths of the members that are not connected, other than inputs that are trying to.
func (d *dynamics) down() (paths []string) {
	for _, set := range d.sets {
		for id, m := range set.all() {
			if m.broken != nil || (m.output != nil && !m.output.connected()) {
				paths = append(paths, strings.Join(set.MemberPath(id), "."))
			}
		}
	}
	slices.Sort(paths)
	return paths
}

// waitingOn says what a dynamic output waits for, if it has no member or one that cannot write.
func (d *dynamics) waitingOn() string {
	for _, set := range d.sets {
		if what := set.fanOut.waitingOn(set.Base); what != "" {
			return what
		}
	}
	return ""
}
