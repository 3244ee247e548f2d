package e2e

import (
	"encoding/json"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/rack"
	"github.com/gearbox-project/gearbox/supervisor"
)

var (
	westSource = bentoGear("source", "input: {stdin: {}}", "deploy: west")
	westToNear = wired(westSource+sluiceGear("work", "deploy: near")+nearPrint, "source.out > work.in", "work.out > print.in")
)

func TestRackMistakes(t *testing.T) {
	t.Parallel()
	const nowhere = "nats://127.0.0.1:1"
	hot := wired(westSource+nearPrint, "source.out > print.in, lane: hot")
	for name, c := range map[string]struct {
		scenario string
		flags    []string
		want     []string
	}{
		"no gear":          {westToNear, []string{"--rack", "east"}, []string{`no gear is deployed to rack "east"`, "hint: ", "near", "west"}},
		"no name":          {westToNear, []string{"--rack", "a.>"}, []string{`"a.>" is not a rack's name`}},
		"no bus":           {westToNear, []string{"--rack", "west"}, []string{"scenario.yaml:6", `from rack "west" to rack "near"`, "--nats"}},
		"a hot wire":       {hot, []string{"--rack", "west"}, []string{"hot", "lane: guaranteed"}},
		"a foreign gear":   {feedToPrint, []string{"--rack", "far"}, []string{"io_tcp"}},
		"all gears here":   {feedToPrint, nil, []string{"io_tcp"}},
		"a missing CA":     {sourceToPrint, []string{"--nats", nowhere, "--nats-ca", "no-ca.pem"}, []string{"no-ca.pem", "hint: "}},
		"missing creds":    {sourceToPrint, []string{"--nats", nowhere, "--nats-creds", "no.creds"}, []string{"no.creds", "hint: "}},
		"half of a pair":   {sourceToPrint, []string{"--nats", nowhere, "--nats-cert", "cert.pem"}, []string{"hint: ", "--nats-key"}},
		"a bad URL":        {sourceToPrint, []string{"--nats", "nats://user:" + card + "@127.0.0.1:port"}, []string{"bad URL", "hint: "}},
		"a useless stream": {sourceToPrint, []string{"--stream-size", "1KiB"}, []string{"64 KiB", "--stream-size"}},
	} {
		t.Run(name, func(t *testing.T) {
			run := newRig(t).scenario(c.scenario, c.flags...).run(1).wantStderr(c.want...)
			wantNoCard(t, map[string]string{"stderr": run.stderr.String()})
		})
	}
}

func TestWithoutARackAllGearsRunHere(t *testing.T) {
	r := newRig(t)
	r.write("open", "")
	r.scenario(westToNear).feed(numbers(1, 10)).run(0).wantStdout(numbers(1, 10))
}

func TestSpaceIsKeptForAnAbsentRackAndThenFreed(t *testing.T) {
	west, b, text := newRig(t), newBroker(t).start(), padded(1500)
	near := west.another()
	scenario := wired(westSource+bentoGear("quick", "output: {file: {path: quick.txt}}", "deploy: west")+nearPrint,
		guaranteed("source.out > quick.in"), "source.out > print.in")
	westRun := west.scenario(scenario, b.as("west", "--stream-size", "1MiB")...).feed(text).start()
	west.awaitUnhealthy("source", "is full")

	nearRun := near.scenario(scenario, b.as("near")...).start()
	westRun.wait(0)
	wantText(t, "the quick reader's file", west.read("quick.txt"), text)
	eventually(t, "an empty stream", func() bool { return b.stream(rack.Messages).CachedInfo().State.Msgs == 0 })
	nearRun.signal(os.Interrupt).wait(0).wantStdout(text)
}

func TestSupervisorsOfOneRackShareAWireAndTakeOver(t *testing.T) {
	const total, subject = 300, "flux.msg.west.source.out"
	west, b := newRig(t), newBroker(t).start()
	west.scenario(westToNear, b.as("west")...).feed(numbers(1, total)).run(0)
	first, second := west.another(), west.another()
	firstRun, secondRun := first.scenario(westToNear, b.as("near")...).start(), second.scenario(westToNear, b.as("near")...).start()
	first.await("work", "to have its share", hasInput)
	second.await("work", "to have its share", hasInput)

	firstRun.signal(syscall.SIGKILL).wait(-1).wantStdout("")
	second.write("open", "")
	b.awaitConsumer(subject, "to settle all", func(c *jetstream.ConsumerInfo) bool { return c.AckFloor.Stream == total })
	wantText(t, "what the second printed", sorted(secondRun.signal(os.Interrupt).wait(0).stdout.String()), sorted(numbers(1, total)))
}

