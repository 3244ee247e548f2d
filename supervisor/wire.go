package supervisor

import (
	"hash/fnv"
	"slices"

	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/proto"
)

// A route is one way out of a port: a hot wire, or the way to the bus or stdout.
type route struct {
	inbox *inbox
	port  string
	// salt tells this route from all others in a parcel's trail.
	salt uint64
	// gear is at its end, if it is a hot wire.
	gear *gear
}

type outputPort struct {
	name   string
	routes []route
}

func (g *gear) routesOf(port string) []route {
	for i := range g.ports {
		if g.ports[i].name == port {
			return g.ports[i].routes
		}
	}
	return nil
}

// portNames returns the ports that the gear has declared or wired.
func (g *gear) portNames() []string {
	names := slices.Concat(g.plan.Inputs, g.plan.Outputs)
	if g.routesOf(proto.PortError) != nil && !slices.Contains(names, proto.PortError) {
		names = append(names, proto.PortError)
	}
	return names
}

// connect adds a route from one of the gear's ports.
func (g *gear) connect(port string, to route) {
	salt := fnv.New64a()
	salt.Write([]byte(g.name + "." + port + " " + to.inbox.name + "." + to.port))
	to.salt = salt.Sum64()
	to.inbox.addFeeder(&g.feeder)
	for i := range g.ports {
		if g.ports[i].name == port {
			g.ports[i].routes = append(g.ports[i].routes, to)
			return
		}
	}
	g.ports = append(g.ports, outputPort{name: port, routes: []route{to}})
}

// disconnect removes all of the gear's routes. What is already in their inboxes stays there.
func (g *gear) disconnect() {
	for to := range g.routes {
		if to.inbox.removeFeeder(&g.feeder); to.gear != nil {
			to.gear.inbox.removeFeeder(&g.feeder) // The route may end behind a guaranteed wire.
		}
	}
	g.ports = nil
}

func (g *gear) routes(yield func(*route) bool) {
	for i := range g.ports {
		for j := range g.ports[i].routes {
			if !yield(&g.ports[i].routes[j]) {
				return
			}
		}
	}
}

func (in *inbox) addFeeder(f *feeder) {
	if !slices.Contains(in.feeders, f) {
		in.feeders = append(in.feeders, f)
	}
}

func (in *inbox) removeFeeder(f *feeder) {
	in.feeders = slices.DeleteFunc(in.feeders, func(other *feeder) bool { return other == f })
}

// rewire makes the routes those of w. A gear that is leaving keeps its own, to empty itself by.
func (s *Supervisor) rewire(w plan.Wiring) {
	byName := make(map[string]*gear, len(s.gears))
	for _, g := range s.gears {
		if byName[g.name] = g; !g.leaving {
			g.disconnect()
			s.connectStdout(g)
		}
	}
	if s.lane != nil {
		s.lane.rewire(w, byName)
	}
	for _, wire := range w.Hot {
		from, to := byName[wire.From.Gear], byName[wire.To.Gear]
		inbox := &to.inbox
		if s.lane != nil {
			inbox = s.lane.inboxFor(wire, to)
		}
		from.connect(wire.From.Port, route{inbox: inbox, port: wire.To.Port, gear: to})
		to.inbox.addFeeder(&from.feeder)
	}
	for _, g := range s.gears {
		g.review()
	}
}

func (s *Supervisor) connectStdout(g *gear) {
	if g.plan.Traits.Stdout {
		g.connect(proto.PortStdout, route{inbox: &s.stdout.inbox, port: proto.PortStdout})
		g.connect(proto.PortStdoutRaw, route{inbox: &s.stdout.inbox, port: proto.PortStdoutRaw})
	}
}

// route puts a copy of p on each wire of an output port.
func (g *gear) route(port string, p parcel) {
	for _, tap := range g.taps {
		tap.offer(port, &p)
	}
	routes := g.routesOf(port)
	if routes == nil {
		g.undeliverable(port, p, KindUnwired, unwiredReason(g.name, port))
		return
	}
	g.counts.Out++
	trail := p.trail
	for i := range routes {
		p.port, p.trail = routes[i].port, step(trail, routes[i].salt)
		routes[i].inbox.put(p)
	}
}

// step extends a trail. Two different ways through a scenario all but never give the same one.
func step(trail, by uint64) uint64 {
	trail = (trail ^ by) * 0x9e3779b97f4a7c15
	return trail ^ trail>>29
}
