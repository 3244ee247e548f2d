package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
)

// Change gives one gear new workers, or takes its workers away.
type Change struct {
	Name string
	// Old is nil for a gear that is added, and New for one that is removed.
	Old, New *Gear
	// StartsLate is set if its new workers cannot start until some old ones have gone.
	StartsLate bool
	// InTheWay is set if its old workers must go before some new one starts.
	InTheWay bool
}

// Diff returns what turns the old gears into those of next: the added and
// replaced ones in next's order, then the removed. It leaves out those that
// are unchanged, and refuses what a running supervisor cannot do.
func Diff(old []*Gear, next *Plan) ([]Change, error) {
	var changes []Change
	left := byName(old)
	for _, g := range next.Gears {
		before := left[g.Name]
		delete(left, g.Name)
		if before == nil || !before.Equal(g.Gear) {
			changes = append(changes, Change{Name: g.Name, Old: before, New: g})
		}
	}
	for _, g := range old {
		if left[g.Name] != nil {
			changes = append(changes, Change{Name: g.Name, Old: g})
		}
	}
	for _, change := range changes {
		if err := change.check(); err != nil {
			return nil, err
		}
	}
	markConflicts(changes)
	return changes, nil
}

// Restart returns the change that replaces a gear's workers by ones of the same plan.
func Restart(g *Gear) Change {
	changes := []Change{{Name: g.Name, Old: g, New: g}}
	markConflicts(changes)
	return changes[0]
}

func byName(gears []*Gear) map[string]*Gear {
	named := make(map[string]*Gear, len(gears))
	for _, g := range gears {
		named[g.Name] = g
	}
	return named
}

func (c Change) check() error {
	stdin := engine.NoStdin
	if c.Old != nil {
		stdin = c.Old.Traits.Stdin
	}
	switch {
	case c.New == nil && stdin != engine.NoStdin:
		return hint.New(fmt.Sprintf("gear %q reads stdin, so a reload cannot remove it", c.Name), "start a new run")
	case c.New == nil:
		return nil
	case stdin != c.New.Traits.Stdin || stdin == engine.StdinRaw:
		return c.New.refuse("config.bento.input", "a reload cannot change how stdin is read", "start a new run")
	case c.Old != nil && c.Old.takesDeliveries() && !c.New.takesDeliveries():
		return c.New.refuse("type", "a reload cannot make this gear a program with no input: the messages that wait for it would be stuck",
			"give the new gear another name; the old one then finishes its work and leaves")
	}
	return nil
}

// markConflicts finds the new workers that cannot run beside old ones.
func markConflicts(changes []Change) {
	for i := range changes {
		for j := range changes {
			coming, going := changes[i].New, changes[j].Old
			if coming != nil && going != nil && ((i == j && going.IsExclusive()) || coming.sharesPort(going)) {
				changes[i].StartsLate, changes[j].InTheWay = true, true
			}
		}
	}
}

func (g *Gear) takesDeliveries() bool { return g.Kind.SourceTakesDeliveries || !g.Traits.OwnInput }

// sharesPort reports whether two gears listen on one port, whatever they call the host.
func (g *Gear) sharesPort(other *Gear) bool {
	port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }
	return slices.ContainsFunc(g.Traits.Addresses, func(ours string) bool {
		return slices.ContainsFunc(other.Traits.Addresses, func(theirs string) bool { return port(ours) == port(theirs) })
	})
}
