package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/supervisor"
)

func listeningAddress(t *testing.T) string {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// webGear takes POSTs on an address of its own, or if that is empty, on the supervisor's.
func webGear(name, address, path string) string {
	return fmt.Sprintf("{name: %s, type: bento, config: {bento: {input: {http_server: {address: '%s', path: '%s', timeout: 80s}}}}}", name, address, path)
}

func linesFromTo(first, last int) string {
	var text []byte
	for n := first; n <= last; n++ {
		text = fmt.Appendln(text, n)
	}
	return string(text)
}

func TestReloadOfAFileSource(t *testing.T) {
	r := newRig(t)
	const total = 40_000
	scenario := func(path, tag string) string {
		// Gear "source" keeps the run going, and "gate" holds the file back until it exists.
		return piped("file>gate gate>print source>print",
			"{name: gate, type: exec, config: {name: sh, args: [-c, 'until test -e open; do sleep 0.02; done; exec cat']}}",
			fmt.Sprintf(`{name: file, type: bento, config: {bento: {input: {file: {paths: [%s]}}, pipeline: {processors: [{mapping: 'root = content() + " %s"'}]}}}}`, path, tag))
	}
	r.write("first.txt", linesFromTo(1, total))
	r.write("second.txt", linesFromTo(total+1, total+10))
	run := r.scenario(scenario("first.txt", "old"))
	stdin := run.openStdin()
	run.start()
	r.await("file", "to be held up", func(g supervisor.GearStatus) bool { return g.State == supervisor.Waiting && g.Out > 0 })

	r.reloadTo(scenario("first.txt", "new"), 0).wantStdout("reloaded: replaced file\n")
	r.reloadTo(strings.Replace(scenario("second.txt", "bad"), "{file: {paths: [second.txt]}}", "{http_server: {address: '"+listeningAddress(t)+"'}}", 1), 1).
		wantStderr("the old scenario runs on")
	r.write("open", "")
	finished := func(g supervisor.GearStatus) bool { return g.State == supervisor.Finished }
	r.await("file", "to finish", finished)
	r.reloadTo(scenario("first.txt", "nothing is read again"), 0)
	r.await("file", "to finish", finished)
	r.reloadTo(scenario("second.txt", "afresh"), 0)
	must(t, stdin.Close())

	lines := strings.Split(strings.TrimSpace(run.wait(0).stdout.String()), "\n")
	wantEachOnce(t, lines, total+10, true)
	wantTags(t, lines, "old", "new", "afresh")
}

func TestReloadOfACommandSource(t *testing.T) {
	r := newRig(t)
	scenario := func(script string) string {
		return wiredUp("feed>print", printGear, "{name: feed, type: exec, config: {name: sh, args: [-c, '"+script+"']}}")
	}
	run := r.scenario(scenario("echo old; exec sleep 600")).start()
	run.awaitStdout("old\n")
	r.reloadTo(scenario("echo new"), 0)
	run.wait(0).wantStdout("old\nnew\n")
}

// postNumber returns the status of one POST, or 0 if there was no answer.
func postNumber(url string, number int64) int {
	client := http.Client{Timeout: patience}
	response, err := client.Post(url, "text/plain", strings.NewReader(fmt.Sprint(number)))
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

// postUntilTold posts one number after another, each until it is taken. Its result stops it, and counts both.
func postUntilTold(t *testing.T, url string) (accepted *atomic.Int64, stop func() (refusals []int)) {
	accepted = new(atomic.Int64)
	var stopping atomic.Bool
	done := make(chan []int, 1)
	go func() {
		var refusals []int
		for !stopping.Load() && t.Context().Err() == nil {
			if code := postNumber(url, accepted.Load()+1); code == http.StatusOK {
				accepted.Add(1)
			} else {
				refusals = append(refusals, code)
				time.Sleep(time.Millisecond)
			}
		}
		done <- refusals
	}()
	return accepted, func() []int {
		stopping.Store(true)
		return <-done
	}
}

func awaitMore(t *testing.T, count *atomic.Int64) {
	t.Helper()
	before := count.Load()
	eventually(t, "more posts to be taken", func() bool { return count.Load() > before+5 })
}

func TestReloadOfAnHTTPServerOnItsOwnAddress(t *testing.T) {
	r, address := newRig(t), freeAddress(t)
	scenario := func(name, timeout string) string {
		return wiredUp(name+">print", printGear, strings.Replace(webGear(name, address, "/in"), "80s", timeout, 1))
	}
	run := r.scenario(scenario("web", "80s")).start()
	r.awaitReady("web")
	accepted, stop := postUntilTold(t, "http://"+address+"/in")
	awaitMore(t, accepted)
	r.reloadTo(scenario("web", "81s"), 0).wantStdout("reloaded: replaced web\n")
	awaitMore(t, accepted)
	r.reloadTo(scenario("renamed", "81s"), 0).wantStdout("reloaded: added renamed; removed web\n")
	awaitMore(t, accepted)
	r.reloadTo(wiredUp("renamed>print", printGear, webGear("renamed", listeningAddress(t), "/in")), 1).wantStderr("address already in use")
	awaitMore(t, accepted)
	stop()
	wantEachOnce(t, strings.Fields(run.signal(syscall.SIGTERM).wait(0).stdout.String()), accepted.Load(), true)
}

func TestReloadOfAnHTTPServerOnTheSupervisorsAddress(t *testing.T) {
	r, address := newRig(t), freeAddress(t)
	scenario := func(path, timeout string) string {
		return wiredUp("web>print", printGear, strings.Replace(webGear("web", "", path), "80s", timeout, 1))
	}
	run := r.scenario(scenario("/in", "80s"), "--http", address).start()
	r.awaitReady("web")
	accepted, stop := postUntilTold(t, "http://"+address+"/in")
	for _, timeout := range []string{"81s", "82s", "83s"} {
		awaitMore(t, accepted)
		r.reloadTo(scenario("/in", timeout), 0)
	}
	awaitMore(t, accepted)
	if refusals := stop(); len(refusals) > 0 {
		t.Errorf("%d callers were turned away, the first with %d", len(refusals), refusals[0])
	}
	r.reloadTo(scenario("/moved", "80s"), 0)
	next := accepted.Load() + 1
	if old, moved := postNumber("http://"+address+"/in", next), postNumber("http://"+address+"/moved", next); old != 404 || moved != 200 {
		t.Errorf("the old path answers %d, and the new one %d", old, moved)
	}
	wantEachOnce(t, strings.Fields(run.signal(syscall.SIGTERM).wait(0).stdout.String()), next, true)
}

func TestReloadAnswersTheCallersWhoseMessagesAreYetToBeProcessed(t *testing.T) {
	r, address := newRig(t), freeAddress(t)
	scenario := func(pause string) string {
		return wiredUp("web>print", printGear, strings.Replace(webGear("web", address, "/in"), "80s}", "80s}, processors: [sleep: {duration: "+pause+"}]", 1))
	}
	run := r.scenario(scenario("1ms")).start()
	r.awaitReady("web")
	accepted, stop := postUntilTold(t, "http://"+address+"/in")
	for _, pause := range []string{"2ms", "3ms"} {
		awaitMore(t, accepted)
		r.reloadTo(scenario(pause), 0).wantStdout("reloaded: replaced web\n")
	}
	awaitMore(t, accepted)
	stop()
	wantEachOnce(t, strings.Fields(run.signal(syscall.SIGTERM).wait(0).stdout.String()), accepted.Load(), true)
}
