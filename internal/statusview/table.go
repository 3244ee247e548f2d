package statusview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/supervisor"
)

// A column of rank up to needed is squeezed in if that can be done at all. The others wait for ample room.
const needed = 10

// column is one column of a table of T. Where they do not all fit, the highest rank goes first.
type column[T any] struct {
	title  string
	rank   int
	number bool
	cell   func(T) string
}

// laidOut is a column with its title and cells, all of one width.
type laidOut struct {
	rank, width int
	cells       []string
}

func addTable[T any](p *page, columns []column[T], rows []T) {
	var table []laidOut
	for _, c := range columns {
		cells, width := []string{p.paint(faint, c.title)}, len(c.title)
		for _, row := range rows {
			cell := c.cell(row)
			cells, width = append(cells, cell), max(width, ansi.StringWidth(cell))
		}
		// A column that says nothing, such as that of racks where there are none, is left out.
		if !slices.ContainsFunc(cells[1:], func(cell string) bool { return cell != "" }) {
			continue
		}
		for i, cell := range cells {
			if cells[i] = padRight(cell, width); c.number {
				cells[i] = padRight("", width-ansi.StringWidth(cell)) + cell
			}
		}
		table = append(table, laidOut{c.rank, width, cells})
	}
	table, spare := fit(table, p.Width)
	for row := range len(rows) + 1 {
		var line strings.Builder
		for i, c := range table {
			if line.WriteString(c.cells[row] + " "); i < spare {
				line.WriteByte(' ')
			}
		}
		p.add(line.String())
	}
}

// fit drops columns until the rest fit, and returns what room is left with one space between them.
func fit(table []laidOut, width int) (fitted []laidOut, spare int) {
	for {
		spare = width + 1
		for _, c := range table {
			spare -= c.width + 1
		}
		last := slices.MaxFunc(table, func(a, b laidOut) int { return cmp.Compare(a.rank, b.rank) }).rank
		if last == 0 || spare >= len(table)-1 || (spare >= 0 && last <= needed) {
			return table, spare
		}
		table = slices.DeleteFunc(table, func(c laidOut) bool { return c.rank == last })
	}
}

func padRight(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

func (p *page) gearTable(gears []supervisor.GearStatus) {
	type gear = supervisor.GearStatus
	if len(gears) == 0 {
		return
	}
	// alive is for a figure that a gear without a worker does not have.
	alive := func(cell func(gear) string) func(gear) string {
		return func(g gear) string {
			if len(g.PIDs) == 0 {
				return "-"
			}
			return cell(g)
		}
	}
	addTable(p, []column[gear]{
		{"  GEAR", 0, false, func(g gear) string {
			if g.Healthy {
				return marked(g, p.shorten(g.Name))
			}
			return p.paint(bad, marked(g, p.shorten(g.Name)))
		}},
		{"RACK", 1, false, func(g gear) string { return p.shorten(g.Rack) }},
		{"TYPE", 12, false, func(g gear) string { return printable.Line(g.Type) }},
		{"STATE", 0, false, func(g gear) string { return p.paint(styleOf(g), printable.Line(string(g.State))) }},
		{"PID", 10, true, alive(p.pids)},
		{"UP", 9, true, alive(func(g gear) string { return span(g.UptimeSeconds) })},
		{"RESTARTS", 3, true, func(g gear) string { return count(g.Restarts) }},
		{"MSG/S", 2, true, func(g gear) string { return rate(g.Rate) }},
		{"TREND", 2, false, func(g gear) string { return p.trends.sparkline(g, max(10, p.Width/8)) }},
		{"FLIGHT", 5, true, func(g gear) string { return count(g.InFlight) }},
		{"OLDEST", 6, true, oldest},
		{"QUEUED", 11, true, func(g gear) string { return count(g.Queued) }},
		{"MEM", 7, true, alive(func(g gear) string { return size(g.MemoryBytes) })},
		{"CPU", 8, true, alive(cpu)},
		{"IN", 14, true, func(g gear) string { return count(g.In) }},
		{"OUT", 14, true, func(g gear) string { return count(g.Out) }},
		{"FAILED", 13, true, func(g gear) string { return count(g.Failed) }},
		{"DLQ", 4, true, func(g gear) string { return count(g.StoredLetters) }},
		{"LAST EXIT", 15, false, func(g gear) string {
			if len(g.Deaths) == 0 {
				return ""
			}
			last := g.Deaths[len(g.Deaths)-1]
			return ansi.Truncate(printable.Line(last.Summary()), 40, "…") + ", " + p.ago(last.Time)
		}},
	}, gears)
}

// pids gives the first of a gear's PIDs, more on a wide screen, and the number of the rest.
func (p *page) pids(g supervisor.GearStatus) string {
	shown := min(len(g.PIDs), max(1, (p.Width-80)/30))
	text := join(g.PIDs[:shown], ",")
	if shown < len(g.PIDs) {
		text += fmt.Sprint("+", len(g.PIDs)-shown)
	}
	return text
}

func (p *page) wireTable(wires []supervisor.WireStatus) {
	type wire = supervisor.WireStatus
	if len(wires) == 0 {
		return
	}
	p.gap()
	addTable(p, []column[wire]{
		{"  GUARANTEED WIRE", 0, false, func(w wire) string { return "  " + p.shorten(w.From) + " -> " + p.shorten(w.To) }},
		{"RACK", 1, false, func(w wire) string { return p.shorten(w.Rack) }},
		{"BACKLOG", 0, true, func(w wire) string { return count(w.Backlog) }},
	}, wires)
}
