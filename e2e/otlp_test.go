package e2e

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	metricpb "go.opentelemetry.io/proto/slim/otlp/metrics/v1"
	protobuf "google.golang.org/protobuf/proto"
)

// collector is an OTLP/HTTP receiver.
type collector struct {
	mutex  sync.Mutex
	bodies map[string][]byte
}

// collect has the rig's commands send to a new collector.
func (r *rig) collect(env ...string) *collector {
	c := &collector{bodies: map[string][]byte{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body := readAll(r.t, request.Body)
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.bodies[request.URL.Path] = append(c.bodies[request.URL.Path], body...) // Messages that are joined read as one.
	}))
	r.t.Cleanup(server.Close)
	r.env = append(append(r.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+server.URL), env...)
	return c
}

func (c *collector) raw(signal string) []byte {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.bodies["/v1/"+signal]
}

// traces returns, by trace ID, each span as the names on the way down to it. One that failed is marked with a "!".
func (c *collector) traces(t *testing.T) map[string][]string {
	var data tracepb.TracesData
	must(t, protobuf.Unmarshal(c.raw("traces"), &data))
	byID := map[string]*tracepb.Span{}
	for _, resource := range data.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				byID[string(span.SpanId)] = span
			}
		}
	}
	var way func(id []byte) string
	way = func(id []byte) string {
		if span := byID[string(id)]; span != nil {
			return way(span.ParentSpanId) + "/" + span.Name
		}
		return hex.EncodeToString(id)
	}
	traces := map[string][]string{}
	for _, span := range byID {
		id, name := hex.EncodeToString(span.TraceId), way(span.SpanId)
		if span.Status.GetCode() == tracepb.Status_STATUS_CODE_ERROR {
			name += "!"
		}
		traces[id] = append(traces[id], name)
		slices.Sort(traces[id])
	}
	return traces
}

func wantTrace(t *testing.T, traces map[string][]string, id string, spans ...string) {
	t.Helper()
	if !slices.Equal(traces[id], spans) {
		t.Errorf("trace %s:\n got %q\nwant %q\nall: %q", id, traces[id], spans, traces)
	}
}

func TestOneTraceFollowsAMessage(t *testing.T) {
	for name, source := range map[string]struct{ gear, spans string }{
		"stdin":    {`type: bento, config: {bento: {input: {stdin: {}}}}`, ""},
		"file":     {`type: bento, config: {bento: {input: {file: {paths: [in.txt]}}}}`, ""},
		"command":  {`type: exec, config: {name: cat, args: [in.txt]}`, ""},
		"generate": {`type: bento, config: {bento: {input: {generate: {count: 1, mapping: 'root = "a"'}, processors: [{noop: {}}, {mutation: 'meta x = 1'}]}}}`, "/source/mutation"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c := r.collect()
			r.write("in.txt", "a\n")
			run := r.scenario(`
gears:
  - {name: source, ` + source.gear + `}
  - {name: upper, type: bento, config: {bento: {pipeline: {processors: [{mapping: 'meta = deleted(); root = content().uppercase()'}]}}}}
  - {name: copy, type: exec, config: {name: cat}}
  - name: write
    type: bento
    config: {bento: {pipeline: {processors: [{mapping: 'root = @trace_id'}]}, output: {file: {path: '${! "out" }.txt'}}}}
wires:
  - {from: source.out, to: upper.in}
  - {from: upper.out, to: copy.in, lane: guaranteed}
  - {from: copy.out, to: write.in}
`).feed("a\n").run(0)
			want := append(strings.Fields(source.spans), "/source", "/source/upper", "/source/upper/mapping", "/source/upper/copy",
				"/source/upper/copy/write", "/source/upper/copy/write/mapping")
			slices.Sort(want)
			traces := c.traces(t)
			wantTrace(t, traces, strings.TrimSpace(r.read("out.txt")), want...)
			if len(traces) != 1 {
				t.Errorf("one message made %d traces: %q\n%s", len(traces), traces, &run.stderr)
			}
		})
	}
}

