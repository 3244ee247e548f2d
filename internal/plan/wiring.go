package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// Wiring is one rack's share of a scenario's wires.
type Wiring struct {
	Hot []scenario.Wire
	// Stored maps each output port that has a guaranteed wire to its subject.
	Stored map[scenario.Endpoint]string
	// Fetched are the guaranteed wires that end here.
	Fetched   []FetchedWire
	Audiences map[string]bus.Audience
	// CycleFeeders maps each gear that feeds a cycle from outside to that cycle's subjects.
	CycleFeeders map[string][]string
	// Racks are those that this supervisor reads for.
	Racks []string
}

// FetchedWire is a guaranteed wire as its receiver sees it.
type FetchedWire struct {
	scenario.Wire
	Subject, Consumer string
	// Local is set if it also starts here, so that we can tell when it has ended.
	Local bool
}

// defaultRack stands in a subject where neither --rack nor the scenario names a rack.
const defaultRack = "local"

// placement says where gears run.
type placement struct {
	*scenario.Scenario
	// rack is this supervisor's, or "" if it runs every gear.
	rack   string
	byName map[string]*scenario.Gear
}

func place(s *scenario.Scenario, rack string) placement {
	p := placement{Scenario: s, rack: rack, byName: map[string]*scenario.Gear{}}
	for _, gear := range s.Gears {
		p.byName[gear.Name] = gear
	}
	return p
}

func (p placement) isHere(gear *scenario.Gear) bool { return p.rack == "" || p.RunsOn(gear, p.rack) }

// racksOf returns the racks that one end of a wire is on.
func (p placement) racksOf(end scenario.Endpoint) []string {
	if end.Rack != "" {
		return []string{end.Rack}
	}
	racks := slices.Clone(p.Racks)
	if p.rack != "" && !slices.Contains(racks, p.rack) {
		racks = append(racks, p.rack)
	}
	return slices.DeleteFunc(racks, func(rack string) bool { return !p.RunsOn(p.byName[end.Gear], rack) })
}

// A leg is a wire between two particular racks.
type leg struct {
	from, to string
	// starts and ends say which of them is this supervisor.
	starts, ends bool
}

// legs spells a wire out. A rack that has both of its gears keeps the traffic to itself.
func (p placement) legs(wire scenario.Wire) (legs []leg) {
	sources, targets := p.racksOf(wire.From), p.racksOf(wire.To)
	if p.rack == "" {
		only := func(racks []string) string {
			if len(racks) == 1 {
				return racks[0]
			}
			return defaultRack
		}
		return []leg{{from: only(p.racksOf(scenario.Endpoint{Gear: wire.From.Gear})), to: only(targets), starts: true, ends: true}}
	}
	for _, from := range sources {
		for _, to := range targets {
			if from == to || !slices.Contains(targets, from) || !slices.Contains(sources, to) {
				legs = append(legs, leg{from: from, to: to, starts: from == p.rack, ends: to == p.rack})
			}
		}
	}
	return legs
}

