package e2e

import (
	"bufio"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/rack"
	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/supervisor"
)

// broker is a NATS server on loopback. It keeps its port and its files across a restart.
type broker struct {
	t       *testing.T
	url     string
	options server.Options
	// login is what the test's own connection needs.
	login  []nats.Option
	server *server.Server
	js     jetstream.JetStream
}

func newBroker(t *testing.T) *broker {
	address := netip.MustParseAddrPort(freeAddress(t))
	b := &broker{t: t, url: "nats://" + address.String()}
	b.options = server.Options{Host: address.Addr().String(), Port: int(address.Port()), NoSigs: true, JetStream: true, StoreDir: t.TempDir()}
	t.Cleanup(b.stop)
	return b
}

// mixerBroker is a running broker with the streams that a Mixer makes.
func mixerBroker(t *testing.T) *broker {
	b := newBroker(t).start()
	must(t, rack.MakeStreams(t.Context(), b.js))
	return b
}

func (b *broker) start() *broker {
	b.t.Helper()
	var err error
	b.server, err = server.NewServer(b.options.Clone())
	must(b.t, err)
	if b.server.Start(); !b.server.ReadyForConnections(patience) {
		b.t.Fatal("the NATS server did not start")
	}
	conn, err := nats.Connect(b.url, append(b.login, nats.Timeout(patience))...)
	must(b.t, err)
	b.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	must(b.t, err)
	return b
}

func (b *broker) stop() {
	if b.js != nil {
		b.js.Conn().Close()
	}
	if b.server != nil {
		b.server.Shutdown()
		b.server.WaitForShutdown()
	}
	b.js, b.server = nil, nil
}

// as gives the flags that run one rack on the broker.
func (b *broker) as(rackName string, more ...string) []string {
	return append([]string{"--nats", b.url, "--rack", rackName}, more...)
}

// publish sends each line of text as a Rack would.
func (b *broker) publish(subject, text string) {
	b.t.Helper()
	for line := range strings.Lines(text) {
		must(b.t, rack.Publish(b.t.Context(), b.js, subject, rack.NewMessage(strings.TrimSuffix(line, "\n"))))
	}
}

func (b *broker) stream(name string) (stream jetstream.Stream) {
	b.t.Helper()
	eventually(b.t, "stream "+name, func() bool {
		stream, _ = b.js.Stream(b.t.Context(), name)
		return stream != nil
	})
	return stream
}

// stored returns the messages that a stream holds on a subject.
func (b *broker) stored(streamName, subject string) (all []*jetstream.RawStreamMsg) {
	b.t.Helper()
	stream := b.stream(streamName)
	for next := uint64(1); ; next = all[len(all)-1].Sequence + 1 {
		msg, err := stream.GetMsg(b.t.Context(), next, jetstream.WithGetMsgSubject(subject))
		if err != nil {
			return all
		}
		all = append(all, msg)
	}
}

// awaitConsumer returns the first state of Gearbox's consumer of a subject that meets a condition.
func (b *broker) awaitConsumer(subject, what string, holds func(*jetstream.ConsumerInfo) bool) (found *jetstream.ConsumerInfo) {
	b.t.Helper()
	eventually(b.t, "the consumer of "+subject+" "+what, func() bool {
		for info := range b.stream(rack.Messages).ListConsumers(b.t.Context()).Info() {
			if info.Config.Durable != "" && info.Config.FilterSubject == subject && holds(info) {
				found = info
			}
		}
		return found != nil
	})
	return found
}

// awaitSettled waits until all that is stored on a subject is acknowledged.
func (b *broker) awaitSettled(subject string) *jetstream.ConsumerInfo {
	b.t.Helper()
	stored := b.stored(rack.Messages, subject)
	return b.awaitConsumer(subject, "to settle all", func(c *jetstream.ConsumerInfo) bool {
		return c.NumAckPending == 0 && (len(stored) == 0 || c.Delivered.Stream >= stored[len(stored)-1].Sequence)
	})
}

// another returns a rig with directories of its own, for a second machine.
func (r *rig) another() *rig {
	return &rig{t: r.t, dir: r.t.TempDir(), state: filepath.Join(r.t.TempDir(), "state")}
}

func (r *rig) awaitUnhealthy(gear, detail string) {
	r.t.Helper()
	r.await(gear, "to be unhealthy: "+detail, func(g supervisor.GearStatus) bool { return !g.Healthy && strings.Contains(g.Detail, detail) })
}

func (r *rig) awaitHealthy(gear string) {
	r.t.Helper()
	r.await(gear, "to be healthy", func(g supervisor.GearStatus) bool { return g.Healthy })
}

// awaitBacklog waits until the guaranteed wire into a port holds so many unsettled messages.
func (r *rig) awaitBacklog(to string, backlog uint64) {
	r.t.Helper()
	eventually(r.t, fmt.Sprintf("a backlog of %d for %s", backlog, to), func() bool {
		status, _ := control.NewClient(r.state).Status(r.t.Context())
		return slices.ContainsFunc(status.Wires, func(w supervisor.WireStatus) bool { return w.To == to && w.Backlog == backlog })
	})
}

// whileFrozen makes several changes look like one to a process.
func (p *process) whileFrozen(change func()) {
	p.signal(syscall.SIGSTOP)
	defer p.signal(syscall.SIGCONT)
	change()
}

// guaranteed puts one of wired's wires on that lane.
func guaranteed(wire string) string { return wire + ", lane: guaranteed" }

// foreignGear is of a type that only a real Rack runs. It is on the rack "far".
func foreignGear(name string) string {
	return "- {name: " + name + ", type: io_tcp, deploy: far, config: {mode: server, bind: ':9000'}}\n"
}

// sluiceGear passes lines on once a file named "open" exists, and dies of the line "poison".
func sluiceGear(name string, keys ...string) string {
	return fmt.Sprintf("- {name: %s, type: exec, config: {name: %s}, supervise: {timeout: 5m}, %s}\n", name, sluice, strings.Join(keys, ", "))
}

var sluice = program("sluice", func() {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Buffer(nil, 16<<20); lines.Scan(); fmt.Println(lines.Text()) {
		if lines.Text() == "poison" {
			os.Exit(7)
		}
		for _, err := os.Stat("open"); err != nil; _, err = os.Stat("open") {
			time.Sleep(10 * time.Millisecond)
		}
	}
})

// The subjects of a scenario in which the foreign gear "feed" sends to the gear "work" on the rack "near".
const (
	fromFeed = "flux.msg.far.feed.out"
	fromWork = "flux.msg.near.work.out"
)

var (
	nearPrint = bentoGear("print", "output: {stdout: {}}", "deploy: near")
	// feedToPrint has no gear between them.
	feedToPrint = wired(foreignGear("feed")+nearPrint, "feed.out > print.in")
	// sourceToPrint has a guaranteed wire and no more.
	sourceToPrint = wired(stdinSource+stdoutSink, guaranteed("source.out > print.in"))
)

func fedByForeignGear(work string) string {
	return wired(foreignGear("feed")+work+nearPrint, "feed.out > work.in", "work.out > print.in")
}

func betweenForeignGears(work string) string {
	return wired(foreignGear("feed")+work+foreignGear("drain"), "feed.out > work.in", "work.out > drain.in")
}
