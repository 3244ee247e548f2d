package bento_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

const byFours = "count: 4, processors: [" + joined + "]"

// countOnly holds the places of a batch policy that has no period. IN and OUT stand for an input and an output.
var countOnly = map[string]string{
	"input":  "input: {batched: {child: IN, policy: {" + byFours + "}}}\noutput: OUT",
	"buffer": "input: IN\nbuffer: {memory: {batch_policy: {enabled: true, " + byFours + "}}}\noutput: OUT",
	"output": "input: IN\noutput: {broker: {batching: {" + byFours + "}, outputs: [OUT]}}",
}

func TestGearFlushesACountAtTheEnd(t *testing.T) {
	each(t, countOnly, func(t *testing.T, config string) {
		r := newRig(t, strings.NewReplacer("IN", "{stdin: {}}", "OUT", "{stdout: {}}").Replace(config))
		same(t, "stdout", r.run(strings.Join(numbered("%d", 10), "\n")), "0123", "4567", "89")
	})
}

func TestGearFlushesACountAtADrain(t *testing.T) {
	each(t, countOnly, func(t *testing.T, config string) {
		r := newRig(t, strings.NewReplacer("IN", "{flux_in_g: {}}", "OUT", toOut).Replace(config)).host()
		outcome := r.submit("in", messagesOf(numbered("%d", 6)...)...)
		r.until("a full batch", func() bool { return len(r.bodies("out")) > 0 })
		must(t, r.gear.Drain(r.ctx))
		must(t, errors.Join(outcome()...))
		same(t, "out", r.bodies("out"), "0123", "45")
	})
}

