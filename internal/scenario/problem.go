package scenario

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/internal/geartype"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/printable"
)

// Problem is one error or warning about a scenario, with its place and cure.
type Problem struct {
	File             string
	Line             int
	Gear, Text, Hint string
	Warning          bool
}

// Error returns `file:12: gear "x": text` and a "hint: " line, leaving out
// what is empty. It is safe to print on a terminal.
func (p Problem) Error() string {
	var b strings.Builder
	switch {
	case p.File != "" && p.Line > 0:
		fmt.Fprintf(&b, "%s:%d: ", printable.Line(p.File), p.Line)
	case p.File != "":
		fmt.Fprintf(&b, "%s: ", printable.Line(p.File))
	case p.Line > 0:
		fmt.Fprintf(&b, "line %d: ", p.Line)
	}
	if p.Gear != "" {
		fmt.Fprintf(&b, "gear %q: ", p.Gear)
	}
	b.WriteString(printable.Line(p.Text))
	return hint.New(b.String(), printable.Line(p.Hint)).Error()
}

// Problems is a list of problems. As an error, it holds at least one.
type Problems []Problem

// Error returns all problems, one after another.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.Error()
	}
	return strings.Join(lines, "\n")
}

// Errors returns the problems that are not warnings, or nil.
func (ps Problems) Errors() Problems { return ps.filter(false) }

// Warnings returns the warnings, or nil.
func (ps Problems) Warnings() Problems { return ps.filter(true) }

func (ps Problems) filter(warning bool) Problems {
	var kept Problems
	for _, p := range ps {
		if p.Warning == warning {
			kept = append(kept, p)
		}
	}
	return kept
}

// Sort orders the problems by file and line, keeping the order of those on one line.
func (ps Problems) Sort() {
	slices.SortStableFunc(ps, func(a, b Problem) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
}

// Problem returns an error located at a dotted key of the gear, such as
// "supervise.replicas", or as near to it as the file goes.
func (g *Gear) Problem(key, text, cure string) Problem {
	return Problem{File: g.File, Line: g.lineOf(key), Gear: g.Name, Text: text, Hint: cure}
}

// Unsupported returns the reasons why this gear needs a real fluxrig Rack, or
// nil if Gearbox can run it.
func (g *Gear) Unsupported() Problems {
	const elsewhere = "deploy the gear to a fluxrig Rack and run the others with --rack and --nats"
	if !g.Type.Supported() {
		return Problems{g.Problem("type", fmt.Sprintf("gearbox cannot run gears of type %q", g.Type),
			"use "+oneOf(geartype.Names())+", or "+elsewhere)}
	}
	if len(g.events) > 0 {
		key := "ports.events"
		if value(value(value(g.source, "config"), "ports"), "events") != nil {
			key = "config." + key
		}
		return Problems{g.Problem(key, "gearbox has no event ports", "remove ports.events, or "+elsewhere)}
	}
	return nil
}
