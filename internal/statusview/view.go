// Package statusview lays out a supervisor's status for people.
//
// It styles text with x/ansi and not with lipgloss, whose initialisation runs
// `tmux info` in every gearbox command that has a terminal inside tmux.
package statusview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize/english"

	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/supervisor"
)

// View is how a status is to be shown.
type View struct {
	// Width is the most columns that a line may take.
	Width  int
	Colour bool
	Now    time.Time
	// Detailed shows all that is known of each gear in place of the table.
	Detailed bool
	// Piped leaves the lines of a refusal whole, past Width, so that a search finds any part of one.
	Piped bool

	trends trends
}

// Colour only ever repeats what the words say.
var (
	bold  = ansi.Style{}.Bold()
	faint = ansi.Style{}.Faint()
	good  = ansi.Style{}.ForegroundColor(ansi.Green)
	wary  = ansi.Style{}.ForegroundColor(ansi.Yellow)
	bad   = ansi.Style{}.ForegroundColor(ansi.Red).Bold()
)

// page collects lines, and keeps each within the width.
type page struct {
	View
	lines []string
}

// Render returns the text, in which each line ends with a newline.
func (v View) Render(report Report) string {
	return strings.Join(v.lines(report), "\n") + "\n"
}

func (v View) lines(report Report) []string {
	p, status := &page{View: v}, report.Status
	if v.Detailed {
		for _, g := range status.Gears {
			p.gear(g, report)
		}
		return p.lines
	}
	p.headline(status)
	p.gap()
	p.gearTable(status.Gears)
	p.wireTable(status.Wires)
	p.notes(status)
	return p.lines
}

func (p *page) paint(style ansi.Style, text string) string {
	if !p.Colour || len(style) == 0 || text == "" {
		return text
	}
	return style.Styled(text)
}

func (p *page) add(line string) {
	p.lines = append(p.lines, ansi.Truncate(strings.TrimRight(line, " "), p.Width, "…"))
}

// gap leaves one blank line between paragraphs.
func (p *page) gap() {
	if n := len(p.lines); n > 0 && p.lines[n-1] != "" {
		p.add("")
	}
}

// hang wraps anyone's text, with first before its first line and rest before the others.
func (p *page) hang(first, rest, text string) {
	text = strings.ReplaceAll(printable.Text(text), "\t", "    ")
	for line := range strings.SplitSeq(ansi.Wrap(text, max(1, p.Width-ansi.StringWidth(first)), ""), "\n") {
		p.add(first + line)
		first = rest
	}
}

// labelled wraps text in a column to the right of its label.
func (p *page) labelled(label string, width int, text string) {
	p.hang(padRight(label, width), padRight("", width), text)
}

func (p *page) headline(status supervisor.Status) {
	unhealthy := 0
	for _, g := range status.Gears {
		if !g.Healthy {
			unhealthy++
		}
	}
	gears := english.Plural(len(status.Gears), "gear", "")
	verdict := p.paint(good, gears+", none unhealthy")
	if unhealthy > 0 {
		verdict = p.paint(bad, fmt.Sprintf("%d of %s unhealthy", unhealthy, gears))
	}
	if status.Draining {
		verdict += ", " + p.paint(wary, "draining")
	}
	name := ansi.Truncate(printable.Line(status.Scenario), p.Width/3, "…")
	p.add(fmt.Sprintf("%s: up %s, %s", p.paint(bold, name), span(status.UptimeSeconds), verdict))
}

func styleOf(g supervisor.GearStatus) ansi.Style {
	switch {
	case !g.Healthy:
		return bad
	case g.State == supervisor.Running:
		return good
	case g.State == supervisor.Finished:
		return faint
	}
	return wary
}

// marked puts a mark that needs no colour before the name of an unhealthy gear.
func marked(g supervisor.GearStatus, name string) string {
	if g.Healthy {
		return "  " + name
	}
	return "! " + name
}

// notes says in words what the table cannot, of the unhealthy gears first.
func (p *page) notes(status supervisor.Status) {
	var unhealthy, others []supervisor.GearStatus
	width := 0
	for _, g := range status.Gears {
		if !g.Healthy {
			unhealthy = append(unhealthy, g)
		} else if p.note(g) != "" {
			others = append(others, g)
		} else {
			continue
		}
		width = max(width, ansi.StringWidth(p.noteLabel(g)))
	}
	for i, g := range slices.Concat(unhealthy, others) {
		if i == 0 {
			p.gap()
		}
		p.labelled(p.paint(styleOf(g), p.noteLabel(g)), width+2, p.note(g))
	}
	var hints []string
	if i := slices.IndexFunc(unhealthy, func(g supervisor.GearStatus) bool { return len(g.Deaths) > 0 }); i >= 0 {
		hints = append(hints, fmt.Sprintf("gearbox status %s shows its stderr", unhealthy[i].Name))
	}
	if i := slices.IndexFunc(unhealthy, func(g supervisor.GearStatus) bool { return g.State == supervisor.Waiting }); i >= 0 {
		hints = append(hints, fmt.Sprintf("gearbox status %s shows any refusal in full", unhealthy[i].Name))
	}
	if status.StoredLetters > 0 {
		hints = append(hints, "gearbox dlq list shows the "+english.Plural(status.StoredLetters, "dead letter", ""))
	}
	if status.StoreError != "" {
		p.gap()
		p.labelled("!", 2, "the dead letters could not be counted: "+status.StoreError)
	}
	if hints != nil {
		p.gap()
	}
	for _, hint := range hints {
		p.labelled(p.paint(faint, "hint:"), 6, hint)
	}
}

func (p *page) noteLabel(g supervisor.GearStatus) string { return marked(g, p.shorten(fullName(g))) }

func (p *page) note(g supervisor.GearStatus) string {
	note := g.Detail
	if g.State == supervisor.Stopped {
		note = cmp.Or(note, "stopped by command")
	}
	if g.Queued > 0 && g.InFlight == 0 && note != "" && !strings.Contains(note, "\n") {
		note += fmt.Sprintf("; %s queued", count(g.Queued))
	}
	if len(g.Deaths) == 0 {
		return note
	}
	last := g.Deaths[len(g.Deaths)-1]
	if strings.Contains(note, last.Summary()) {
		return note
	}
	return strings.TrimPrefix(fmt.Sprintf("%s\nlast exit %s: %s", note, p.ago(last.Time), last.Summary()), "\n")
}

func (p *page) ago(t time.Time) string { return span(p.Now.Sub(t).Seconds()) + " ago" }

// fullName tells a gear from its namesakes on other racks.
func fullName(g supervisor.GearStatus) string { return strings.TrimPrefix(g.Rack+"."+g.Name, ".") }

// shorten cuts the middle out of a long name, since names that are alike tend to differ at their ends.
func (p *page) shorten(name string) string {
	name = printable.Line(name)
	most, width := max(12, p.Width/4), ansi.StringWidth(name)
	if width <= most {
		return name
	}
	return ansi.Truncate(name, most/2, "") + ansi.TruncateLeft(name, width-(most-1)/2, "…")
}
