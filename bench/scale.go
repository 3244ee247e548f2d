package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/supervisor"
)

// footprint measures idle gears, and how the cost of a job grows with its size.
func (b *bench) footprint() {
	fmt.Printf("\nidle mapping gears in a chain\n")
	for _, gears := range []int{10, 100} {
		b.idleGears(gears)
	}
	fmt.Printf("\ngrowth of gearbox run, three gears, %s mapping\n", mappings[0].name)
	for _, job := range []struct{ size, count int }{{100, 400_000}, {100, 4_000_000}, {10 << 10, 4000}, {100 << 10, 4000}} {
		plain := b.fileConfig(b.writeLines("in", orders(job.size, b.count(job.count))), pipelineOf("mapping", mappings[0].text))
		scenario := threeGears(plain, object{"type": "bento", "config": object{"bento": object{"pipeline": plain["pipeline"]}}})
		check(os.RemoveAll(b.path("out")))
		run, start := b.startRun(scenario), time.Now()
		peak := peakResident(run)
		fmt.Printf("  %9d messages of %6d bytes %8.2f s %6.0f MiB in the largest process\n", b.count(job.count), job.size, time.Since(start).Seconds(), peak)
	}
}

func (b *bench) startRun(scenario object) *exec.Cmd {
	argv := b.gearboxRun(b.writeConfig("scenario.yaml", scenario), "--log-level", "error")
	run := exec.Command(argv[0], argv[1:]...)
	run.Stderr = os.Stderr
	must(run.StdinPipe()) // It stays open, so that a gear that reads it stays idle.
	check(run.Start())
	return run
}

// peakResident waits for a run, and returns the most MiB that it or any of its workers had resident.
func peakResident(run *exec.Cmd) float64 {
	ended := make(chan error)
	go func() { ended <- run.Wait() }()
	// The kernel's own figure for a child would include this process, from which it was forked.
	for peak := uint64(0); ; {
		select {
		case err := <-ended:
			check(err)
			return float64(peak) / (1 << 20)
		case <-time.After(100 * time.Millisecond):
		}
		all, _ := procfs.AllProcs()
		for _, process := range all {
			if stat, err := process.Stat(); err == nil && (stat.PID == run.Process.Pid || stat.PPID == run.Process.Pid) {
				status, _ := process.NewStatus()
				peak = max(peak, status.VmHWM)
			}
		}
	}
}

func (b *bench) idleGears(count int) {
	var gears, wires []any
	for i := range count {
		config := object{"pipeline": pipelineOf("mapping", mappings[0].text)}
		if i == 0 {
			config["input"] = object{"stdin": object{}}
		} else {
			wires = append(wires, object{"from": fmt.Sprintf("g%d.out", i-1), "to": fmt.Sprintf("g%d.in", i)})
		}
		if i == count-1 {
			config["output"] = object{"stdout": object{}}
		}
		gears = append(gears, object{"name": fmt.Sprintf("g%d", i), "type": "bento", "config": object{"bento": config}})
	}
	start := time.Now()
	run := b.startRun(object{"gears": gears, "wires": wires})
	pids := awaitWorkers(control.NewClient(b.path("state")), count)
	ready := time.Since(start)

	const idleFor = 5 * time.Second
	time.Sleep(time.Second)
	before := totalCPU(pids)
	time.Sleep(idleFor)
	used, private := totalCPU(pids)-before, uint64(0)
	for _, pid := range pids {
		memory := must(must(procfs.NewProc(pid)).ProcSMapsRollup())
		private = max(private, memory.PrivateClean+memory.PrivateDirty)
	}
	check(errors.Join(run.Process.Signal(syscall.SIGTERM), run.Wait()))
	fmt.Printf("  %3d gears ready in %5.2f s; each at most %4.1f MiB private, and %.3f%% of a core\n",
		count, ready.Seconds(), float64(private)/(1<<20), 100*used.Seconds()/idleFor.Seconds()/float64(count))
}

func awaitWorkers(client *control.Client, count int) (pids []int) {
	for ; len(pids) < count; time.Sleep(20 * time.Millisecond) {
		status, _ := client.Status(context.Background()) // There is no answer until it has started.
		pids = pids[:0]
		for _, gear := range status.Gears {
			if gear.Ready && gear.State == supervisor.Running {
				pids = append(pids, gear.PIDs...)
			}
		}
	}
	return pids
}

func totalCPU(pids []int) (total time.Duration) {
	for _, usage := range proc.GroupUsage(pids) {
		total += usage.CPU
	}
	return total
}
