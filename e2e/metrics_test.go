package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker"
)

// measured has each way that a message can be counted: by the shortcut, by the engine, by a command, and on a guaranteed wire.
const measured = `
gears:
  - {name: source, type: bento, config: {bento: {input: {stdin: {}}}}}
  - name: quick
    type: bento
    config:
      bento:
        pipeline:
          processors:
            - {label: sift, mapping: 'root = if content() == "skip" { deleted() }'}
            - mapping: 'root = if content() == "bad" { throw("no") } else { content().uppercase() }'
  - {name: copy, type: exec, config: {name: cat}}
  - name: print
    type: bento
    config:
      bento:
        pipeline:
          processors:
            - metric: {type: counter, name: words, labels: {word: '${! content() }'}}
            - metric: {type: gauge, name: length, value: '${! content().length() / 2 }'}
            - archive: {format: lines}
        output: {switch: {cases: [{check: 'content() == "x"', output: {drop: {}}}, {output: {stdout: {}}}]}}
wires:
  - {from: source.out, to: quick.in}
  - {from: quick.out, to: copy.in, lane: guaranteed}
  - {from: copy.out, to: print.in}
`

func TestPrometheusScrapesAScenario(t *testing.T) {
	needs(t, "prometheus", "promtool")
	r := newRig(t)
	run, p := r.serve(measured)
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "one\nskip\nbad\none\nthree\n")
	page := p.await("/metrics", 200,
		`flux_gear_messages_in_total{gear="quick"} 5`,
		`flux_gear_messages_out_total{gear="quick"} 3`,
		`flux_gear_processing_time_seconds_count{gear="copy"} 3`,
		`gearbox_gear_failed_total{gear="quick"} 1`,
		`gearbox_gear_dead_letters_total{gear="quick"} 1`,
		`gearbox_gear_stored_letters{gear="quick"} 1`,
		`gearbox_gear_state{gear="print",state="running"} 1`,
		`gearbox_gear_cpu_seconds_total{gear="print"} `,
		`gearbox_gear_in_flight{gear="print"} 0`,
		`gearbox_gear_ready{gear="print"} 1`,
		`gearbox_wire_backlog{from="quick.out",subject="flux.msg.local.quick.out",to="copy.in"} 0`,
		`bento_input_received_total{gear="source",path="root.input"} 5`,
		`bento_processor_received_total{gear="quick",label="sift",path="root.pipeline.processors.0"} 5`,
		`bento_processor_sent_total{gear="quick",label="sift",path="root.pipeline.processors.0"} 4`,
		`bento_processor_received_total{gear="quick",path="root.pipeline.processors.1"} 4`,
		`bento_processor_error_total{gear="quick",path="root.pipeline.processors.1"} 1`,
		`bento_output_sent_total{gear="quick",path="root.output"} 3`,
		`bento_words_total{gear="print",path="root.pipeline.processors.0",word="ONE"} 2`,
		`bento_length{gear="print",path="root.pipeline.processors.1"} 2.5`,
		`bento_processor_latency_seconds_count{gear="print",path="root.pipeline.processors.2"} 3`,
	)
	for _, ours := range []string{"gearbox_host", "scaffolding", "output.processors", "processors.2.processors", `memory_bytes{gear="copy"} 0`} {
		if strings.Contains(page, ours) {
			t.Errorf("the page has %q:\n%s", ours, page)
		}
	}
	r.prepare(exec.Command("promtool", "check", "metrics")).feed(page).run(0)

	server := probe{t: t, address: freeAddress(t)}
	config := r.write("prometheus.yaml", fmt.Sprintf(
		"scrape_configs: [{job_name: gearbox, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", p.address))
	r.prepare(exec.Command("prometheus", "--config.file", config, "--storage.tsdb.path", "tsdb", "--web.listen-address", server.address)).start()
	query := `sum(flux_gear_messages_in_total) + sum(bento_words_total) * 100`
	server.await("/api/v1/query?query="+url.QueryEscape(query), 200, `"316"`)
}

