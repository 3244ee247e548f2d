package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/geartype"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// gearOf makes a gear whose config says all that its traits do, so that equal gears have equal traits.
func gearOf(name string, kind *GearType, traits engine.Traits) *Gear {
	spec := &scenario.Gear{Name: name, Type: scenario.Type(kind.Name), Command: scenario.Command{Name: fmt.Sprint(traits)}}
	return &Gear{Gear: spec, Kind: kind, Traits: traits}
}

// drawGears draws some of a few names, and often keeps a gear of before, on another line.
func drawGears(t *rapid.T, before []*Gear) (gears []*Gear) {
	for _, name := range rapid.SliceOfDistinct(rapid.SampledFrom(strings.Fields("a b c d e")), rapid.ID).Draw(t, "names") {
		if old := byName(before)[name]; old != nil && rapid.Bool().Draw(t, "kept") {
			same := gearOf(name, old.Kind, old.Traits)
			same.Line = old.Line + 1
			gears = append(gears, same)
			continue
		}
		kind, traits := rapid.SampledFrom(geartype.Table).Draw(t, "type"), engine.Traits{OwnInput: rapid.Bool().Draw(t, "own input")}
		if kind.BuiltIn {
			traits.Addresses = rapid.SliceOfN(rapid.SampledFrom([]string{":1", "localhost:1", "[::1]:2", "127.0.0.1:2", ":11"}), 0, 2).Draw(t, "addresses")
			traits.Endpoints = make([]engine.Endpoint, rapid.IntRange(0, 1).Draw(t, "endpoints"))
		}
		gears = append(gears, gearOf(name, kind, traits))
	}
	return gears
}

// claims lists what only one worker at a time may hold.
func claims(g *Gear) (held []string) {
	if g == nil {
		return nil
	}
	for _, address := range g.Traits.Addresses {
		parts := strings.Split(address, ":")
		held = append(held, "port "+parts[len(parts)-1])
	}
	return held
}

// clash reports whether the new workers of one change cannot run beside the old workers of another.
func clash(coming, going Change) bool {
	if coming.New == nil || going.Old == nil {
		return false
	}
	if old := going.Old.Traits; coming.Name == going.Name && (old.OwnInput || len(old.Endpoints)+len(old.Addresses) > 0) {
		return true
	}
	return slices.ContainsFunc(claims(coming.New), func(claim string) bool { return slices.Contains(claims(going.Old), claim) })
}

func TestDiffLeadsFromTheOldGearsToTheNew(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		old := drawGears(t, nil)
		next := drawGears(t, old)
		changes, err := Diff(old, &Plan{Gears: next})
		isProgramSource := func(g *Gear) bool { return !g.Kind.BuiltIn && g.Traits.OwnInput }
		strands := slices.ContainsFunc(next, func(g *Gear) bool {
			before := byName(old)[g.Name]
			return before != nil && !isProgramSource(before) && isProgramSource(g)
		})
		if strands != (err != nil) {
			t.Fatalf("messages would be stranded: %t, but the error is %v", strands, err)
		} else if strands {
			return
		}
		running := byName(old)
		for _, change := range changes {
			if change.Old != running[change.Name] || change.Old == change.New || (change.Old != nil && change.New != nil && change.Old.Equal(change.New.Gear)) {
				t.Fatalf("%+v is no change to what runs", change)
			}
			running[change.Name] = change.New
			if change.New == nil {
				delete(running, change.Name)
			}
			waits := slices.ContainsFunc(changes, func(other Change) bool { return clash(change, other) })
			blocks := slices.ContainsFunc(changes, func(other Change) bool { return clash(other, change) })
			if change.StartsLate != waits || change.InTheWay != blocks {
				t.Fatalf("%+v: want StartsLate %t and InTheWay %t", change, waits, blocks)
			}
		}
		if len(running) != len(next) || slices.ContainsFunc(next, func(g *Gear) bool { return running[g.Name] == nil || !running[g.Name].Equal(g.Gear) }) {
			t.Fatalf("the changes lead to %v", running)
		}
	})
}

func TestRestartOverlapsWorkersUnlessTheyWouldClash(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, g := range drawGears(t, nil) {
			change := Restart(g)
			waits := clash(change, change)
			if want := (Change{Name: g.Name, Old: g, New: g, StartsLate: waits, InTheWay: waits}); change != want {
				t.Fatalf("got %+v, want %+v", change, want)
			}
		}
	})
}

func TestDiffKeepsStdinWhereItIs(t *testing.T) {
	reader := func(stdin engine.Stdin, version string) []*Gear {
		return []*Gear{gearOf("a", geartype.Find("bento"), engine.Traits{Stdin: stdin, LogLevel: version})}
	}
	for name, c := range map[string]struct {
		old, next []*Gear
		refused   bool
	}{
		"lines, changed": {reader(engine.StdinLines, "1"), reader(engine.StdinLines, "2"), false},
		"raw, unchanged": {reader(engine.StdinRaw, "1"), reader(engine.StdinRaw, "1"), false},
		"raw, changed":   {reader(engine.StdinRaw, "1"), reader(engine.StdinRaw, "2"), true},
		"lines to raw":   {reader(engine.StdinLines, "1"), reader(engine.StdinRaw, "1"), true},
		"given up":       {reader(engine.StdinLines, "1"), reader(engine.NoStdin, "1"), true},
		"added":          {nil, reader(engine.StdinLines, "1"), true},
		"removed":        {reader(engine.StdinLines, "1"), nil, true},
	} {
		_, err := Diff(c.old, &Plan{Gears: c.next})
		if c.refused != (err != nil) || (c.refused && !strings.Contains(err.Error(), "start a new run")) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