func TestGearFlushesWholeBatchesAcrossTwoGears(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
gears:
  - {name: a, type: bento, config: {bento: {input: {batched: {child: {stdin: {}}, policy: {count: 3}}}}}}
  - {name: b, type: bento, config: {bento: {output: {broker: {batching: {`+byFours+`}, outputs: [{stdout: {}}]}}}}}
wires: [{from: a.out, to: b.in}]`)
	same(t, "stdout", r.run("a\nb\nc\nd\ne\nf\ng\nh\ni\nj\nk\n"), "abcd", "efgh", "ijk")
}

func TestGearKeepsAWindowAcrossAKill(t *testing.T) {
	t.Parallel()
	r := newRig(t, fmt.Sprintf(`
input: {flux_in_g: {}, processors: [{log: {message: 'holding ${! content() }'}}]}
buffer: {system_window: {size: 1h, timestamp_mapping: 'root = %d'}}
pipeline: {processors: [%s]}`, time.Now().Add(time.Hour).Unix(), joined)).host()
	outcome := r.submit("in", messagesOf("a", "b", "c")...)
	r.untilLogged("holding c")
	r.kill()
	must(t, r.gear.Drain(r.ctx))
	must(t, errors.Join(outcome()...))
	same(t, "out", r.bodies("out"), "abc")
}

func TestGearFailsALateMessageAndReplaysIt(t *testing.T) {
	t.Parallel()
	const config = fromStdin + toStdout + "buffer: {system_window: {size: 1h, timestamp_mapping: root = this}}\n" +
		"pipeline: {processors: [{mapping: root = @window_end_timestamp}]}"
	p := newReplayer(t)
	if same(t, "the first run", p.run(config, "60\n7200000000\n"), "2198-02-27T08:00:00Z"); p.letters != 1 {
		t.Errorf("there are %d letters", p.letters)
	}
	if same(t, "the replay", p.run(config, ""), "1970-01-01T01:00:00Z"); p.letters != 0 {
		t.Errorf("%d letters are left", p.letters)
	}
}

func TestGearKeepsAMemoryBufferAcrossAKill(t *testing.T) {
	each(t, map[string]struct{ processors, response string }{
		"answered on entry": {"{noop: {}}", ""},
		"with a response":   {"{mapping: root = content().uppercase()}, {sync_response: {}}", "A"},
	}, func(t *testing.T, c struct{ processors, response string }) {
		s, address := newShop(t), freeAddress(t)
		r := newRig(t, fmt.Sprintf(`
ports: {}
input: {http_server: {address: '%s', path: /, timeout: 30s}, processors: [%s]}
buffer: {memory: {}}
pipeline: {processors: [{mapping: root = content().uppercase() + "!"}]}
output: {http_client: {url: '%s', retries: 0}}`, address, c.processors, s.URL)).start("")
		var status int
		var body []byte
		r.until("an answer", func() bool {
			response, err := http.Post("http://"+address, "text/plain", strings.NewReader("a"))
			if err == nil {
				defer response.Body.Close()
				status = response.StatusCode
				body, _ = io.ReadAll(response.Body)
			}
			return err == nil
		})
		if status != http.StatusOK || string(body) != c.response {
			t.Fatalf("the answer is %d %q", status, body)
		}
		r.until("a refusal", func() bool { return s.refusals.Load() > 0 })
		r.kill()
		s.open.Store(true)
		r.until("the write", func() bool { return strings.HasPrefix(s.taken.String(), "A!\n") })
	})
}

func TestGearKeepsTheTypesOfItsInputsMetadata(t *testing.T) {
	t.Parallel()
	r := newRig(t, toStdout+`
input: {generate: {count: 1, interval: "", mapping: 'meta = {"n": 1, "f": 1.5, "b": true, "s": "1", "o": {"a": [1]}, "raw": "x".bytes(), "t": 0.ts_round(1)}'}}
pipeline: {processors: [{mapping: 'root = [@n, @f, @b, @s, @o, @raw.type(), @t.type()]'}]}`)
	same(t, "stdout", r.run(""), `[1,1.5,true,"1",{"a":[1]},"bytes","timestamp"]`)
}

const oneAtATime = fromStdin + "output: {http_client: {retries: 0, max_in_flight: 1, url: '%s'}}\n"

func TestGearKeepsOrderThroughAnOutage(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	var taken sharedBuffer
	url := newServer(t, func(body string) int {
		if n := requests.Add(1); (n > 5 && n < 9) || n == 20 {
			return http.StatusServiceUnavailable
		}
		fmt.Fprintln(&taken, body)
		return http.StatusOK
	})
	lines := numbered("%d", 100)
	newRig(t, fmt.Sprintf(oneAtATime, url)).run(strings.Join(lines, "\n"))
	same(t, "written", linesOf(taken.String()), lines...)
}

func TestGearWritesTheFollowersOfAMessageThatIsRefusedForGood(t *testing.T) {
	t.Parallel()
	var taken sharedBuffer
	url := newServer(t, func(body string) int {
		if body == "b" {
			return http.StatusBadRequest
		}
		fmt.Fprintln(&taken, body)
		return http.StatusOK
	})
	_, letters := newRig(t, fmt.Sprintf(oneAtATime, url)+"supervise: {retry_for: 300ms}").runFailing("a\nb\nc\nd\n")
	same(t, "letters", letters, "b")
	same(t, "written", linesOf(taken.String()), "a", "c", "d")
}

// copier is a processor that writes a copy of each message to the output resource "copies".
type copier struct{ resources *service.Resources }

func init() {
	service.MustRegisterProcessor("test_copy", service.NewConfigSpec(), func(_ *service.ParsedConfig, resources *service.Resources) (service.Processor, error) {
		return copier{resources}, nil
	})
}

func (copier) Close(context.Context) error { return nil }

func (c copier) Process(ctx context.Context, msg *service.Message) (_ service.MessageBatch, err error) {
	accessErr := c.resources.AccessOutput(ctx, "copies", func(output *service.ResourceOutput) { err = output.Write(ctx, msg.Copy()) })
	return service.MessageBatch{msg}, errors.Join(accessErr, err)
}

func TestBuiltinPluginWritesToAnOutputResource(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
output_resources: [{label: copies, file: {path: '@DIR@/copies'}, processors: [{mapping: root = content().uppercase()}]}]
pipeline: {processors: [{test_copy: {}}]}`).host()
	r.pass("a", "b")
	same(t, "out", r.bodies("out"), "a", "b")
	same(t, "copies", linesOf(r.read("copies")), "A", "B")
}
