package scenario

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	rackKeys = []string{"name", "group", "match", "labels"}
	wireKeys = []string{"from", "to", "lane"}
)

// topology reads the racks, gears and wires, and checks what they say of each other.
type topology struct {
	*loader
	s           *Scenario
	gears       map[string]*wiredGear
	listsRacks  bool
	suggestions int
}

// nearest returns the start of a hint that names the likely word, or "". Only
// the first misses get one, since each is compared with every name.
func (t *topology) nearest(word string, known func() []string) string {
	const most = 20
	if t.suggestions++; t.suggestions <= most {
		if near := nearest(word, known()); near != "" {
			return fmt.Sprintf("did you mean %q? if not, ", near)
		}
	}
	return ""
}

// item returns an item of a top-level list if it is a mapping.
func (t *topology) item(n *yaml.Node, what, example string) bool {
	s, hint := setting{n, what}, "write it as in "+example
	return t.require(n, s, hint) && t.is(s, yaml.MappingNode, hint)
}

func (t *topology) readRacks(racks setting) {
	t.s.rackLabels, t.s.groups = map[string]map[string]string{}, map[string]map[string]string{}
	for _, n := range t.list(racks) {
		if !t.item(n, "a rack", "{name: edge}") {
			continue
		}
		t.refuseTypos(n, rackKeys, nowhere)
		if name := t.name(setting{value(n, "name"), "a rack's name"}); name != "" {
			if t.s.rackLabels[name] != nil {
				t.fail(n, fmt.Sprintf("duplicate rack %q", name), "remove or rename one")
			}
			t.addRack(name, value(n, "labels"))
		}
		if group := t.name(setting{value(n, "group"), "a rack's group"}); group != "" {
			t.s.groups[group] = labels(value(value(n, "match"), "labels"))
		}
	}
	t.listsRacks = len(t.s.Racks) > 0
}

func (t *topology) addRack(name string, rackLabels *yaml.Node) {
	t.s.Racks = append(t.s.Racks, name)
	t.s.rackLabels[name] = labels(rackLabels)
}

func labels(n *yaml.Node) map[string]string {
	m := map[string]string{}
	for key, v := range pairs(n) {
		m[key.Value] = v.Value
	}
	return m
}

// RunsOn reports whether a gear is deployed to a rack: to every rack, to that
// name, or to a group whose labels the rack has in this scenario.
func (s *Scenario) RunsOn(g *Gear, rack string) bool {
	if g.Deploy == "" || g.Deploy == rack {
		return true
	}
	wanted, isGroup := s.groups[g.Deploy]
	for key, want := range wanted {
		if got, ok := s.rackLabels[rack][key]; !ok || got != want {
			return false
		}
	}
	return isGroup
}

func (t *topology) racks() []string { return t.s.Racks }

func (t *topology) addGear(n *yaml.Node) {
	if !t.item(n, "a gear", "{name: upper, type: exec, config: {name: cat}}") {
		return
	}
	g := t.gear(n)
	t.gearName = g.Name
	defer func() { t.gearName = "" }()
	if g.Deploy != "" && t.s.rackLabels[g.Deploy] == nil && t.s.groups[g.Deploy] == nil {
		if t.listsRacks {
			t.warn(value(n, "deploy"), fmt.Sprintf("the rack %q is not listed", g.Deploy), t.nearest(g.Deploy, t.racks)+"add it to racks")
		}
		t.addRack(g.Deploy, nil)
	}
	if first := t.gears[g.Name]; first != nil {
		t.fail(n, fmt.Sprintf("duplicate gear, first on line %d", first.Line), "rename one; supervise.replicas runs several workers for one gear")
	} else if g.Name != "" {
		t.gears[g.Name] = g
		t.s.Gears = append(t.s.Gears, g.Gear)
	}
}

func (t *topology) readWires(wires setting) {
	firstLine := map[[2]Endpoint]int{}
	for _, n := range t.list(wires) {
		if !t.item(n, "a wire", "{from: a.out, to: b.in}") {
			continue
		}
		t.refuseTypos(n, wireKeys, nowhere)
		from, fromOK := t.endpoint(n, "from", outputs)
		to, toOK := t.endpoint(n, "to", inputs)
		w := Wire{From: from, To: to, Lane: choice(t.loader, field(n, "", "lane"), "", Hot, Guaranteed), Line: n.Line}
		if !fromOK || !toOK {
			continue
		}
		ends := [2]Endpoint{t.shortest(from), t.shortest(to)}
		if line, seen := firstLine[ends]; seen {
			t.fail(n, fmt.Sprintf("duplicate wire %s, first on line %d", w, line), "remove one")
			continue
		}
		firstLine[ends] = w.Line
		t.s.Wires = append(t.s.Wires, w)
	}
}

// shortest leaves out a rack that the gear's deploy implies.
func (t *topology) shortest(e Endpoint) Endpoint {
	if e.Rack == t.gears[e.Gear].Deploy {
		e.Rack = ""
	}
	return e
}

func (t *topology) endpoint(wire *yaml.Node, key string, d direction) (Endpoint, bool) {
	const form = "write gear.port or rack.gear.port, as in {from: a.out, to: b.in}"
	s := setting{value(wire, key), fmt.Sprintf("a wire's %q", key)}
	if !t.require(wire, s, form) || !t.is(s, yaml.ScalarNode, "give each wire one source and one target; several wires may share a port") {
		return Endpoint{}, false
	}
	var e Endpoint
	switch parts := strings.SplitN(s.Value, ".", 4); {
	case len(parts) < 2 || len(parts) > 3:
		t.invalid(s, form)
		return e, false
	case len(parts) == 3:
		e = Endpoint{Rack: parts[0], Gear: parts[1], Port: parts[2]}
		if !namePattern.MatchString(e.Rack) {
			t.invalid(s, nameRule)
			return e, false
		}
	default:
		e = Endpoint{Gear: parts[0], Port: parts[1]}
	}

	g := t.gears[e.Gear]
	switch {
	case g == nil:
		near := t.nearest(e.Gear, func() []string { return slices.Sorted(maps.Keys(t.gears)) })
		t.fail(s.Node, fmt.Sprintf("%s names an unknown gear %q", s.path, shorten(e.Gear)), near+"add it to gears")
	case !namePattern.MatchString(e.Port):
		t.invalid(s, nameRule)
	case !g.use(port{d, e.Port}):
		t.refusePort(s.Node, g, port{d, e.Port})
	default:
		return e, t.checkRack(s, g, e.Rack)
	}
	return e, false
}

func (t *topology) checkRack(s setting, g *wiredGear, rack string) bool {
	// A group's members may be known to the Mixer alone.
	anyRack := t.s.groups[g.Deploy] != nil || g.Deploy == "" && len(t.s.groups) > 0
	switch {
	case rack == "" || rack == g.Deploy || anyRack:
		return true
	case t.s.rackLabels[rack] == nil:
		t.fail(s.Node, fmt.Sprintf("%s names an unknown rack %q", s.path, rack), t.nearest(rack, t.racks)+"add it to racks")
	case g.Deploy != "":
		t.fail(s.Node, fmt.Sprintf("%s names the rack %q, but %q is deployed to %q", s.path, rack, g.Name, g.Deploy),
			"leave the rack out, or change the gear's deploy")
	default:
		return true
	}
	return false
}
