package statusview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/supervisor"
)

const labelWidth = 14

// gear shows all that is known of one gear.
func (p *page) gear(g supervisor.GearStatus, report Report) {
	p.gap()
	state := printable.Line(string(g.State))
	if !g.Healthy {
		state += ", unhealthy"
	}
	p.add(fmt.Sprintf("%s (%s): %s", p.paint(bold, p.shorten(fullName(g))), printable.Line(g.Type), p.paint(styleOf(g), state)))
	if g.Detail != "" {
		p.labelled("", 2, g.Detail)
	}
	p.gap()
	fact := func(label, format string, args ...any) {
		p.labelled(p.paint(faint, "  "+label), labelWidth+2, fmt.Sprintf(format, args...))
	}
	if len(g.PIDs) == 0 {
		fact("workers", "none")
	} else {
		fact("workers", "%s %s, up %s", english.PluralWord(len(g.PIDs), "PID", "PIDs"), join(g.PIDs, " "), span(g.UptimeSeconds))
		fact("using", "%s of memory, %s CPU", humanize.IBytes(uint64(g.MemoryBytes)), cpu(g))
	}
	fact("restarts", "%d", g.Restarts)
	fact("rate", "%s msg/s  %s", rate(g.Rate), p.trends.sparkline(g, p.Width/2))
	fact("messages", "%d in, %d out, %d failed", g.In, g.Out, g.Failed)
	if g.InFlight == 0 {
		fact("in flight", "0")
	} else {
		fact("in flight", "%d, the oldest for %s", g.InFlight, oldest(g))
	}
	fact("queued", "%d", g.Queued)
	fact("dead letters", "%s, %d in this run", cmp.Or(report.StoreError, fmt.Sprint(g.StoredLetters, " stored")), g.DeadLetters)
	p.wireTable(report.Wires)
	p.refusal(report.Refusal)
	p.deaths(g.Deaths)
}

// quote starts each line of a text that is not ours, so that none can pass for ours.
func (p *page) quote() string { return "    " + p.paint(faint, "|") + " " }

func (p *page) refusal(refusal *supervisor.Refusal) {
	if refusal == nil {
		return
	}
	p.gap()
	p.add(p.paint(bold, "last refusal, "+p.ago(refusal.Time)))
	reason := strings.TrimSpace(refusal.Reason)
	if !p.Piped {
		p.hang(p.quote(), p.quote(), reason)
		return
	}
	for line := range strings.SplitSeq(printable.Text(reason), "\n") {
		p.lines = append(p.lines, p.quote()+line)
	}
}

// deaths shows the latest first, and what a crash loop repeats only once.
func (p *page) deaths(deaths []supervisor.Death) {
	if len(deaths) == 0 {
		return
	}
	p.gap()
	p.add(p.paint(bold, "recent deaths, latest first"))
	quote := p.quote()
	var stacks *supervisor.Death
	for i, death := range slices.Backward(deaths) {
		text := death.Summary()
		if death.PID != 0 {
			text = fmt.Sprintf("PID %d: %s", death.PID, text)
		}
		repeated := i+1 < len(deaths) && len(death.Stderr) > 0 && slices.Equal(death.Stderr, deaths[i+1].Stderr)
		if death.Held > 0 {
			text += ", holding " + english.Plural(death.Held, "message", "")
		}
		if repeated {
			text += ", same stderr"
		}
		when := fmt.Sprintf("  %s %7s  ", death.Time.Local().Format(time.TimeOnly), p.ago(death.Time))
		p.labelled(when, len(when), text)
		if len(death.Stderr) > 0 && !repeated {
			p.hang(quote, quote, strings.Join(death.Stderr, "\n"))
		}
		if stacks == nil && death.Stacks != "" {
			stacks = &death
		}
	}
	if stacks != nil {
		p.gap()
		p.add(p.paint(bold, fmt.Sprintf("stacks of PID %d when it hung", stacks.PID)))
		p.hang(quote, quote, strings.TrimSpace(stacks.Stacks))
	}
}