func TestCountersSurviveAKill(t *testing.T) {
	r := newRig(t)
	run, p := r.serve(threeGears)
	stdin := run.openStdin()
	run.start()
	awaitCounts := func(messages, restarts int) {
		p.await("/metrics", 200,
			fmt.Sprintf(`bento_processor_received_total{gear="upper",path="root.pipeline.processors.0"} %d`+"\n", messages),
			fmt.Sprintf(`flux_gear_messages_in_total{gear="upper"} %d`+"\n", messages),
			fmt.Sprintf(`gearbox_gear_restarts_total{gear="upper"} %d`+"\n", restarts))
	}
	send(t, stdin, "a\nb\nc\n")
	run.awaitStdout("C\n")
	awaitCounts(3, 0)
	r.kill("upper")
	send(t, stdin, "d\n")
	awaitCounts(4, 1)

	var stats struct {
		Metrics []struct {
			Name, Unit string
			Labels     map[string]string
			Count      int
		}
	}
	must(t, json.Unmarshal([]byte(p.await("/stats", 200)), &stats))
	for _, m := range stats.Metrics {
		if m.Name == "flux.gear.processing_time_ms" && m.Labels["gear"] == "upper" && m.Unit == "ms" && m.Count == 4 {
			return
		}
	}
	t.Errorf("/stats lacks the processing time of 4 messages: %+v", stats)
}

func TestNoMetrics(t *testing.T) {
	r := newRig(t)
	run, p := r.serve(threeGears, "--no-metrics")
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "a\n")
	run.awaitStdout("A\n")
	p.await("/ready", 200)
	wantText(t, "/metrics", p.await("/metrics", 200), "")
}

func TestRemovedGearsTakeTheirSeries(t *testing.T) {
	r := newRig(t)
	const source = "gears:\n  - {name: source, type: bento, config: {bento: {input: {stdin: {}}}}}\n"
	with := func(first, count int) string {
		gears, wires := source+"  - {name: stays, type: exec, config: {name: cat}}\n", "wires:\n  - {from: source.out, to: stays.in}\n"
		for i := first; i < first+count; i++ {
			gear := "type: exec, config: {name: cat}"
			if i == first {
				gear = "type: bento, config: {bento: {pipeline: {processors: [{mapping: root = this}]}, output: {drop: {}}}}"
			}
			gears += fmt.Sprintf("  - {name: guest%d, %s}\n", i, gear)
			wires += fmt.Sprintf("  - {from: source.out, to: guest%d.in}\n", i)
		}
		return gears + wires
	}
	run, p := r.serve(with(0, 0))
	run.openStdin()
	run.start()
	before := p.await("/metrics", 200, `bento_input_received_total{gear="source"`)
	for first := 0; first < 100; first += 25 {
		r.write("scenario.yaml", with(first, 25))
		r.command("reload").run(0)
		p.await("/metrics", 200, fmt.Sprintf(`bento_processor_received_total{gear="guest%d"`, first), fmt.Sprintf(`gear="guest%d"`, first+24))
	}
	r.write("scenario.yaml", with(0, 0))
	r.command("reload").run(0)
	if after := p.await("/metrics", 200); strings.Contains(after, "guest") || strings.Count(after, "\n") != strings.Count(before, "\n") {
		t.Errorf("the page was:\n%s\nand is:\n%s", before, after)
	}
}

var careless = program("careless-metrics", func() {
	gear := worker.Connect()
	gear.Counter("flux.gear.messages_in").Add(7)
	gear.Gauge("flux_gear_processing_time_seconds_count").Set(7)
	gear.Counter("odd name\n{}", "gear", "other", "__name__", "x", "le", "\"\xff\n").Add(1)
	gear.Counter("backwards").Add(-1)
	gear.Gauge("nothing").Set(math.NaN())
	gear.Timer("call").Observe(time.Second)
	gear.Gauge("call_seconds").Set(2)
	gear.Serve(func(*worker.Message) error {
		for i := range 3 * proto.MaxSeries {
			gear.Counter("by_id", "id", strconv.Itoa(i)).Add(1)
		}
		return nil
	})
})

func TestAWorkersBadMetricsAreHarmless(t *testing.T) {
	r := newRig(t)
	run, p := r.serve(`
gears:
  - {name: source, type: bento, config: {bento: {input: {stdin: {}}}}}
  - {name: bad, type: worker, config: {name: ` + careless + `}}
wires:
  - {from: source.out, to: bad.in}
`)
	stdin := run.openStdin()
	run.start()
	p.await("/metrics", 200,
		`flux_gear_messages_in_total{gear="bad"} 0`,
		`worker_flux_gear_messages_in_total{gear="bad"} 7`,
		`odd_name____total{exported_gear="other",exported_le="\"`,
		`call_seconds_sum{gear="bad"} 1`,
		`call_seconds_value{gear="bad"} 2`,
		`gearbox_gear_refused_samples_total{gear="bad"} 2`,
	)
	run.awaitStderr("past the limit of 2000 series")
	send(t, stdin, "flood\n")
	const earlier = 5
	eventually(t, "the gear's series to reach the limit", func() bool {
		return strings.Count(p.await("/metrics", 200), "\nby_id_total{") == proto.MaxSeries-earlier
	})
}

