package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gearbox-project/gearbox/supervisor"
)

// onBothServers runs a test on the embedded server and on an outside one, with the flags for each.
func onBothServers(t *testing.T, test func(r *rig, flags ...string)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(newRig(t)) })
	t.Run("outside", func(t *testing.T) { test(newRig(t), "--nats", newBroker(t).start().url) })
}

func TestGuaranteedWiresKeepOrderAndEnd(t *testing.T) {
	onBothServers(t, func(r *rig, flags ...string) {
		r.write("open", "")
		scenario := wired(stdinSource+mappingGear("copy", "root = content()")+stdoutSink+fileSink("archive"),
			guaranteed("source.out > copy.in"), guaranteed("copy.out > print.in"), guaranteed("copy.out > archive.in"))
		// Each run finds the one before it settled, and the short ones end while their last message is barely stored.
		all := ""
		for _, text := range []string{numbers(1, 10_000), "same\nsame\n\nsame\n", "", "last\n"} {
			r.scenario(scenario, flags...).feed(text).run(0).wantStdout(text)
			all += text
		}
		wantText(r.t, "the archive", r.read("archive.txt"), all)
	})
}

// countdown sends a number round a guaranteed wire, one less each time, until it is below 1.
func countdown() string {
	loop := mappingGear("loop", `root = this.assign({"left": this.left - 1})`)
	again := mappingGear("again", `root = if this.left < 1 { deleted() }`)
	done := mappingGear("done", `root = if this.left < 1 { this.id } else { deleted() }`)
	return wired(stdinSource+loop+again+done+stdoutSink,
		"source.out > loop.in", "loop.out > again.in", guaranteed("again.out > loop.in"), "loop.out > done.in", "done.out > print.in")
}

func TestCycleEndsAndHop65IsDeadLettered(t *testing.T) {
	onBothServers(t, func(r *rig, flags ...string) {
		r.scenario(countdown(), flags...).feed(`{"id":1,"left":3}` + "\n" + `{"id":2,"left":65}` + "\n").run(0).wantStdout("1\n2\n")
		r.scenario(countdown(), flags...).feed(`{"id":3,"left":66}` + "\n").run(3).wantStdout("")
		letters := r.letters()
		wantLetters(r.t, letters, "again", `{"id":3,"left":1}`)
		wantContains(r.t, "the reason", letters[0].Reason, "64 hops", "hint: ")
	})
}

var sourceToSluice = wired(stdinSource+sluiceGear("sluice")+stdoutSink, guaranteed("source.out > sluice.in"), "sluice.out > print.in")

// drainWithBacklog stores text on a wire, lets a little of it through, and returns that.
func drainWithBacklog(r *rig, text string, flags ...string) (printed string) {
	r.t.Helper()
	run := r.scenario(sourceToSluice, flags...).feed(text).start()
	r.awaitBacklog("sluice.in", uint64(strings.Count(text, "\n")))
	r.await("sluice", "to have messages", hasInput)
	run.signal(syscall.SIGTERM).awaitStderr("draining")
	eventually(r.t, "the drain", func() bool { return r.status(0).Draining })
	r.write("open", "")
	printed = run.wait(0).stdout.String()
	if printed == "" || len(printed) > len(text)/2 {
		r.t.Fatalf("the drain printed %d of %d bytes", len(printed), len(text))
	}
	return printed
}

func TestDrainLeavesStoredMessagesForTheNextRun(t *testing.T) {
	onBothServers(t, func(r *rig, flags ...string) {
		printed := drainWithBacklog(r, numbers(1, 2000), flags...)
		printed += r.scenario(sourceToSluice, flags...).run(0).stdout.String()
		wantText(r.t, "what both runs printed", printed, numbers(1, 2000))
	})
}

func TestMessagesOfAWireThatIsGoneAreKeptAndNamed(t *testing.T) {
	r := newRig(t)
	printed := drainWithBacklog(r, numbers(1, 200))
	other := wired(bentoGear("other", "input: {stdin: {}}")+stdoutSink, guaranteed("other.out > print.in"))
	r.scenario(other).feed("x\n").run(0).wantStdout("x\n").wantStderr("on flux.msg.local.source.out", "put the wires back")
	r.scenario(other, "--nats", newBroker(t).start().url).feed("x\n").run(0).wantStderr("on flux.msg.local.source.out", "without --nats")
	wantText(t, "what was printed", printed+r.scenario(sourceToSluice).run(0).stdout.String(), numbers(1, 200))
}

// padded returns numbered lines of very different lengths, so that a short one would fit where a long one did not.
func padded(count int) string {
	var text strings.Builder
	for n := range count {
		fmt.Fprintf(&text, "%d %s\n", n, strings.Repeat("x", []int{0, 3000, 100, 900}[n%4]))
	}
	return text.String()
}

