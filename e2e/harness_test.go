package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gearbox-project/gearbox/internal/cli"
	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento"
)

// patience only keeps a broken test from hanging, so it is long enough for a crowded machine.
const patience = 90 * time.Second

// programs are the modes of this test binary. Each is on $PATH under its name.
var programs = map[string]func(){}

// program registers a mode and returns its name. Call it at package level:
//
//	var sleeper = program("sleeper", func() { time.Sleep(time.Hour) })
func program(name string, main func()) string {
	if programs[name] != nil {
		panic("two test programs are called " + name)
	}
	programs[name] = main
	return name
}

func TestMain(m *testing.M) {
	engine := bento.Init()
	program("gearbox", func() { os.Exit(cli.Main(engine, "test")) })
	testscript.Main(m, programs)
}

// needs skips a test if a program is missing, but fails it in CI.
func needs(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") != "" {
			t.Fatalf("this test needs %s: %v", name, err)
		} else if err != nil {
			t.Skipf("this test needs %s", name)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// wantText compares texts of any size, and shows only the first line that differs.
func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	gotLines, wantLines := append(strings.SplitAfter(got, "\n"), "(the end)"), append(strings.SplitAfter(want, "\n"), "(the end)")
	i := 0
	for i < min(len(gotLines), len(wantLines))-1 && gotLines[i] == wantLines[i] {
		i++
	}
	t.Errorf("%s, line %d:\n got %.300q\nwant %.300q\n(%d lines, want %d)", what, i+1, gotLines[i], wantLines[i],
		strings.Count(got, "\n"), strings.Count(want, "\n"))
}

func wantContains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.2000s", what, part, text)
		}
	}
}

// freeAddress returns a loopback address for a child to listen on. A socket that is bound and never
// listens keeps the port from being given to anyone else, and does not stand in a listener's way.
func freeAddress(t *testing.T) string {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	must(t, err)
	syscall.CloseOnExec(fd)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	must(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(fd)
	must(t, err)
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port)
}

// rig is one test's working directory and state directory. Its commands see no other supervisor.
type rig struct {
	t          *testing.T
	dir, state string
	// env is added to the environment of its commands.
	env []string
}

// newRig also makes the test parallel.
func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{t: t, dir: t.TempDir(), state: filepath.Join(t.TempDir(), "state")}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

// write makes a file in the working directory, and returns its name.
func (r *rig) write(name, text string) string {
	r.t.Helper()
	must(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o700))
	must(r.t, os.WriteFile(r.path(name), []byte(text), 0o600))
	return name
}

// read returns a file of the working directory, or nothing if it does not exist.
func (r *rig) read(name string) string {
	r.t.Helper()
	text, err := os.ReadFile(r.path(name))
	if !errors.Is(err, os.ErrNotExist) {
		must(r.t, err)
	}
	return string(text)
}

// command prepares `gearbox args...`.
func (r *rig) command(args ...string) *process { return r.prepare(exec.Command("gearbox", args...)) }

func (r *rig) shell(script string) *process { return r.prepare(exec.Command("sh", "-c", script)) }

func (r *rig) prepare(cmd *exec.Cmd) *process {
	cmd.Dir = r.dir
	cmd.Env = append(append(os.Environ(), "GEARBOX_STATE="+r.state, "XDG_STATE_HOME="+filepath.Dir(r.state)), r.env...)
	return newProcess(r.t, cmd)
}

// scenario writes scenario.yaml and prepares `gearbox run` on it. HTTP is off unless flags give an --http.
func (r *rig) scenario(text string, flags ...string) *process {
	r.t.Helper()
	return r.command(append([]string{"run", r.write("scenario.yaml", text), "--state", r.state, "--http", "off"}, flags...)...)
}

// gear asks the supervisor directly, which is quick enough to poll. It is zero while none answers.
func (r *rig) gear(name string) supervisor.GearStatus {
	r.t.Helper()
	status, err := control.NewClient(r.state).Status(r.t.Context())
	if err != nil {
		return supervisor.GearStatus{}
	}
	for _, gear := range status.Gears {
		if gear.Name == name {
			return gear
		}
	}
	r.t.Fatalf("the status has no gear %q", name)
	return supervisor.GearStatus{}
}

// await returns the first status of a gear that meets a condition.
func (r *rig) await(name, what string, holds func(supervisor.GearStatus) bool) (gear supervisor.GearStatus) {
	r.t.Helper()
	met := false
	defer func() {
		if !met {
			r.t.Logf("its last status: %+v", gear)
		}
	}()
	eventually(r.t, "gear "+name+" "+what, func() bool {
		gear = r.gear(name)
		met = gear.Name != "" && holds(gear)
		return met
	})
	return gear
}

// awaitReady waits until each of the gears has a worker that has finished starting.
func (r *rig) awaitReady(names ...string) {
	r.t.Helper()
	for _, name := range names {
		r.await(name, "to be ready", isReady)
	}
}

func isReady(g supervisor.GearStatus) bool {
	return len(g.PIDs) > 0 && (g.State == supervisor.Running || g.State == supervisor.Waiting)
}

// killWorker sends SIGKILL to a ready worker of the gear, and returns the status from just before.
func (r *rig) killWorker(name string) supervisor.GearStatus {
	r.t.Helper()
	before := r.await(name, "to be ready", isReady)
	must(r.t, syscall.Kill(before.PIDs[0], syscall.SIGKILL))
	return before
}

// kill is killWorker, and waits until the supervisor has counted a restart.
func (r *rig) kill(name string) {
	r.t.Helper()
	r.awaitRestart(r.killWorker(name))
}

func (r *rig) awaitRestart(before supervisor.GearStatus) {
	r.t.Helper()
	r.await(before.Name, "to restart", func(g supervisor.GearStatus) bool { return g.Restarts > before.Restarts })
}

// status runs `status --json`, which must exit with the given code.
func (r *rig) status(code int) (status supervisor.Status) {
	r.t.Helper()
	must(r.t, json.Unmarshal([]byte(r.command("status", "--json").run(code).stdout.String()), &status))
	return status
}

// letter is an item of `dlq list --json`.
type letter struct {
	ID, Gear, Port, Kind, At, Reason, Exit, Payload string
	PayloadBase64                                   []byte `json:"payload_base64"`
	FluxID                                          string `json:"flux_id"`
	Unwired                                         bool
	Stderr                                          []string
	Meta                                            map[string]string
}

// letters runs `dlq list --json`.
func (r *rig) letters(args ...string) (letters []letter) {
	r.t.Helper()
	list := r.command(append([]string{"dlq", "list", "--json"}, args...)...).run(0)
	must(r.t, json.Unmarshal([]byte(list.stdout.String()), &letters))
	return letters
}
