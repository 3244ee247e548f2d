package e2e

import (
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// value returns one series of /metrics, or 0.
func (p probe) value(series string) float64 {
	_, page := p.get("/metrics")
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(page)
	if match == nil {
		return 0
	}
	value, err := strconv.ParseFloat(match[1], 64)
	must(p.t, err)
	return value
}

func TestGaugesGoWithTheirWorkers(t *testing.T) {
	sideBySide(t, []string{"stop", "restart", "kill"}, func(r *rig, end string) {
		gear := bentoGear("main", `pipeline: {processors: [{metric: {type: gauge, name: level, value: "7"}}]}`, "supervise: {replicas: 2}")
		run, p := r.serve(piping(gear))
		run.startOpen(numbers(1, 10))
		const counter = `bento_output_sent_total{gear="main",path="root.output"} 10`
		p.await("/metrics", 200, `bento_level{gear="main",path="root.pipeline.processors.0"} 7`, counter)
		if end == "kill" {
			for _, pid := range r.gear("main").PIDs {
				must(r.t, syscall.Kill(pid, syscall.SIGKILL))
			}
		} else {
			r.command(end, "main").run(0)
		}
		eventually(r.t, "the gauge to go", func() bool {
			return !strings.Contains(p.await("/metrics", 200, counter), `bento_level{gear="main",path="root.pipeline.processors.0"} 7`)
		})
		if end == "stop" {
			page := p.await("/metrics", 200, `gearbox_gear_state{gear="main",state="stopped"} 1`, `gearbox_gear_state{gear="main",state="running"} 0`)
			if strings.Contains(page, "bento_level") {
				r.t.Errorf("a gauge is left:\n%s", page)
			}
		}
	})
}

func TestCPUTimeOutlastsItsWorker(t *testing.T) {
	r := newRig(t)
	run, p := r.serve(piping(moodyGear("main", "worker", "timeout: 1h")))
	run.startOpen("spin\n")
	const series = `gearbox_gear_cpu_seconds_total{gear="main"}`
	eventually(t, "some time to be used", func() bool { return p.value(series) > 0.3 })
	r.write(mended, "")
	r.kill("main")
	run.awaitStdout("spin\n")
	if after := p.value(series); after < 0.3 {
		t.Errorf("the time went back to %v", after)
	}
}

func TestStoredLettersAreThoseInTheStore(t *testing.T) {
	r := newRig(t)
	scenario := piping(mappingGear("main", "root = this"))
	r.scenario(scenario).feed("bad\nworse\n").run(3)
	run, p := r.serve(scenario)
	run.startOpen("worst\n")
	p.await("/metrics", 200, `gearbox_gear_stored_letters{gear="main"} 3`, `gearbox_gear_dead_letters_total{gear="main"} 1`, `gearbox_gear_stored_letters{gear="print"} 0`)
	r.command("dlq", "purge", "--gear", "main").run(0)
	p.await("/metrics", 200, `gearbox_gear_stored_letters{gear="main"} 0`)
}