func TestFullStreamHoldsTrafficAndDropsNothing(t *testing.T) {
	t.Parallel()
	text := padded(1000)
	scenarios := map[string]string{
		"one wire": sourceToSluice,
		"a chain whose messages grow": wired(stdinSource+mappingGear("grow", `root = content().string() + "|" + "y".repeat(1000)`)+
			mappingGear("shrink", `root = content().string().split("|").index(0)`)+sluiceGear("sluice")+stdoutSink,
			guaranteed("source.out > grow.in"), guaranteed("grow.out > shrink.in"), guaranteed("shrink.out > sluice.in"), "sluice.out > print.in"),
		"fan-out to a slow reader": wired(stdinSource+sluiceGear("sluice")+stdoutSink+bentoGear("quick", "output: {drop: {}}"),
			guaranteed("source.out > quick.in"), guaranteed("source.out > sluice.in"), "sluice.out > print.in"),
	}
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			onBothServers(t, func(r *rig, flags ...string) {
				run := r.scenario(scenario, append(flags, "--stream-size", "1MiB")...).feed(text).start()
				r.awaitUnhealthy("source", "is full")
				r.write("open", "")
				run.wait(0).wantStdout(text)
			})
		})
	}
}

func TestCycleDoesNotFillTheStream(t *testing.T) {
	r, pad := newRig(t), strings.Repeat("x", 256<<10)
	const count = 600
	var text strings.Builder
	for id := 1; id <= count; id++ {
		fmt.Fprintf(&text, `{"id":%d,"left":2,"pad":"%s"}`+"\n", id, pad)
	}
	run := r.scenario(countdown(), "--stream-size", "96MiB").feed(text.String()).run(0)
	wantText(t, "stdout", sorted(run.stdout.String()), sorted(numbers(1, count)))
}

func TestLargerStreamSizeFreesAFullStream(t *testing.T) {
	r, text := newRig(t), padded(2000)
	r.scenario(sourceToSluice, "--stream-size", "1MiB").run(0)
	run := r.scenario(sourceToSluice, "--stream-size", "16MiB").feed(text).start()
	r.awaitBacklog("sluice.in", 2000)
	run.signal(syscall.SIGKILL).wait(-1)
	// Nor does a smaller one drop what is stored.
	r.write("open", "")
	r.scenario(sourceToSluice, "--stream-size", "1MiB").run(0).wantStdout(text)
}

func TestLargeMessagesKeepMemoryBounded(t *testing.T) {
	needsProc(t)
	const count, size, bound = 120, 4 << 20, 440 << 20
	r := newRig(t)
	scenario := wired(stdinSource+sluiceGear("sluice")+mappingGear("measure", "root = content().length()")+stdoutSink,
		guaranteed("source.out > sluice.in"), "sluice.out > measure.in", "measure.out > print.in")
	run := r.scenario(scenario)
	stdin := run.openStdin()
	run.start()
	// Small messages first make the reader ask for many at a time.
	r.write("open", "")
	send(t, stdin, strings.Repeat("x\n", 5000))
	r.await("print", "to have the small ones", func(g supervisor.GearStatus) bool { return g.In == 5000 })
	must(t, os.Remove(r.path("open")))
	line := strings.Repeat("x", size) + "\n"
	for range count {
		send(t, stdin, line)
	}
	r.awaitBacklog("sluice.in", count)
	r.write("open", "")
	want := strings.Repeat("1\n", 5000) + strings.Repeat(strconv.Itoa(size)+"\n", count)
	eventually(t, "all of the output", func() bool { return len(run.stdout.String()) >= len(want) })

	self, err := procfs.NewProc(run.cmd.Process.Pid)
	must(t, err)
	status, err := self.NewStatus()
	must(t, err)
	if t.Logf("%d MiB passed, with at most %d MiB resident", count*size>>20, status.VmHWM>>20); status.VmHWM > bound {
		t.Errorf("that is over %d MiB", bound>>20)
	}
	must(t, stdin.Close())
	run.wait(0).wantStdout(want)
}

func needsProc(t *testing.T) {
	if _, err := procfs.Self(); err != nil {
		t.Skip("this test needs /proc")
	}
}

func TestEmbeddedServerOpensNoPort(t *testing.T) {
	needsProc(t)
	r := newRig(t)
	run := r.scenario(sourceToPrint)
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "stored\n")
	run.awaitStdout("stored\n")

	self, err := procfs.NewProc(run.cmd.Process.Pid)
	must(t, err)
	files, err := self.FileDescriptorTargets()
	must(t, err)
	sockets, err := os.ReadFile("/proc/net/tcp")
	must(t, err)
	more, _ := os.ReadFile("/proc/net/tcp6") // A machine may have no IPv6.
	for line := range strings.Lines(string(sockets) + string(more)) {
		const address, inode = 1, 9
		if fields := strings.Fields(line); slices.Contains(files, "socket:["+fields[inode]+"]") {
			t.Errorf("the supervisor has a TCP socket at %s", fields[address])
		}
	}
}

