package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Ready returns nil while the named gears, or all if none is named, have every
// input and output connected or have finished. Otherwise its error has a line
// for each gear that has not, with the reason. A supervisor that drains is never ready.
func (s *Supervisor) Ready(gears ...string) error {
	s.host.Lock()
	defer s.host.Unlock()
	for _, name := range gears {
		if !slices.ContainsFunc(s.gears, func(g *gear) bool { return g.plan.Name == name }) {
			return fmt.Errorf("%w: %q", ErrNoSuchGear, name)
		}
	}
	var reasons []error
	if s.host.Net.Draining() || s.host.Halted() {
		reasons = append(reasons, errors.New("the supervisor is draining"))
	}
	for _, g := range s.gears {
		if reason := g.unready(); reason != "" && (len(gears) == 0 || slices.Contains(gears, g.plan.Name)) {
			reasons = append(reasons, fmt.Errorf("gear %q: %s", g.plan.Name, reason))
		}
	}
	return errors.Join(reasons...)
}

// unready says why the gear is not ready, if it is not.
func (g *gear) unready() string {
	state, _ := g.state(time.Now())
	switch state {
	case Finished:
		return ""
	case Backoff:
		last, _ := g.replicas.LastDeath()
		return "waiting to restart after " + last.Summary()
	case Starting, Stopped, Failed:
		return string(state)
	}
	serving, reason := false, ""
	for life := range g.replicas.Lives {
		if life.HasTraffic() {
			serving, reason = true, cmp.Or(reason, life.Unconnected())
		}
	}
	if !serving {
		return string(Starting)
	}
	if reason == "" && g.sup.lane != nil {
		return g.sup.lane.TroubleOf(g.flow)
	}
	return reason
}