func TestStatsD(t *testing.T) {
	r := newRig(t)
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer socket.Close()
	// Nothing is flushed within the hour, but for what the worker's exit flushes.
	r.scenario(fmt.Sprintf(`
input: {stdin: {}}
pipeline:
  processors:
    - metric: {type: counter_by, name: words, value: "2", labels: {word: '${! content() }'}}
output: {stdout: {}}
metrics:
  mapping: |
    meta path = deleted()
    root = if this.has_prefix("input") { deleted() } else { "shop." + this }
  statsd: {address: %q, flush_period: 1h, tag_format: datadog, tags: {zone: north}}
`, socket.LocalAddr())).feed("a|b:1\n").run(0)

	must(t, socket.SetReadDeadline(time.Now().Add(patience)))
	packet := make([]byte, 1<<16)
	n, err := socket.Read(packet)
	must(t, err)
	lines := string(packet[:n])
	wantContains(t, "the packet", lines, "shop.words:2|c|#gear:main,zone:north,word:a_b_1\n", "shop.output_sent:1|c|#gear:main,zone:north")
	if strings.Contains(lines, "input") {
		t.Errorf("the mapping deletes the input's metrics, yet:\n%s", lines)
	}
}

func TestCheckReadsTheMetricsSection(t *testing.T) {
	r := newRig(t)
	for section, want := range map[string]struct {
		code int
		text string
	}{
		`metrics: {statsd: {}}`: {1, "statsd needs an address"},
		`metrics: {statsd: {address: "127.0.0.1:9", flush_period: soon}}`: {1, "use a duration"},
		`metrics: {statsd: {address: "127.0.0.1:9", tag: x}}`:             {1, `no field "tag"`},
		`metrics: {mapping: "root = ("}`:                                  {1, "bad Bloblang"},
		`metrics: {influxdb: {}}`:                                         {0, `"influxdb" is not built in`},
		`tracer: {jaeger: {}}`:                                            {0, "OTEL_EXPORTER_OTLP_ENDPOINT"},
	} {
		check := r.command("check", r.write("c.yaml", "input: {stdin: {}}\noutput: {stdout: {}}\n"+section)).run(want.code)
		wantContains(t, section, check.stdout.String()+check.stderr.String(), "c.yaml:3", want.text)
	}
}

func TestMetricsHaveThePathsOfTheConfig(t *testing.T) {
	r := newRig(t)
	run, p := r.serve(`
gears:
  - {name: source, type: bento, config: {bento: {input: {stdin: {}}}}}
  - name: mixed
    type: bento
    config:
      bento:
        input: {broker: {inputs: [{flux_in_mixed: {}}, {label: ticks, generate: {count: 2, interval: "", mapping: root = 1}}]}}
        output: {label: bin, broker: {outputs: [{drop: {}}], batching: {count: 2, period: 1h, processors: [{archive: {format: lines}}]}}}
wires:
  - {from: source.out, to: mixed.in}
`)
	run.openStdin()
	run.start()
	p.await("/ready", 200)
	page := p.await("/metrics", 200,
		`bento_input_received_total{gear="mixed",label="ticks",path="root.input.broker.inputs.1"} 2`,
		`bento_processor_received_total{gear="mixed",path="root.output.broker.batching.processors.0"} 2`,
		`bento_output_batch_sent_total{gear="mixed",path="root.output.broker.outputs.0"} 1`)
	if strings.Contains(page, "sequence") {
		t.Errorf("the page shows a wrapper that the config lacks:\n%s", page)
	}
}

func TestAHostReadsAGearsMetrics(t *testing.T) {
	t.Parallel()
	config := supervisor.GearConfig{Name: "copy", Type: "exec", Config: map[string]any{"name": "cat"}}
	gear, err := supervisor.NewGear(config, supervisor.Options{}, func(string, []proto.Message) error { return nil })
	must(t, err)
	defer func() { must(t, gear.Stop()) }()
	must(t, gear.Start(t.Context()))
	must(t, gear.Process(t.Context(), proto.PortIn, proto.Message{Body: []byte("a")}))

	reader := metric.NewManualReader(metric.WithProducer(gear))
	metric.NewMeterProvider(metric.WithReader(reader))
	var collected metricdata.ResourceMetrics
	must(t, reader.Collect(t.Context(), &collected))
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[float64]); ok && m.Name == "flux.gear.messages_out" && sum.DataPoints[0].Value == 1 {
			return
		}
	}
	t.Errorf("one message out is not among %+v", collected)
}
