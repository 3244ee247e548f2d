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
	s.Lock()
	defer s.Unlock()
	for _, name := range gears {
		if !slices.ContainsFunc(s.gears, func(g *gear) bool { return g.name == name }) {
			return fmt.Errorf("%w: %q", ErrNoSuchGear, name)
		}
	}
	var reasons []error
	if s.draining || s.halted {
		reasons = append(reasons, errors.New("the supervisor is draining"))
	}
	for _, g := range s.gears {
		if reason := g.unready(); reason != "" && (len(gears) == 0 || slices.Contains(gears, g.name)) {
			reasons = append(reasons, fmt.Errorf("gear %q: %s", g.name, reason))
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
		return "waiting to restart after " + g.deaths[len(g.deaths)-1].Summary()
	case Starting, Stopped, Failed:
		return string(state)
	}
	serving, reason := false, ""
	for _, w := range g.workers {
		if w.ready != nil && !w.dead && !w.slot.standby {
			serving, reason = true, cmp.Or(reason, w.unconnected)
		}
	}
	if !serving {
		return string(Starting)
	}
	if reason == "" && g.sup.lane != nil {
		return g.sup.lane.troubleOf(g)
	}
	return reason
}