func TestEveryRequestAnswered200SurvivesFiftyKills(t *testing.T) {
	const kills, clients = 50, 8
	r, address := newRig(t), freeAddress(t)
	scenario := wired(bentoGear("source", "input: {http_server: {path: /in, address: "+address+"}}")+
		bentoGear("sink", `pipeline: {processors: [{mapping: 'root = content().string() + " " + @flux_id'}]}, output: {file: {path: out.txt}}`),
		guaranteed("source.out > sink.in"))

	var answered, sent atomic.Int64
	var stop atomic.Bool
	var load sync.WaitGroup
	accepted := make([]map[string]int, clients)
	client := &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	defer client.CloseIdleConnections()
	defer stop.Store(true)
	for i := range accepted {
		accepted[i] = map[string]int{}
		load.Go(func() {
			for !stop.Load() {
				body := "equal"
				if i%2 == 0 {
					body = strconv.FormatInt(sent.Add(1), 10)
				}
				response, err := client.Post("http://"+address+"/in", "text/plain", strings.NewReader(body))
				if err != nil {
					time.Sleep(10 * time.Millisecond) // Leave the CPU to the next supervisor.
				} else if _ = response.Body.Close(); response.StatusCode == http.StatusOK {
					accepted[i][body]++
					answered.Add(1)
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range kills {
		// More than can still be on their way from the last supervisor.
		enough := answered.Load() + clients + 1 + random.Int64N(60)
		run := r.scenario(scenario).start()
		eventually(t, "answers", func() bool { return answered.Load() >= enough })
		run.signal(syscall.SIGKILL).wait(-1)
	}
	stop.Store(true)
	load.Wait()
	r.scenario(strings.Replace(scenario, "http_server: {path: /in, address: "+address+"}", "stdin: {}", 1)).run(0)

	// A message may come twice, so equal bodies are told apart by their ids.
	arrived, seen := map[string]int{}, map[string]bool{}
	for line := range strings.Lines(r.read("out.txt")) {
		if body, _, _ := strings.Cut(line, " "); !seen[line] {
			seen[line] = true
			arrived[body]++
		}
	}
	for _, bodies := range accepted {
		for body, count := range bodies {
			if arrived[body] -= count; arrived[body] < 0 {
				t.Errorf("a request with the body %q was answered 200 and never arrived", body)
			}
		}
	}
	t.Logf("%d requests were answered 200, and %d arrived", answered.Load(), len(seen))
}

func TestBacklogOfOneRemovedFanOutWireIsKept(t *testing.T) {
	r := newRig(t)
	printed := drainWithBacklog(r, numbers(1, 200))
	other := wired(bentoGear("source", "input: {stdin: {}}")+bentoGear("other", "output: {drop: {}}"), guaranteed("source.out > other.in"))
	r.scenario(other).run(0).wantStderr("for gearbox_local_sluice_in", "put the wires back")
	wantText(t, "what was printed", printed+r.scenario(sourceToSluice).run(0).stdout.String(), numbers(1, 200))
}

func TestRejectedMessageIsNotRewoundPastAndEndsAsADeadLetter(t *testing.T) {
	r := newRig(t)
	scenario := func(retryFor string) string {
		work := mappingGear("work", `root = content().number()`, "supervise: {on_error: reject, retry_for: "+retryFor+"}")
		return wired(bentoGear("source", "input: {stdin: {}}")+work+stdoutSink, guaranteed("source.out > work.in"), "work.out > print.in")
	}
	run := r.scenario(scenario("1h")).feed("bad\n" + numbers(1, 50)).start()
	r.await("work", "to refuse it again", func(g supervisor.GearStatus) bool { return g.Failed >= 2 })
	run.awaitStdout(numbers(1, 50))
	run.signal(syscall.SIGTERM).wait(0)
	r.scenario(scenario("1ms")).run(3).wantStdout("")
	wantLetters(t, r.letters(), "work", "bad")
}

func TestReloadLeavesASharedWireAlone(t *testing.T) {
	r := newRig(t)
	gears := bentoGear("source", "input: {stdin: {}}") + stdoutSink
	run := r.scenario(wired(gears, guaranteed("source.out > print.in")), "--nats", newBroker(t).start().url)
	run.openStdin()
	run.start()
	r.awaitReady("source", "print")
	r.write("scenario.yaml", wired(gears, "source.out > print.in"))
	r.command("reload").run(1).wantStderr("other supervisors may share it")
}
