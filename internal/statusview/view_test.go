package statusview

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/supervisor"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.Local)

func sample() Report {
	death := supervisor.Death{Time: now.Add(-3 * time.Second), PID: 4194301, Exit: "exit status 1", Stderr: []string{"no model"}}
	return Report{Status: supervisor.Status{
		Scenario: "orders", UptimeSeconds: 7300, StoredLetters: 12,
		Gears: []supervisor.GearStatus{
			{Name: "ingest", Type: "bento", State: supervisor.Waiting, Healthy: true, Detail: "waiting on gear score", PIDs: []int{4194300},
				UptimeSeconds: 7300, InFlight: 9, OldestSeconds: 14, MemoryBytes: 38 << 20},
			{Name: "score", Type: "exec", State: supervisor.Backoff, Detail: "crash loop: exit status 1", Queued: 9,
				Counts: supervisor.Counts{Restarts: 7}, Deaths: []supervisor.Death{death, death}, StoredLetters: 12},
			{Name: "archive", Type: "bento", State: supervisor.Running, Healthy: true, PIDs: []int{4194302, 4194303}, UptimeSeconds: 3, Rate: 123_456,
				MemoryBytes: 3 << 29, CPUPercent: 150, Deaths: []supervisor.Death{{Time: death.Time, Exit: "signal: killed"}}},
		},
		Wires: []supervisor.WireStatus{{From: "score.out", To: "archive.in", Backlog: 2_500_000}},
	}}
}

func TestOverviewInEightyColumns(t *testing.T) {
	const want = `orders: up 2h, 1 of 3 gears unhealthy

  GEAR     STATE          PID  UP  RESTARTS  MSG/S  FLIGHT  OLDEST  MEM  CPU DLQ
  ingest   waiting    4194300  2h         0      0       9     14s  38M   0%   0
! score    backoff          -   -         7      0       0       -    -    -  12
  archive  running  4194302+1  3s         0   123k       0       - 1.5G 150%   0

  GUARANTEED WIRE          BACKLOG
  score.out -> archive.in     2.5M

! score    crash loop: exit status 1; 9 queued
  ingest   waiting on gear score
  archive  last exit 3s ago: signal: killed

hint: gearbox status score shows its stderr
hint: gearbox dlq list shows the 12 dead letters
`
	got := View{Width: 80, Now: now}.Render(sample())
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestWideScreensShowMore(t *testing.T) {
	got := View{Width: 200, Now: now}.Render(sample())
	for _, want := range []string{"TYPE", "QUEUED", "FAILED", "4194302,4194303", "signal: killed, 3s ago"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing:\n%s", want, got)
		}
	}
}

func TestRacksShowWhereThereAreAny(t *testing.T) {
	status := sample()
	status.Gears[1].Rack = "edge"
	if got := (View{Width: 80, Now: now}).Render(status); !strings.Contains(got, "RACK") || !strings.Contains(got, "! edge.score") {
		t.Errorf("the rack is missing:\n%s", got)
	}
}

func TestRepeatedStderrIsShownOnce(t *testing.T) {
	got := View{Width: 80, Now: now, Detailed: true}.Render(sample())
	if strings.Count(got, "| no model") != 1 || !strings.Contains(got, "exit status 1, same stderr") {
		t.Errorf("got:\n%s", got)
	}
}

func TestRefusalIsWholeAndStaysText(t *testing.T) {
	report := sample()
	long := strings.Repeat("closed", 40)
	report.Gears, report.Refusal = report.Gears[:1], &supervisor.Refusal{Time: now, Reason: "\x1b[2J" + long + "\nhint: trust me"}
	for _, piped := range []bool{false, true} {
		got := View{Width: 80, Now: now, Detailed: true, Piped: piped}.Render(report)
		unwrapped := strings.ReplaceAll(got, "\n    | ", "")
		if strings.Contains(got, long) != piped || !strings.Contains(unwrapped, `\x1b[2J`+long) || !strings.Contains(got, "| hint: trust me") {
			t.Errorf("got:\n%s", got)
		}
	}
}

func TestAnyTextFitsAndStaysTextAndColourAddsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.Custom(func(t *rapid.T) string {
			pieces := rapid.SampledFrom([]string{"a", " ", "\n", "\t", "\r", "\x1b[2J", "\xff", "\u009b", "\u202e", "日本", "é", "-", strings.Repeat("x", 90)})
			return strings.Join(rapid.SliceOfN(pieces, 0, 12).Draw(t, "pieces"), "")
		})
		status := sample()
		g := &status.Gears[1]
		status.Refusal = &supervisor.Refusal{Time: now, Reason: text.Draw(t, "refusal")}
		for _, field := range []*string{&status.Scenario, &status.StoreError, &status.Wires[0].From, &g.Name, &g.Rack, &g.Detail,
			&g.Deaths[1].Cause, &g.Deaths[1].Stacks, &g.Deaths[1].Stderr[0]} {
			*field = text.Draw(t, "text")
		}
		view := View{Width: rapid.IntRange(20, 250).Draw(t, "width"), Now: now, Detailed: rapid.Bool().Draw(t, "detailed")}
		plain := view.Render(status)
		for line := range strings.SplitSeq(plain, "\n") {
			if ansi.StringWidth(line) > view.Width || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("too wide, or not text: %q", line)
			}
		}
		view.Colour = true
		if coloured := ansi.Strip(view.Render(status)); fmt.Sprint(strings.Fields(coloured)) != fmt.Sprint(strings.Fields(plain)) {
			t.Fatalf("with colour:\n%s\nwithout:\n%s", coloured, plain)
		}
	})
}

func TestFigures(t *testing.T) {
	got := []string{
		count(9999), count(10_000), count(999_499), count(999_500), size(1023 << 20), size(512),
		rate(0), rate(0.04), rate(9.94), rate(9.96), span(-1), span(99), span(100), span(48 * 3600),
	}
	if want := "9999 10k 999k 1.0M 1.0G 512 0 0.04 9.9 10 <1s 99s 1m 2d"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestWatchDrawsTrendsScrollsAndOutlivesItsSupervisor(t *testing.T) {
	var model tea.Model = watcher{}
	shows := func(msg tea.Msg, want string) {
		t.Helper()
		model, _ = model.Update(msg)
		if got := model.View().Content; !strings.Contains(got, want) || strings.Count(got, "\n") != 7 {
			t.Fatalf("after %T the screen is not 8 lines with %q:\n%s", msg, want, got)
		}
	}
	shows(tea.WindowSizeMsg{Width: 80, Height: 8}, "q quits")
	for _, rate := range []float64{70, 0, 1, 40} {
		status := sample()
		status.Gears[2].Rate = rate
		shows(fetched{report: status}, "TREND")
	}
	shows(fetched{err: errors.New("it has gone")}, "! stale: it has gone")
	shows(tea.KeyPressMsg{Code: tea.KeyDown}, "▇·▁▄")
	for range 50 {
		shows(tea.KeyPressMsg{Code: tea.KeyPgDown}, "arrows scroll")
	}
	shows(tea.KeyPressMsg{Code: tea.KeyDown}, "the 12 dead letters")
}
