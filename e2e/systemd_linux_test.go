package e2e

import (
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const unitFile = "../deploy/gearbox.service"

func unitSetting(t *testing.T, key string) string {
	match := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindStringSubmatch(readPage(t, unitFile))
	if match == nil {
		t.Fatalf("the unit has no %s", key)
	}
	return match[1]
}

// unitRestarts applies systemd's rules for the unit's settings to a run that ended.
func unitRestarts(t *testing.T, code int, saidReady bool) bool {
	wantText(t, "the kind of unit", unitSetting(t, "Type")+" "+unitSetting(t, "Restart"), "notify on-failure")
	if slices.Contains(strings.Fields(unitSetting(t, "RestartPreventExitStatus")), strconv.Itoa(code)) {
		return false
	}
	return code != 0 || !saidReady
}

// listenAsManager takes the notifications of the rig's commands. Call what it returns once they have ended.
func listenAsManager(r *rig) (saidReady func() bool) {
	address := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(shortDir(r.t), "notify")}
	manager, err := net.ListenUnixgram(address.Net, address)
	must(r.t, err)
	r.t.Cleanup(func() { _ = manager.Close() })
	r.env = append(r.env, "NOTIFY_SOCKET="+address.Name)
	return func() bool {
		// This comes first only if the run said nothing.
		_, err := manager.WriteToUnix([]byte("the end"), address)
		must(r.t, err)
		must(r.t, manager.SetReadDeadline(time.Now().Add(patience)))
		first := make([]byte, 256)
		n, err := manager.Read(first)
		must(r.t, err)
		return string(first[:n]) == "READY=1"
	}
}

func TestUnitRunsAgainOnlyWhatBrokeDown(t *testing.T) {
	job := func(mapping string) string {
		return wired(bentoGear("source", "input: {file: {paths: [input.txt]}}")+mappingGear("main", mapping)+stdoutSink,
			"source.out > main.in", "main.out > print.in")
	}
	commands := func(supervise, script string) string {
		return wired(programGear("main", "exec", supervise, "sh", "-c", script)+programGear("sink", "exec", "", "cat"), "main.out > sink.in")
	}
	ends := map[string]struct {
		scenario string
		signal   syscall.Signal
		code     int
		again    bool
	}{
		"finished job":           {scenario: job("root = this")},
		"job of an instant":      {scenario: commands("", "true")},
		"job with dead letters":  {scenario: job(`root = throw("no")`), code: 3},
		"stopped service":        {scenario: commands("", "exec sleep 600"), signal: syscall.SIGTERM},
		"gear that is gone":      {scenario: commands("restart: never", "exit 7"), code: 1, again: true},
		"bad scenario":           {scenario: "gears: [", code: 1, again: true},
		"supervisor that aborts": {scenario: commands("", "exec sleep 600"), signal: syscall.SIGABRT, code: 2, again: true},
	}
	sideBySide(t, namesOf(ends), func(r *rig, name string) {
		end, saidReady := ends[name], listenAsManager(r)
		r.write("input.txt", "1\n")
		run := r.scenario(end.scenario).start()
		if end.signal != 0 {
			r.awaitReady("main", "sink")
			run.signal(end.signal)
		}
		run.wait(end.code)
		// A service that is stopped through systemd is never restarted, ready or not.
		if again := unitRestarts(r.t, end.code, saidReady() || end.signal == syscall.SIGTERM); again != end.again {
			r.t.Errorf("systemd would run it again: %v", again)
		}
	})
}
