package e2e

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/supervisor"
)

// probe is a supervisor's HTTP address.
type probe struct {
	t       *testing.T
	address string
}

// serve starts a scenario with an HTTP address of its own.
func (r *rig) serve(scenario string, flags ...string) (*process, probe) {
	r.t.Helper()
	p := probe{t: r.t, address: freeAddress(r.t)}
	return r.scenario(scenario, append(flags, "--http", p.address)...), p
}

// get returns a zero code while nothing listens.
func (p probe) get(path string) (code int, body string) {
	p.t.Helper()
	response, err := http.Get("http://" + p.address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, readAll(p.t, response.Body)
}

// await returns the first answer with the given code that has all of parts.
func (p probe) await(path string, code int, parts ...string) (body string) {
	p.t.Helper()
	met := false
	defer func() {
		if !met {
			p.t.Logf("the last answer:\n%.6000s", body)
		}
	}()
	eventually(p.t, fmt.Sprintf("%s to answer %d with %q", path, code, parts), func() bool {
		var got int
		got, body = p.get(path)
		met = got == code
		for _, part := range parts {
			met = met && strings.Contains(body, part)
		}
		return met
	})
	return body
}

// acceptOne listens at address until one peer has connected.
func acceptOne(t *testing.T, address string) net.Conn {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	must(t, err)
	defer listener.Close()
	must(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
	conn, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestReadyFollowsConnections(t *testing.T) {
	r := newRig(t)
	from, to := freeAddress(t), freeAddress(t)
	run, p := r.serve(fmt.Sprintf(`
gears:
  - {name: read, type: bento, config: {bento: {input: {socket: {network: tcp, address: %q}}}}}
  - {name: copy, type: exec, config: {name: cat}}
  - name: write
    type: bento
    config: {bento: {output: {broker: {outputs: [{drop: {}}, {socket: {network: tcp, address: %q}}]}}}}
wires:
  - {from: read.out, to: copy.in}
  - {from: copy.out, to: write.in}
`, from, to))
	run.start()
	const inputDown, outputDown = `gear "read": input is not connected`, `gear "write": output.broker.outputs.1 is not connected`
	p.await("/ready", 503, inputDown, outputDown)
	p.await("/ready?gear=copy", 200)
	if body := p.await("/ready?gear=copy&gear=write", 503, outputDown); strings.Contains(body, "read") {
		t.Errorf("a gear that was not asked about is judged: %s", body)
	}
	p.await("/ready?gear=nope", 404, `no such gear: "nope"`)
	if r.gear("read").Ready || !r.gear("copy").Ready {
		t.Errorf("status disagrees with /ready: %+v", r.status(0))
	}

	acceptOne(t, to)
	peer := acceptOne(t, from)
	p.await("/ready", 200)
	must(t, peer.Close())
	p.await("/ready", 503, inputDown)
	acceptOne(t, from)
	p.await("/ready", 200)

	r.command("stop", "copy").run(0)
	p.await("/ready", 503, `gear "copy": stopped`)
}

func TestWhatHasEndedOrNeverBeganIsReady(t *testing.T) {
	r := newRig(t)
	r.write("rows.csv", "a\nfirst\n")
	run, p := r.serve(`
gears:
  - {name: once, type: bento, config: {bento: {input: {generate: {count: 1, mapping: 'root = "once"'}}, output: {drop: {}}}}}
  - {name: empty, type: bento, config: {bento: {input: {dynamic: {}}, output: {drop: {}}}}}
  - name: part
    type: bento
    config: {bento: {input: {broker: {inputs: [{csv: {paths: [rows.csv]}}, {http_server: {}}]}}, output: {stdout: {}}}}
`)
	run.start().awaitStdout("first")
	r.await("once", "to finish", func(g supervisor.GearStatus) bool { return g.State == supervisor.Finished })
	p.await("/ready", 200)
}

func TestADrainingSupervisorIsNotReady(t *testing.T) {
	r := newRig(t)
	run, p := r.serve(`
input: {stdin: {}}
pipeline: {processors: [{sleep: {duration: 1h}}]}
output: {stdout: {}}
`, "--drain-timeout", "1h")
	stdin := run.openStdin()
	run.start()
	p.await("/ready", 200)
	send(t, stdin, "held\n")
	eventually(t, "the message to be in flight", func() bool { return r.status(0).Gears[0].InFlight == 1 })
	run.signal(syscall.SIGTERM)
	p.await("/ready", 503, "draining")
}