func TestACallersTraceGoesOn(t *testing.T) {
	r := newRig(t)
	c := r.collect()
	run, p := r.serve(`
gears:
  - {name: door, type: bento, config: {bento: {input: {http_server: {timeout: 90s}}, pipeline: {processors: [{mapping: 'meta = deleted()'}]}}}}
  - {name: print, type: bento, config: {bento: {pipeline: {processors: [{mapping: 'root = @trace_id'}]}, output: {stdout: {}}}}}
wires:
  - {from: door.out, to: print.in}
`)
	run.start()
	p.await("/ready", 200)
	const kept, unsampled, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "5bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	for _, header := range []string{"00-" + kept + "-" + parent + "-01", "00-" + unsampled + "-" + parent + "-00"} {
		request, err := http.NewRequest(http.MethodPost, "http://"+p.address+"/post", strings.NewReader("x"))
		must(t, err)
		request.Header.Set("traceparent", header)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		must(t, response.Body.Close())
	}
	run.signal(syscall.SIGTERM).wait(0).wantStdout(kept + "\n" + unsampled + "\n")
	traces := c.traces(t)
	wantTrace(t, traces, kept, parent+"/door", parent+"/door/mapping", parent+"/door/print", parent+"/door/print/mapping")
	wantTrace(t, traces, unsampled)
}

func TestSpansQuoteNoPayload(t *testing.T) {
	r := newRig(t)
	c := r.collect()
	const secret = "4111-secret"
	r.scenario(`
input: {stdin: {}}
pipeline:
  processors:
    - group_by_value: {value: '${! content() }'}
    - mapping: 'root = throw("bad card " + content().string())'
output: {stdout: {}}
`).feed(secret + "\n").run(3)
	traces := c.traces(t)
	wantTrace(t, traces, strings.ReplaceAll(r.letters()[0].FluxID, "-", ""), "/main!", "/main/group_by_value", "/main/mapping!")
	if raw := string(c.raw("traces")); strings.Contains(raw, secret) || strings.Contains(raw, "bad card") {
		t.Errorf("the spans quote the payload or the error: %q", raw)
	}
}

func TestSamplingKeepsWholeTracesAndChangesNoResult(t *testing.T) {
	r := newRig(t)
	const messages = 1000
	var input strings.Builder
	for i := range messages {
		fmt.Fprintf(&input, `{"z": %d.50, "a": "<é>", "big": 12345678901234567890}`+"\n", i)
	}
	scenario := strings.Replace(threeGears, "root = content().uppercase()", "root = this; root.half = this.z / 2", 1)
	untraced := r.scenario(scenario).feed(input.String()).run(0).stdout.String()
	c := r.collect("OTEL_TRACES_SAMPLER=parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG=0.2")
	r.scenario(scenario).feed(input.String()).run(0).wantStdout(untraced)
	traces := c.traces(t)
	if len(traces) < messages/10 || len(traces) > messages*3/10 { // Eight standard deviations to either side.
		t.Errorf("a fifth of %d messages came to %d traces", messages, len(traces))
	}
	for id := range traces {
		if wantTrace(t, traces, id, "/source", "/source/upper", "/source/upper/mapping", "/source/upper/print"); t.Failed() {
			break
		}
	}
}

func TestMetricsAreSentOverOTLP(t *testing.T) {
	r := newRig(t)
	c := r.collect("OTEL_TRACES_EXPORTER=none", "OTEL_SERVICE_NAME=shop")
	r.scenario(threeGears).feed("a\nb\n").run(0)
	var data metricpb.MetricsData
	must(t, protobuf.Unmarshal(c.raw("metrics"), &data))
	got := map[string]float64{}
	for _, resource := range data.ResourceMetrics {
		wantContains(t, "the resource", resource.Resource.String(), `"shop"`)
		for _, scope := range resource.ScopeMetrics {
			for _, metric := range scope.Metrics {
				for _, point := range metric.GetSum().GetDataPoints() {
					got[metric.Name+" "+point.Attributes[0].Value.GetStringValue()] = point.GetAsDouble()
				}
				for _, point := range metric.GetHistogram().GetDataPoints() {
					got[metric.Name+" "+point.Attributes[0].Value.GetStringValue()] = float64(point.Count)
				}
			}
		}
	}
	for _, name := range []string{"flux.gear.messages_in", "flux.gear.messages_out", "flux.gear.processing_time_ms", "bento.processor_sent"} {
		if got[name+" upper"] != 2 {
			t.Errorf("%s of gear upper is not 2: %v", name, got)
		}
	}
	if len(c.raw("traces")) > 0 {
		t.Error("spans were sent, with their exporter set to none")
	}
}

func TestACollectorThatIsDownFailsNoRun(t *testing.T) {
	r := newRig(t)
	r.env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + freeAddress(t)}
	r.scenario(threeGears).feed("a\n").run(0).wantStdout("A\n").wantStderr("over OTLP")
}