func TestClusterGetsThreeReplicasAndKeepsOrder(t *testing.T) {
	r := newRig(t)
	routes := []string{freeAddress(t), freeAddress(t), freeAddress(t)}
	var brokers []*broker
	for i, route := range routes {
		b := newBroker(t)
		b.options.ServerName, b.options.Routes = "nats-"+strconv.Itoa(i), server.RoutesFromStr("nats://"+strings.Join(routes, ",nats://"))
		// Its clients know of one server only.
		b.options.Cluster = server.ClusterOpts{Name: "three", Host: b.options.Host, Port: int(netip.MustParseAddrPort(route).Port()), NoAdvertise: true}
		brokers = append(brokers, b.start())
	}
	eventually(t, "the cluster to form", func() bool {
		return slices.ContainsFunc(brokers, func(b *broker) bool { return len(b.server.JetStreamClusterPeers()) == len(brokers) })
	})
	r.scenario(sourceToPrint, "--nats", brokers[0].url).feed(numbers(1, 5000)).run(0).wantStdout(numbers(1, 5000))
	wantEqual(t, "the stream's replicas", brokers[0].stream(rack.Messages).CachedInfo().Config.Replicas, 3)
}

func TestStatusOverNATS(t *testing.T) {
	west, b := newRig(t), newBroker(t)
	asker, near, twin := west.another(), west.another(), west.another()
	asker.command("status", "--nats", b.url).run(1).wantStderr("cannot connect to NATS")
	// This one is there before the server is.
	run := west.scenario(westToNear, b.as("west")...)
	stdin := run.openStdin()
	run.start()
	west.awaitUnhealthy("source", "not connected")
	b.start()
	send(t, stdin, numbers(1, 70))
	for _, r := range []*rig{near, twin} {
		r.scenario(westToNear, b.as("near")...).start()
		r.awaitBacklog("work.in", 70)
	}

	var status supervisor.Status
	var gears []string
	// On a crowded machine an answer can come too late for one asking.
	eventually(t, "all three to answer", func() bool {
		ask := asker.command("status", "--nats", b.url, "--json").start()
		<-ask.exited
		status, gears = supervisor.Status{}, nil
		_ = json.Unmarshal([]byte(ask.stdout.String()), &status)
		for _, gear := range status.Gears {
			gears = append(gears, gear.Rack+"."+gear.Name)
		}
		return len(gears) == 5 && ask.cmd.ProcessState.Success()
	})
	slices.Sort(gears)
	wantEqual(t, "the gears", gears, []string{"near.print", "near.print", "near.work", "near.work", "west.source"})
	wantEqual(t, "the wires", status.Wires, []supervisor.WireStatus{
		{From: "source.out", To: "work.in", Rack: "near", Subject: "flux.msg.west.source.out", Backlog: 70},
	})
	eventually(t, "a table of both racks and the backlog", func() bool {
		ask := asker.command("status", "--nats", b.url).start()
		<-ask.exited
		table := ask.stdout.String()
		return strings.Contains(table, "west") && strings.Contains(table, "near") && strings.Contains(table, "work.in")
	})
	asker.command("status", "--nats", newBroker(t).start().url).run(4)
}

func twoRacks(r *rig) {
	program := filepath.Join(r.t.TempDir(), "two-racks")
	// Not go run, which would keep the signal to itself.
	build := exec.Command("go", "build", "-o", program, "./examples/two-racks")
	build.Dir = r.dir
	if text, err := build.CombinedOutput(); err != nil {
		r.t.Fatalf("%v: %s", err, text)
	}
	address := freeAddress(r.t)
	run := r.prepare(exec.Command(program, "-nats", address)).start()
	want := r.read("examples/two-racks/expected.txt")
	run.awaitStdout(want)
	run.signal(os.Interrupt).wait(0).wantStderr("status --nats nats://" + address)
	if !strings.HasPrefix(run.stdout.String(), want) {
		r.t.Errorf("it printed %q", run.stdout.String())
	}
}
