// The tests here are of two sorts. TestGear… (gear_*_test.go) is about what a
// user can observe of a bento gear, and holds for any engine. TestBuiltin…
// (builtin_*_test.go) is about the built-in engine and its worker. TestStock…
// (stock_*_test.go) is about supervise.engine, and runs TestGear… again through it.
package bento_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento"
)

var builtIn *supervisor.Engine

func TestMain(m *testing.M) {
	registerTestPlugins()
	builtIn = bento.Init()
	playRicherEngine()
	code := m.Run()
	_ = os.RemoveAll(builtBinaries)
	os.Exit(code)
}

// patience bounds every wait. Only a failing test takes that long.
const patience = 40 * time.Second

// rig is one scenario under test, with all that has come out of it.
type rig struct {
	t        *testing.T
	ctx      context.Context
	dir      string
	scenario *supervisor.Scenario
	options  supervisor.Options

	log, stdout sharedBuffer
	gear        *supervisor.Gear
	whole       *supervisor.Supervisor
	ended       chan error

	mu    sync.Mutex
	ports map[string][]proto.Message
}

// newRig is where every test gets its scenario and options. The text is a whole
// scenario, or the Bento config of a gear called "g", with that gear's ports and
// supervise keys beside it. In it, @DIR@ stands for a fresh directory.
func newRig(t *testing.T, text string) *rig {
	t.Helper()
	return patientRig(t, patience, text)
}

func patientRig(t *testing.T, patience time.Duration, text string) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	r := &rig{t: t, ctx: ctx, dir: t.TempDir(), ports: map[string][]proto.Message{}}
	t.Cleanup(func() {
		if cancel(); t.Failed() && r.log.String() != "" {
			t.Logf("log:\n%.4000s", r.log.String())
		}
	})
	text = strings.ReplaceAll(text, "@DIR@", r.dir)
	if !strings.HasPrefix(strings.TrimSpace(text), "gears:") {
		text = scenarioOfOne(t, text)
	}
	var err error
	if r.scenario, err = supervisor.Parse("test.yaml", []byte(text)); err != nil {
		t.Fatal(err)
	}
	if binary := os.Getenv(secondRunEnv); binary != "" {
		r.on(binary)
	}
	r.options = supervisor.Options{
		Engine: builtIn, Log: zerolog.New(&r.log).Level(zerolog.DebugLevel),
		Stdin: strings.NewReader(""), Stdout: &r.stdout,
	}
	return r
}

func scenarioOfOne(t *testing.T, text string) string {
	t.Helper()
	config := map[string]yaml.Node{}
	must(t, yaml.Unmarshal([]byte(text), &config))
	gear := map[string]any{"name": "g", "type": "bento", "ports": map[string][]string{"inputs": {"in"}, "outputs": {"out"}}}
	for _, key := range []string{"ports", "supervise"} {
		if value, ok := config[key]; ok {
			gear[key] = &value
			delete(config, key)
		}
	}
	gear["config"] = map[string]any{"bento": config}
	return encoded(t, yaml.Marshal, map[string]any{"gears": []any{gear}})
}

func encoded(t *testing.T, marshal func(any) ([]byte, error), value any) string {
	t.Helper()
	text, err := marshal(value)
	must(t, err)
	return string(text)
}

// problems returns all that a check finds, warnings too.
func (r *rig) problems() supervisor.Problems {
	warnings, err := supervisor.Check(r.scenario, r.options)
	var problems supervisor.Problems
	if err != nil && !errors.As(err, &problems) {
		r.t.Fatal(err)
	}
	return append(problems, warnings...)
}

// host starts the scenario's first gear by itself. What fails is refused to the caller of send.
func (r *rig) host() *rig {
	r.t.Helper()
	config, err := supervisor.GearOf(r.scenario, r.scenario.Gears[0].Name)
	must(r.t, err)
	r.gear, err = supervisor.NewGear(config, r.options, func(port string, messages []proto.Message) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ports[port] = append(r.ports[port], messages...)
		return nil
	})
	must(r.t, err)
	r.t.Cleanup(func() { _ = r.gear.Stop() })
	must(r.t, r.gear.Start(r.ctx))
	return r
}

// submit queues messages all at once, and returns what waits for the outcome of each.
func (r *rig) submit(port string, messages ...proto.Message) (await func() []error) {
	outcome := make(chan []error, 1)
	r.gear.Submit(r.ctx, port, messages, func(errs []error) { outcome <- errs })
	return func() []error {
		r.t.Helper()
		select {
		case errs := <-outcome:
			return append(errs, make([]error, len(messages)-len(errs))...)
		case <-r.ctx.Done():
			r.t.Fatalf("not settled: %+v", r.status())
			return nil
		}
	}
}

