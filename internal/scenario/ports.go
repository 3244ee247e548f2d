package scenario

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/google/uuid"
	"go.yaml.in/yaml/v3"
)

// direction is the side of a gear that a port is on, spelled as its YAML key.
type direction string

const (
	inputs  direction = "inputs"
	outputs direction = "outputs"
)

var portKeys = []string{"inputs", "outputs", "events"}

type port struct {
	direction direction
	name      string
}

// wiredGear is a gear while its ports are being settled.
type wiredGear struct {
	*Gear
	has map[port]bool
	// exported holds the names in a Mixer's map of ports. The map has no
	// directions, so the wires give them.
	exported map[string]bool
}

func (g *wiredGear) names(d direction) *[]string {
	if d == inputs {
		return &g.Inputs
	}
	return &g.Outputs
}

func (g *wiredGear) add(p port) {
	if g.has == nil {
		g.has = map[port]bool{}
	}
	g.has[p] = true
	*g.names(p.direction) = append(*g.names(p.direction), p.name)
}

// ports reads a gear's declaration, which may stand in config or on the gear.
func (l *loader) ports(g *wiredGear, places ...setting) {
	var declared setting
	for _, s := range places {
		switch {
		case !l.is(s, yaml.MappingNode, "write it as in ports: {inputs: [in], outputs: [out]}") || len(s.Content) == 0:
		case isExported(s.Node):
			g.exported = map[string]bool{}
			for key := range pairs(s.Node) {
				g.exported[key.Value] = true
			}
		case declared.Node == nil:
			declared = s
		case !reflect.DeepEqual(canonical(declared.Node), canonical(s.Node)):
			l.fail(s.Node, "ports and config.ports differ", "keep one of them")
		}
	}
	if declared.Node == nil {
		g.PortsDeclared = g.exported != nil
		return
	}
	g.exported = nil
	l.refuseUnknown(declared.Node, declared.path, portKeys, nowhere)
	for _, d := range []direction{inputs, outputs} {
		s := field(declared.Node, declared.path, string(d))
		g.PortsDeclared = g.PortsDeclared || !absent(s.Node)
		for _, item := range l.portNames(s) {
			at := setting{item, "a name in " + s.path}
			if !l.require(item, at, "remove the empty item") {
				continue
			}
			p := port{d, l.name(at)}
			if g.has[p] {
				l.fail(item, fmt.Sprintf("%s names %q twice", s.path, p.name), "remove one")
			}
			g.add(p)
		}
	}
	for _, item := range l.portNames(field(declared.Node, declared.path, "events")) {
		g.events = append(g.events, item.Value)
	}
}

func (l *loader) portNames(s setting) []*yaml.Node {
	if !isExported(s.Node) {
		return l.list(s)
	}
	var names []*yaml.Node
	for key := range pairs(s.Node) {
		names = append(names, key)
	}
	return names
}

// isExported reports whether n maps port names to UUIDs, as a Mixer writes them.
func isExported(n *yaml.Node) bool {
	for _, id := range pairs(n) {
		if uuid.Validate(id.Value) != nil {
			return false
		}
	}
	return n != nil && n.Kind == yaml.MappingNode
}

// use notes that a wire ends on a port, and reports whether it can.
func (g *wiredGear) use(p port) bool {
	switch {
	case g.has[p]:
	case !g.Type.Supported(), g.exported[p.name] && !g.has[p.opposite()] && !p.opposite().isStandard():
		g.add(p)
	case p == port{outputs, PortError}:
	case !g.PortsDeclared && p.isStandard():
		g.add(p)
	default:
		return false
	}
	return true
}

func (p port) isStandard() bool {
	return p == port{inputs, PortIn} || p == port{outputs, PortOut} || p == port{outputs, PortError}
}

func (p port) opposite() port {
	if p.direction == inputs {
		return port{outputs, p.name}
	}
	return port{inputs, p.name}
}

// refusePort explains why a wire cannot end on a port.
func (t *topology) refusePort(n *yaml.Node, g *wiredGear, p port) {
	t.gearName = g.Name
	defer func() { t.gearName = "" }()
	if other := p.opposite(); g.has[other] || other.isStandard() {
		t.fail(n, fmt.Sprintf("the wire runs the wrong way: %q is one of the gear's %s", p.name, other.direction),
			`"from" names an output and "to" an input, as in {from: a.out, to: b.in}`)
		return
	}
	hint := fmt.Sprintf("declare it, as in config: {ports: {%s: [%s]}}", p.direction, p.name)
	near := t.nearest(p.name, func() []string {
		switch known := *g.names(p.direction); {
		case p.direction == outputs && g.PortsDeclared:
			return append(slices.Clone(known), PortError)
		case p.direction == outputs:
			return []string{PortOut, PortError}
		case g.PortsDeclared:
			return known
		}
		return []string{PortIn}
	})
	t.fail(n, fmt.Sprintf("no port %q among the gear's %s", p.name, p.direction), near+hint)
}
