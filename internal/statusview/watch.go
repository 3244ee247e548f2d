package statusview

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/gearbox-project/gearbox/supervisor"
)

// Period is how often a watched status is fetched.
const Period = time.Second

const keptRates = 300

// trends holds each gear's recent rates, oldest first. It is nil unless the status is watched.
type trends map[string][]float64

// with returns the trends after one more status, less the gears that have left.
func (t trends) with(status supervisor.Status) trends {
	next := trends{}
	for _, g := range status.Gears {
		name := fullName(g)
		if rates := next[name]; rates != nil {
			rates[len(rates)-1] += g.Rate // Several supervisors run this rack.
			continue
		}
		next[name] = append(t[name][max(0, len(t[name])-keptRates):], g.Rate)
	}
	return next
}

// sparkline scales a gear's last rates to the highest of them. No traffic is a dot.
func (t trends) sparkline(g supervisor.GearStatus, width int) string {
	rates := t[fullName(g)]
	if len(rates) == 0 {
		return ""
	}
	rates = rates[max(0, len(rates)-width):]
	bars, highest := []rune("·▁▂▃▄▅▆▇"), slices.Max(rates)
	line := []rune(strings.Repeat(" ", width-len(rates)))
	for _, rate := range rates {
		height := 0
		if rate > 0 {
			height = max(1, int(math.Round(rate/highest*float64(len(bars)-1))))
		}
		line = append(line, bars[height])
	}
	return string(line)
}

// Watch fills the terminal with a live view, until the user leaves it. While
// fetch fails, the view says why, above the last status that it had.
func (v View) Watch(ctx context.Context, first Report, fetch func() (Report, error)) error {
	v.Now, v.trends = time.Now(), trends{}.with(first.Status)
	_, err := tea.NewProgram(watcher{view: v, report: first, fetch: fetch}, tea.WithContext(ctx), tea.WithFPS(20)).Run()
	if errors.Is(err, tea.ErrInterrupted) {
		return nil
	}
	return err
}

type watcher struct {
	view   View
	fetch  func() (Report, error)
	report Report
	err    error
	// top is the first line that is on the screen.
	height, top int
}

type fetched struct {
	report Report
	err    error
}

func (w watcher) Init() tea.Cmd {
	return tea.Tick(Period, func(time.Time) tea.Msg {
		report, err := w.fetch()
		return fetched{report, err}
	})
}

func (w watcher) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var next tea.Cmd
	switch msg := msg.(type) {
	case fetched:
		if w.err, next = msg.err, w.Init(); msg.err == nil {
			w.report, w.view.trends, w.view.Now = msg.report, w.view.trends.with(msg.report.Status), time.Now()
		}
	case tea.WindowSizeMsg:
		w.view.Width, w.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		if slices.Contains([]string{"q", "esc", "ctrl+c"}, msg.String()) {
			return w, tea.Quit
		}
		w.top += map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -w.room(), "pgdown": w.room(), "space": w.room()}[msg.String()]
	}
	w.top = max(0, min(w.top, len(w.lines())-w.room()))
	return w, next
}

// room is the height less the footer.
func (w watcher) room() int { return max(1, w.height-1) }

func (w watcher) lines() []string {
	p := &page{View: w.view}
	if w.err != nil {
		reason, _, _ := strings.Cut(w.err.Error(), "\n")
		p.labelled(p.paint(bad, "! stale:"), 9, reason)
		p.gap()
	}
	return append(p.lines, w.view.lines(w.report)...)
}

func (w watcher) View() tea.View {
	lines := w.lines()
	footer := fmt.Sprintf("as of %s   q quits", w.view.Now.Format(time.TimeOnly))
	if len(lines) > w.room() {
		footer += fmt.Sprintf("   arrows scroll (lines %d-%d of %d)", w.top+1, w.top+w.room(), len(lines))
	}
	p := &page{View: w.view, lines: append(lines[w.top:], make([]string, w.room())...)[:w.room()]}
	p.add(p.paint(faint, footer))
	view := tea.NewView(strings.Join(p.lines, "\n"))
	view.AltScreen = true
	return view
}
