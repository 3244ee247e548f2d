package flow

import (
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// A route is one way out of a port: a hot wire, or the way to an outlet.
type route struct {
	queue *Queue
	port  string
	// salt tells this route from all others in a parcel's trail.
	salt uint64
}

type outputPort struct {
	name   string
	routes []route
}

// Queue returns where wires to the gear lead.
func (g *Gear) Queue() *Queue { return &g.queue }

// Connect adds a route from one of the gear's ports to a port at a queue.
func (g *Gear) Connect(port string, to *Queue, toPort string) {
	salt := fnv.New64a()
	salt.Write([]byte(g.name + "." + port + " " + to.name + "." + toPort))
	to.addFeeder(&g.feeder)
	if to.gear != nil {
		to.gear.queue.addFeeder(&g.feeder) // The route may end in a siding.
	}
	i := slices.IndexFunc(g.ports, func(p outputPort) bool { return p.name == port })
	if i < 0 {
		i = len(g.ports)
		g.ports = append(g.ports, outputPort{name: port})
	}
	g.ports[i].routes = append(g.ports[i].routes, route{queue: to, port: toPort, salt: salt.Sum64()})
}

// Disconnect removes all of the gear's routes. What is in their queues stays there.
// Call Net.Rewired after a run of these and of Connect.
func (g *Gear) Disconnect() {
	for to := range g.routes {
		to.queue.removeFeeder(&g.feeder)
		if to.queue.gear != nil {
			to.queue.gear.queue.removeFeeder(&g.feeder)
		}
	}
	g.ports = nil
}

// Rewired acts on a change of routes.
func (n *Net) Rewired() {
	for _, g := range n.gears {
		g.review()
	}
}

// IsWired reports whether any route leaves an output port.
func (g *Gear) IsWired(port string) bool { return g.routesOf(port) != nil }

func (g *Gear) routesOf(port string) []route {
	for i := range g.ports {
		if g.ports[i].name == port {
			return g.ports[i].routes
		}
	}
	return nil
}

func (g *Gear) routes(yield func(*route) bool) {
	for i := range g.ports {
		for j := range g.ports[i].routes {
			if !yield(&g.ports[i].routes[j]) {
				return
			}
		}
	}
}

// route puts a copy of p on each route of an output port. It changes p.
func (g *Gear) route(port string, p *Parcel) {
	if g.watcher != nil {
		g.watcher.Routed(port, p.Message)
	}
	routes := g.routesOf(port)
	if routes == nil {
		unwired := hint.New(fmt.Sprintf("output port %q has no wire", port), fmt.Sprintf("add a wire from %s.%s", g.name, port))
		g.Undeliverable(port, *p, KindUnwired, unwired)
		return
	}
	g.counts.Out++
	trail := p.trail
	for i := range routes {
		p.Port, p.trail = routes[i].port, extend(trail, routes[i].salt)
		routes[i].queue.put(p)
	}
}

// extend adds a step to a trail. Two different ways through a Net all but never give the same one.
func extend(trail, by uint64) uint64 {
	trail = (trail ^ by) * 0x9e3779b97f4a7c15
	return trail ^ trail>>29
}

// NewSiding returns a second queue for the gear, which is not delivered from until Merge.
// It keeps a wire's messages behind older ones that are still to come by an inlet.
func (g *Gear) NewSiding() *Queue {
	siding := &Queue{name: g.queue.name, gear: g, wake: func() {}, capacity: leastCapacity}
	g.sidings = append(g.sidings, siding)
	return siding
}

// Merge moves a siding's parcels, and the routes that lead to it, to the gear's queue.
func (g *Gear) Merge(siding *Queue) {
	for siding.Len() > 0 {
		p := siding.take()
		g.queue.put(&p)
		g.net.release(p.Receipt)
	}
	for _, from := range g.net.gears {
		for to := range from.routes {
			if to.queue == siding {
				to.queue = &g.queue
			}
		}
	}
	g.sidings = slices.DeleteFunc(g.sidings, func(other *Queue) bool { return other == siding })
	siding.wakeFeeders()
	g.review()
}

// downstreamRoom is how many more outputs the gear may make, and what it waits on if that is none.
func (g *Gear) downstreamRoom() (room int, waitingOn string) {
	if reason := g.net.Letters.holdsBack(g); reason != "" {
		return 0, reason
	}
	room = mostCapacity
	for to := range g.routes {
		room = min(room, to.queue.room())
		if room == 0 {
			return 0, to.queue.name
		}
	}
	if g.heldBack != "" {
		return 0, g.heldBack
	}
	return room, ""
}

// BlockedOn names what keeps the gear from taking on more work, if anything does.
func (g *Gear) BlockedOn() string {
	_, waitingOn := g.downstreamRoom()
	return waitingOn
}

// HoldBack keeps the gear from taking on more work, for the given reason, until it is called with none.
func (g *Gear) HoldBack(reason string) {
	if g.heldBack != reason {
		g.heldBack = reason
		g.wake()
	}
}

// Overflows reports whether the gear's workers must not even be read for now.
func (g *Gear) Overflows() bool {
	for to := range g.routes {
		if to.queue.overflows() {
			return true
		}
	}
	return g.letters.bytes > overflowBytes || g.letters.count > overflowCount
}