func (p placement) wire(options Options) (w Wiring, problems scenario.Problems) {
	w.Stored, w.Audiences = map[scenario.Endpoint]string{}, map[string]bus.Audience{}
	w.CycleFeeders, w.Racks = map[string][]string{}, []string{cmp.Or(p.rack, defaultRack)}
	everyAudience, flows := map[string]bus.Audience{}, newFlows(p.Wires)
	for _, wire := range p.Wires {
		refuse := func(text, hint string) {
			problems = append(problems, scenario.Problem{File: p.File, Line: wire.Line, Gear: wire.From.Gear, Text: text, Hint: hint})
		}
		for _, leg := range p.legs(wire) {
			local, ours := leg.starts && leg.ends, leg.starts || leg.ends
			crosses := p.rack != "" && leg.from != leg.to
			switch {
			case !crosses && wire.Lane != scenario.Guaranteed:
				if local {
					w.Hot = append(w.Hot, wire)
				}
				continue
			case !ours:
			case wire.Lane == scenario.Hot:
				refuse(fmt.Sprintf("a hot wire cannot lead from rack %q to rack %q", leg.from, leg.to), "use lane: guaranteed")
			case crosses && !options.HasOutsideBus:
				refuse(fmt.Sprintf("the wire leads from rack %q to rack %q, and there is no bus between them", leg.from, leg.to),
					"give every rack the same --nats URL, or leave out --rack to run all gears here")
			}
			subject := bus.Subject(leg.from, wire.From.Gear, wire.From.Port)
			consumer := bus.ConsumerName(subject, leg.to, wire.To.Gear, wire.To.Port)
			audience := everyAudience[subject]
			audience.ForeignSource = !p.byName[wire.From.Gear].Type.Supported()
			if p.byName[wire.To.Gear].Type.Supported() {
				audience.Consumers = append(audience.Consumers, consumer)
			} else {
				audience.Foreign = true
			}
			if flows.leads(wire.To.Gear, wire.From.Gear) {
				audience.Cyclic = true
				for _, feeder := range flows.feedersOfCycle(wire.From.Gear) {
					w.CycleFeeders[feeder] = append(w.CycleFeeders[feeder], subject)
				}
			}
			everyAudience[subject] = audience
			if ours {
				w.Audiences[subject] = audience
			}
			if leg.starts {
				w.Stored[scenario.Endpoint{Gear: wire.From.Gear, Port: wire.From.Port}] = subject
			}
			if leg.ends {
				w.Fetched = append(w.Fetched, FetchedWire{Wire: wire, Subject: subject, Consumer: consumer, Local: local})
				if !slices.Contains(w.Racks, leg.to) {
					w.Racks = append(w.Racks, leg.to)
				}
			}
		}
	}
	for subject := range w.Audiences {
		w.Audiences[subject] = everyAudience[subject]
	}
	return w, append(slices.Compact(problems), checkCycle(p.File, w.Hot)...)
}

// flows tells where a gear's messages can get to.
type flows struct {
	next    map[string][]string
	reached map[string]map[string]bool
}

func newFlows(wires []scenario.Wire) flows {
	f := flows{next: map[string][]string{}, reached: map[string]map[string]bool{}}
	for _, wire := range wires {
		f.next[wire.From.Gear] = append(f.next[wire.From.Gear], wire.To.Gear)
	}
	return f
}

// leads reports whether the gears are the same, or wires lead from the one to the other.
func (f flows) leads(from, to string) bool {
	if f.reached[from] == nil {
		reached := map[string]bool{}
		for open := []string{from}; len(open) > 0; open = open[1:] {
			if gear := open[0]; !reached[gear] {
				reached[gear], open = true, append(open, f.next[gear]...)
			}
		}
		f.reached[from] = reached
	}
	return f.reached[from][to]
}

// feedersOfCycle returns the gears outside member's cycle that have a wire into it.
func (f flows) feedersOfCycle(member string) (feeders []string) {
	inCycle := func(gear string) bool { return f.leads(member, gear) && f.leads(gear, member) }
	for gear, next := range f.next {
		if !inCycle(gear) && slices.ContainsFunc(next, inCycle) {
			feeders = append(feeders, gear)
		}
	}
	return feeders
}

func checkCycle(file string, hot []scenario.Wire) scenario.Problems {
	cycle := scenario.HotCycle(hot, func(scenario.Wire) bool { return true })
	if cycle == nil {
		return nil
	}
	names := []string{cycle[0].From.Gear}
	for _, wire := range cycle {
		names = append(names, wire.To.Gear)
	}
	last := cycle[len(cycle)-1]
	return scenario.Problems{{File: file, Line: last.Line, Gear: last.From.Gear,
		Text: "hot wires form a cycle, which would deadlock: " + strings.Join(names, " → "),
		Hint: "give one of them lane: guaranteed"}}
}

func (p placement) checkRack() scenario.Problems {
	if p.rack != "" && !scenario.IsName(p.rack) {
		return scenario.Problems{{File: p.File, Text: fmt.Sprintf("%q is not a rack's name", p.rack), Hint: "use lower-case letters, digits, _ and -"}}
	}
	if slices.ContainsFunc(p.Gears, p.isHere) {
		return nil
	}
	return scenario.Problems{{File: p.File, Text: fmt.Sprintf("no gear is deployed to rack %q", p.rack),
		Hint: "the scenario's racks are " + cmp.Or(strings.Join(p.Racks, ", "), "none")}}
}
