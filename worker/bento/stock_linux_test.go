package bento_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

// living returns the processes, other than zombies, for which holds is true.
func living(t *testing.T, holds func(procfs.ProcStat) bool) (pids []int) {
	t.Helper()
	all, err := procfs.AllProcs()
	must(t, err)
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.State != "Z" && holds(stat) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// processes returns the first gear's worker, and the engine beneath it in its process group.
func (r *rig) processes() (worker, engine int) {
	r.t.Helper()
	r.until("a worker with an engine", func() bool {
		if status := r.status(); status.Ready && len(status.PIDs) == 1 {
			worker = status.PIDs[0]
			for _, engine = range living(r.t, func(p procfs.ProcStat) bool { return p.PPID == worker && p.PGRP == worker }) {
				return true
			}
		}
		return false
	})
	return worker, engine
}

func TestStockLosesNothingThroughKills(t *testing.T) {
	t.Parallel()
	const total, kills = 100_000, 20
	r := patientRig(t, 5*patience, "supervise: {max_in_flight: 250}\npipeline: {processors: [{mapping: 'root.m = this.n'}]}").on(stockBinary(t)).host()
	inputs, groups := messagesOf(numbered(`{"n":%d}`, total)...), map[int]bool{}
	replayed := 0
	for round := range kills {
		worker, engine := r.processes()
		groups[worker] = true
		// Each kill comes once a share has begun to come out.
		before, share := r.status(), inputs[round*total/kills:][:total/kills]
		outcome := r.submit("in", share...)
		r.until("progress", func() bool { return r.status().Out > before.Out })
		must(t, syscall.Kill([]int{worker, engine}[round%2], syscall.SIGKILL))
		r.until("a restart", func() bool { return r.status().Restarts > before.Restarts })
		same(t, "failed", failedOf(outcome()))
		deaths := r.status().Deaths
		replayed += deaths[len(deaths)-1].Held
	}
	if replayed == 0 {
		t.Error("no kill came while the worker held a message")
	}
	worker, _ := r.processes()
	groups[worker] = true
	must(t, r.gear.Drain(r.ctx))
	must(t, r.gear.Stop())
	same(t, "out", r.bodies("out"), numbered(`{"m":%d}`, total)...)
	r.until("every process to end", func() bool { return living(t, func(p procfs.ProcStat) bool { return groups[p.PGRP] }) == nil })
}

func TestStockTellsHowItsEngineEnded(t *testing.T) {
	each(t, map[string]struct {
		signal       syscall.Signal
		exit, stderr string
	}{
		"killed":  {syscall.SIGKILL, "killed", "signal: killed"},
		"stopped": {syscall.SIGTERM, "status 1", "exit status 0"},
		"crashed": {syscall.SIGQUIT, "status 2", "goroutine "},
	}, func(t *testing.T, c struct {
		signal       syscall.Signal
		exit, stderr string
	}) {
		r := stockRig(t, masker).host()
		_, engine := r.processes()
		must(t, syscall.Kill(engine, c.signal))
		r.until("a restart", func() bool { return r.status().Restarts > 0 })
		r.untilLogged(c.stderr)
		if death := fmt.Sprintf("%+v", r.status().Deaths); !strings.Contains(death, c.exit) {
			t.Errorf("the death is %s", death)
		}
		r.pass(good)
	})
}

// listening returns the addresses on which the given processes listen.
func listening(t *testing.T, pids ...int) (addresses []string) {
	t.Helper()
	var files []string
	for _, pid := range pids {
		p, err := procfs.NewProc(pid)
		must(t, err)
		targets, err := p.FileDescriptorTargets()
		must(t, err)
		files = append(files, targets...)
	}
	fs, err := procfs.NewDefaultFS()
	must(t, err)
	sockets, err := fs.NetTCP() //nolint:staticcheck // Netlink would be one more module, for one test.
	must(t, err)
	for _, socket := range sockets {
		const listen = 10
		if socket.St == listen && slices.Contains(files, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			addresses = append(addresses, fmt.Sprintf("%s:%d", socket.LocalAddr, socket.LocalPort))
		}
	}
	return slices.Compact(sorted(addresses))
}

func TestStockKeepsItsBridgeAndConfigToItself(t *testing.T) {
	t.Parallel()
	r := stockRig(t, `
supervise: {dir: '@DIR@', env: {TMPDIR: '@DIR@', HOME: '@DIR@'}}
input: {generate: {interval: 1h, mapping: 'root = "`+secret+`"'}}
pipeline: {processors: [{mapping: root = content().length()}]}`).host()
	worker, engine := r.processes()
	for _, file := range []string{"cmdline", "environ"} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", engine, file))
		if must(t, err); strings.Contains(string(text), secret) {
			t.Errorf("the config shows in %s", file)
		}
	}
	if written, _ := os.ReadDir(r.dir); len(written) > 0 {
		t.Errorf("it has written %v", written)
	}
	addresses := listening(t, worker, engine)
	if len(addresses) != 2 {
		t.Fatalf("the two listen on %v", addresses)
	}
	stranger := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	for _, address := range addresses {
		if !strings.HasPrefix(address, "127.0.0.1:") {
			t.Fatalf("%s is not on loopback", address)
		}
	}
	for _, url := range []string{
		listening(t, worker)[0] + "/gearbox_2", listening(t, engine)[0] + "/gearbox_1/post", listening(t, engine)[0] + "/streams/gearbox_2",
	} {
		response, err := stranger.Post("https://"+url, "", strings.NewReader(""))
		must(t, err)
		if must(t, response.Body.Close()); response.StatusCode != http.StatusUnauthorized {
			t.Errorf("%s answered %s", url, response.Status)
		}
	}
}
