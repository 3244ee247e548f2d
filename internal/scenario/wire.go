package scenario

import "slices"

// Endpoint is one end of a wire. Rack is "" unless the wire names it.
type Endpoint struct{ Rack, Gear, Port string }

// String returns the endpoint as a scenario spells it.
func (e Endpoint) String() string {
	if e.Rack != "" {
		return e.Rack + "." + e.Gear + "." + e.Port
	}
	return e.Gear + "." + e.Port
}

// Lane is how a wire carries messages; "" leaves the choice to the rack.
type Lane string

// The values of a wire's lane.
const (
	Hot        Lane = "hot"
	Guaranteed Lane = "guaranteed"
)

// Wire joins an output port to an input port.
type Wire struct {
	From, To Endpoint
	Lane     Lane
	Line     int
}

// String returns the wire's two ends.
func (w Wire) String() string { return w.From.String() + " -> " + w.To.String() }

// HotCycle returns hot wires that lead from a gear back to itself, in order,
// or nil if there are none. It takes linear time.
func HotCycle(wires []Wire, isHot func(Wire) bool) []Wire {
	leaving := map[string][]Wire{}
	for _, w := range wires {
		if isHot(w) {
			leaving[w.From.Gear] = append(leaving[w.From.Gear], w)
		}
	}
	var path []Wire
	onPath := map[string]int{} // gear -> index in path of the wire that leaves it
	var visit func(gear string) []Wire
	visit = func(gear string) []Wire {
		if start, ok := onPath[gear]; ok {
			return slices.Clone(path[start:])
		}
		next := leaving[gear]
		delete(leaving, gear) // each wire is followed once
		onPath[gear] = len(path)
		for _, w := range next {
			path = append(path, w)
			if cycle := visit(w.To.Gear); cycle != nil {
				return cycle
			}
			path = path[:len(path)-1]
		}
		delete(onPath, gear)
		return nil
	}
	for _, w := range wires {
		if cycle := visit(w.From.Gear); cycle != nil {
			return cycle
		}
	}
	return nil
}