func (r *rig) send(bodies ...string) []error {
	r.t.Helper()
	return r.submit(proto.PortIn, messagesOf(bodies...)...)()
}

// pass sends messages that must all go through.
func (r *rig) pass(bodies ...string) {
	r.t.Helper()
	must(r.t, errors.Join(r.send(bodies...)...))
}

// start runs the whole scenario, with a store for dead letters.
func (r *rig) start(stdin string) *rig {
	r.t.Helper()
	r.write("stdin", stdin)
	file, err := os.Open(r.path("stdin"))
	must(r.t, err)
	r.options.Stdin, r.options.StateDir = file, r.path("state")
	r.whole, err = supervisor.New(r.scenario, r.options)
	must(r.t, err)
	r.t.Cleanup(func() { _, _ = r.whole.Close(), file.Close() })
	r.ended = make(chan error, 1)
	go func() { r.ended <- r.whole.Run(r.ctx) }()
	return r
}

// run runs the whole scenario to its end, which must be good, and returns its stdout as lines.
func (r *rig) run(stdin string) []string {
	r.t.Helper()
	must(r.t, <-r.start(stdin).ended)
	return linesOf(r.stdout.String())
}

// runFailing is run where some messages must fail. It returns their payloads too.
func (r *rig) runFailing(stdin string) (stdout, letters []string) {
	r.t.Helper()
	if err := <-r.start(stdin).ended; !errors.Is(err, supervisor.ErrMessagesFailed) {
		r.t.Fatalf("the run ended with %v and printed %q", err, r.stdout.String())
	}
	must(r.t, r.whole.DeadLetters().List(r.ctx, deadletter.Filter{}, true, func(letter deadletter.Letter) error {
		letters = append(letters, string(letter.Payload))
		return nil
	}))
	return linesOf(r.stdout.String()), sorted(letters)
}

func (r *rig) status() supervisor.GearStatus {
	if r.gear != nil {
		return r.gear.Status()
	}
	return r.whole.Status().Gears[0]
}

// kill sends SIGKILL to the first gear's worker.
func (r *rig) kill() {
	r.t.Helper()
	before := r.status()
	must(r.t, syscall.Kill(before.PIDs[0], syscall.SIGKILL))
	r.until("a restart", func() bool { return r.status().Restarts > before.Restarts })
}

func (r *rig) until(what string, holds func() bool) {
	r.t.Helper()
	for !holds() {
		select {
		case <-r.ctx.Done():
			r.t.Fatalf("waited in vain for %s: %+v", what, r.status())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (r *rig) untilLogged(text string) {
	r.t.Helper()
	r.until(fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(r.log.String(), text) })
}

func (r *rig) messages(port string) []proto.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ports[port])
}

func (r *rig) bodies(port string) (bodies []string) {
	for _, m := range r.messages(port) {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) write(name, text string) *rig {
	r.t.Helper()
	must(r.t, os.WriteFile(r.path(name), []byte(text), 0o600))
	return r
}

// read returns a file of the rig's directory, or "" if there is none.
func (r *rig) read(name string) string {
	text, _ := os.ReadFile(r.path(name))
	return string(text)
}

// assertSecretKept ends a hosted gear, and looks for secret in the log and the status.
func (r *rig) assertSecretKept(secret string) {
	r.t.Helper()
	if r.gear != nil {
		must(r.t, r.gear.Drain(r.ctx))
	}
	for where, text := range map[string]string{"log": r.log.String(), "status": encoded(r.t, json.Marshal, r.status())} {
		if strings.Contains(text, secret) {
			r.t.Errorf("the %s quotes a payload: %s", where, text)
		}
	}
}

type sharedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func messagesOf(bodies ...string) (messages []proto.Message) {
	for _, body := range bodies {
		messages = append(messages, proto.Message{Body: []byte(body)})
	}
	return messages
}

// numbered returns format filled in with 0 to n-1.
func numbered(format string, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprintf(format, i))
	}
	return bodies
}

func linesOf(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

func sorted(texts []string) []string { return slices.Sorted(slices.Values(texts)) }

// failedOf returns the indexes of the messages that failed.
func failedOf(errs []error) (indexes []int) {
	for i, err := range errs {
		if err != nil {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s:\n got %.1500s\nwant %.1500s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

// each runs a subtest for every case, side by side.
func each[T any](t *testing.T, cases map[string]T, test func(t *testing.T, c T)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}
