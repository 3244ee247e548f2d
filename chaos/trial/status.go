package trial

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// status is what the trial needs of `gearbox status --json`.
type status struct {
	Draining bool
	Gears    []gearStatus
	Wires    []struct{ Backlog int }
}

type gearStatus struct {
	Name, State, Detail      string
	PIDs                     []int
	Healthy                  bool
	Failed, Queued, Restarts int
	InFlight                 int `json:"in_flight"`
}

// probe asks for the status and notes the memory of each process.
func (t *trial) probe() {
	ctx, cancel := context.WithTimeout(t.ctx, time.Minute)
	defer cancel()
	text, _ := t.command(ctx, "status", "--json").Output() // It exits 3 for an unhealthy gear.
	var now status
	if json.Unmarshal(text, &now) != nil || len(now.Gears) == 0 {
		return
	}
	t.current.status = now
	for _, pid := range append(now.pids(), t.current.cmd.Process.Pid) {
		t.seen.PeakMemory = max(t.seen.PeakMemory, peakMemory(pid))
	}
}

func (s status) any(holds func(gearStatus) bool) bool { return slices.ContainsFunc(s.Gears, holds) }

func (s status) pids() (pids []int) {
	for _, g := range s.Gears {
		pids = append(pids, g.PIDs...)
	}
	return pids
}

func (s status) failed() (total int) {
	for _, g := range s.Gears {
		total += g.Failed
	}
	return total
}

func (s status) isUp() bool {
	return len(s.Gears) > 0 && !s.any(func(g gearStatus) bool { return g.State == "starting" })
}

func (s status) isEmpty() bool {
	return s.isUp() && !s.any(func(g gearStatus) bool { return g.InFlight+g.Queued > 0 }) &&
		!slices.ContainsFunc(s.Wires, func(w struct{ Backlog int }) bool { return w.Backlog > 0 })
}

func (s status) String() string {
	var gears []string
	for _, g := range s.Gears {
		gears = append(gears, fmt.Sprintf("%s is %s (healthy %t, %d in flight, %d queued, %d restarts) %s", g.Name, g.State, g.Healthy, g.InFlight, g.Queued, g.Restarts, g.Detail))
	}
	return strings.Join(gears, "; ")
}
