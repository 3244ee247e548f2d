package bento_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/attribute"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

func TestStockCheckPointsAtTheMistake(t *testing.T) {
	cases := map[string]struct{ config, text, hint string }{
		"unknown type":    {"\noutput:\n  nowhere: {} # HERE", `no output called "nowhere"`, " list shows"},
		"field of a port": {"\noutput: {flux_out_my_gear: {port: out}} # HERE", "one field", "name: PORT"},
		"response in a resource": {`
processor_resources:
  - {label: r, sync_response: {}} # HERE`, "sync_response", "pipeline.processors"},
	}
	for _, name := range []string{"unknown field", "unknown nested field", "unknown processor", "another gear's plugin", "unknown port",
		"Bloblang in a block", "Bloblang in a check", "interpolation", "duration in a window", "dangling output"} {
		cases[name] = mistakes[name]
	}
	cases["Bloblang after semicolons"] = struct{ config, text, hint string }{mistakes["Bloblang after semicolons"].config, "nope", "root.c = 3; root.d"}
	each(t, cases, func(t *testing.T, c struct{ config, text, hint string }) {
		stockRig(t, withBento(c.config)).assertOneMistake(c.config, c.text, c.hint)
	})
}

func TestStockCheckRefusesWhatIsNoEngine(t *testing.T) {
	each(t, map[string]string{"./absent": "absent", "false": "did not lint", "true": "did not lint"}, func(t *testing.T, want string) {
		name := strings.TrimPrefix(t.Name(), "TestStockCheckRefusesWhatIsNoEngine/")
		problems := newRig(t, "supervise: {engine: '"+name+"'}").problems().Errors()
		if len(problems) != 1 || !strings.Contains(problems[0].Text, want) || problems[0].Hint == "" {
			t.Errorf("got %v", problems)
		}
	})
}

func TestStockCheckPassesWhatIsDeprecated(t *testing.T) {
	t.Parallel()
	r := stockRig(t, withBento("\ninput: {socket: {network: tcp, address: '127.0.0.1:1', codec: lines}}\noutput: {drop: {}}"))
	if problems := r.problems().Errors(); len(problems) > 0 {
		t.Errorf("got %v", problems)
	}
}

func TestStockRunsBloblangThatOnlyItsEngineHas(t *testing.T) {
	t.Parallel()
	const config = twoOuts + `
pipeline: {processors: [{mapping: 'root = if this.n > 0 { this.n.doubled() }'}]}
output: {switch: {cases: [{check: 'this.doubled() > 4 && @flux_port == "in"', output: ` + toSide + `}, {output: ` + toOut + `}]}}`
	r := newRig(t, config).on(richerEngine(t)).host()
	same(t, "failed", failedOf(r.send(`{"n":1}`, `{"n":2}`, `{"n":"x"}`)), 2)
	same(t, "out", r.bodies("out"), "2")
	same(t, "side", r.bodies("side"), "4")
}

func TestStockCheckNamesWhatTheWorkerCannotDoOfItsShare(t *testing.T) {
	t.Parallel()
	const reject = "\noutput: {reject: '${! this.doubled() }'} # HERE"
	newRig(t, withBento(reject)).on(richerEngine(t)).assertOneMistake(reject, "doubled", "the worker runs this part")

	problems := newRig(t, withBento("\nbuffer: {memory: {spillover: true}}\noutput: {drop: {}}")).on(richerEngine(t)).problems()
	if len(problems.Errors()) > 0 || !strings.Contains(problems.Error(), "spillover has no effect") {
		t.Errorf("got %v", problems)
	}
}

func TestBuiltinNamesTheCureForWhatOnlyBentoHas(t *testing.T) {
	const steps = "\npipeline:\n  processors:\n    - "
	each(t, map[string]string{
		"input":               "\ninput:\n  fsevent: {}",
		"connector":           "\noutput:\n  gcp_pubsub: {}",
		"processor":           steps + "awk: {}",
		"field":               "\nrate_limit_resources:\n  - label: r\n    local:\n      byte_size: 1",
		"format":              steps + "unarchive: {format: xml_documents_to_json}",
		"method":              steps + "mapping: root = this.a.parse_parquet()",
		"interpolated method": "\noutput:\n  file:\n    path: '${! @a.parse_jwt_hs256(@b) }'",
	}, func(t *testing.T, config string) {
		newRig(t, withBento(config+" # HERE")).assertOneMistake(config+" # HERE", "", "supervise: {engine: /usr/bin/bento}")
	})
}

func TestCheckGivesAConnectorsOwnCure(t *testing.T) {
	problems := newRig(t, "{input: {kafka: {addresses: ['127.0.0.1:1'], topics: [t]}}, output: {stdout: {}}, ports: {}}").problems()
	if len(problems) != 1 || problems[0].Hint != "name one, or list the partitions, as in t:0-3" || !strings.HasSuffix(problems[0].Text, "consumer_group") {
		t.Errorf("got %#v", problems)
	}
}

func TestStockRefusesToStartWithWhatItsEngineCannotBuild(t *testing.T) {
	each(t, map[string]string{
		"pipeline.processors.1": "pipeline: {processors: [{noop: {}}, {http: {url: 'http://127.0.0.1:1', timeout: soon}}]}",
		"cache_resources.1":     "cache_resources: [{label: a, memory: {}}, {label: b, memory: {default_ttl: soon}}]",
		"output":                "output: {http_client: {url: 'http://127.0.0.1:1', timeout: soon}}",
		"input":                 "input: {generate: {interval: soon, mapping: root = 1}}",
	}, func(t *testing.T, config string) {
		r := stockRig(t, config).start("")
		_, path, _ := strings.Cut(t.Name(), "/")
		if err := <-r.ended; err == nil || !strings.Contains(err.Error(), "soon") || !strings.Contains(err.Error(), path+": ") {
			t.Errorf("the run ended with %v", err)
		}
	})
}

func TestStockReadsItsOwnInputInOrder(t *testing.T) {
	const counted = `{generate: {count: 3000, interval: "", batch_size: %d, mapping: 'root = counter() - 1; meta raw = "ff".decode("hex"); meta n = 7'}}`
	each(t, map[string]int{"singly": 1, "in batches": 50}, func(t *testing.T, size int) {
		r := stockRig(t, "input: "+fmt.Sprintf(counted, size)+`
pipeline: {processors: [{mapping: 'root = [this, @n + 1, @raw.encode("hex")]'}]}
output: {stdout: {}}`)
		same(t, "stdout", r.run(""), numbered(`[%d,8,"ff"]`, 3000)...)
	})
}

func TestStockReadsAheadForABatchDownstream(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
gears:
  - name: read
    type: bento
    supervise: {engine: '`+stockBinary(t)+`'}
    config: {bento: {input: {generate: {count: 4000, interval: "", mapping: root = 1}}}}
  - name: write
    type: bento
    config:
      bento:
        output:
          broker:
            outputs: [{stdout: {}}]
            batching: {count: 2000, period: 1h, processors: [{archive: {format: json_array}}, {mapping: root = this.length()}]}
wires: [{from: read.out, to: write.in}]`)
	same(t, "stdout", r.run(""), "2000", "2000")
}

func TestStockReadsLittleAheadOfASlowGear(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
input: {generate: {interval: "", mapping: root = 1}}
pipeline: {processors: [{sleep: {duration: 10ms}}]}
output: {redis_list: {key: '@DIR@/list'}}`).on(richerEngine(t)).host()
	r.until("output", func() bool { return r.status().Out >= 100 })
	if status := r.status(); status.Queued+status.InFlight > 500 {
		t.Errorf("the status is %+v", status)
	}
}

func TestStockBatchesWritesOnlyWhereThatChangesNothing(t *testing.T) {
	each(t, map[string]struct {
		key     string
		batches bool
	}{"fixed": {"list", true}, "interpolated": {`${! "list" }`, false}}, func(t *testing.T, c struct {
		key     string
		batches bool
	}) {
		bodies := numbered("%d", 500)
		r := newRig(t, "output: {redis_list: {key: '@DIR@/"+c.key+"'}}").on(richerEngine(t)).host()
		r.pass(bodies...)
		same(t, "the list", strings.Fields(r.read("list")), bodies...)
		if writes := len(linesOf(r.read("list"))); (writes < len(bodies)) != c.batches {
			t.Errorf("it made %d writes", writes)
		}
	})
}

func TestStockRefusesOnlyTheBatchAtFaultToItsInput(t *testing.T) {
	t.Parallel()
	r := stockRig(t, `
supervise: {on_error: reject}
input: {generate: {count: 50, interval: "", mapping: root = counter() - 1}}
pipeline: {processors: [{mapping: 'root = if this == 7 && counter() == 1 { throw("not yet") }'}]}`).host()
	r.until("the refused message to come again", func() bool { return slices.Contains(r.bodies("out"), "7") && len(r.bodies("out")) >= 50 })
	if err := r.gear.Drain(r.ctx); !errors.Is(err, supervisor.ErrMessagesFailed) {
		t.Errorf("the drain ended with %v", err)
	}
	same(t, "out", sorted(r.bodies("out")), sorted(numbered("%d", 50))...)
}

func TestStockRefusesOnlyTheWriteAtFaultInARequest(t *testing.T) {
	t.Parallel()
	var refused sync.Map
	var taken sharedBuffer
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		if _, again := refused.LoadOrStore(string(body), nil); !again && strings.HasSuffix(string(body), "7") {
			w.WriteHeader(http.StatusConflict)
			return
		}
		fmt.Fprintf(&taken, "%s\n", body)
	}))
	defer server.Close()
	bodies := numbered("%d", 1000)
	stockRig(t, "input: {stdin: {}}\noutput: {http_client: {url: '"+server.URL+"', retries: 0}}").run(strings.Join(bodies, "\n"))
	same(t, "taken", sorted(linesOf(taken.String())), sorted(bodies)...)
}

func TestStockGivesAnOutputNumbersThatAClientLibraryKnows(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
input: {generate: {count: 1, mapping: 'meta whole = 9007199254740993; meta part = 1.5; root = "x"'}}
output: {redis_list: {key: '@DIR@/${! @whole.go_type() } ${! @whole } ${! @part.go_type() }'}}`).on(richerEngine(t))
	r.run("")
	same(t, "the list", strings.Fields(r.read("int64 9007199254740993 float64")), "x")
}

func TestStockMappingsKeepTheMetadataOfEachMessage(t *testing.T) {
	t.Parallel()
	r := stockRig(t, `
pipeline:
  processors:
    - mapping: |
        meta copy = @raw
        meta made = content().decode("hex")
        meta gone = deleted()
        root = if content() == "00" { deleted() }`).host()
	messages := messagesOf("00", "ff", "zz", "41")
	messages[1].Meta, messages[3].Meta = map[string]string{"raw": "é", "gone": "x", "other": "y"}, map[string]string{"raw": "\n"}
	same(t, "failed", failedOf(r.submit("in", messages...)()), 2)
	var got []string
	for _, m := range r.messages("out") {
		got = append(got, fmt.Sprintf("%s %q", m.Body, m.Meta))
	}
	same(t, "out", got, `ff map["copy":"é" "made":"hex:ff" "other":"y" "raw":"é"]`, `41 map["copy":"\n" "made":"A" "raw":"\n"]`)
}

func TestStockNamesTheCaseThatFailed(t *testing.T) {
	t.Parallel()
	r := stockRig(t, `pipeline: {processors: [{switch: [{check: 'false', processors: [{noop: {}}]}, {processors: [{noop: {}}, `+mask+`]}]}]}`).host()
	failure, ok := errors.AsType[*supervisor.Failure](r.send(bad)[0])
	if !ok || failure.At != "pipeline.processors.0.switch.1.processors.1" {
		t.Errorf("the failure is %#v", failure)
	}
}

func TestStockFailsOnlyTheMessageAtFaultInABatch(t *testing.T) {
	each(t, map[string]string{"bodies only": mask, "with metadata": "{mutation: meta seen = true}, " + mask}, func(t *testing.T, processors string) {
		r := stockRig(t, "input: {batched: {child: {flux_in_g: {}}, policy: {count: 3, period: 1h}}}\npipeline: {processors: ["+processors+"]}").host()
		if errs := r.send(good, bad, good); !slices.Equal(failedOf(errs), []int{1}) {
			t.Errorf("the outcomes are %v", errs)
		}
		same(t, "out", r.bodies("out"), masked, masked)
	})
}

func TestStockDrainsAllThatItsInputHasRead(t *testing.T) {
	t.Parallel()
	r := stockRig(t, `
input: {generate: {interval: "", mapping: root = counter() - 1}}
output: {stdout: {}}`).start("")
	r.until("output", func() bool { return len(r.stdout.String()) > 1000 })
	r.whole.Drain()
	must(t, <-r.ended)
	printed := linesOf(r.stdout.String())
	same(t, "stdout", printed, numbered("%d", len(printed))...)
}

func TestStockSharesACacheBetweenItsParts(t *testing.T) {
	t.Parallel()
	r := stockRig(t, `
cache_resources: [{label: c, memory: {}}]
pipeline: {processors: [{branch: {processors: [{cache: {resource: c, operator: get, key: last}}, {catch: []}], result_map: meta last = content()}}]}
output: {broker: {outputs: [{cache: {target: c, key: last}}, `+toOut+`]}}`).host()
	r.pass("a")
	r.pass("b")
	if got := r.messages("out")[1].Meta["last"]; got != "a" {
		t.Errorf("the processor read %q", got)
	}
}

func TestStockIsReadyOnceItsOutputConnects(t *testing.T) {
	t.Parallel()
	address := freeAddress(t)
	r := stockRig(t, "input: {generate: {interval: 1h, mapping: root = deleted()}}\noutput: {socket: {network: tcp, address: '"+address+"'}}").start("")
	r.untilLogged("Failed to connect")
	r.until("the gear to say why", func() bool { return strings.Contains(fmt.Sprint(r.whole.Ready()), "output is not connected") })
	listener, err := net.Listen("tcp", address)
	must(t, err)
	defer listener.Close()
	r.until("the gear to be ready", func() bool { return r.status().Ready })
}

func TestStockWritesABatchWhole(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.open.Store(true)
	r := stockRig(t, "output: {http_client: {url: '"+s.URL+"', batch_as_multipart: true, batching: {count: 3, period: 1h}}}").host()
	r.pass("one", "two", "three")
	if taken := s.taken.String(); strings.Count(taken, "--\r\n") != 1 || strings.Index(taken, "one") > strings.Index(taken, "three") {
		t.Errorf("the server got %q", taken)
	}
}

func TestStockBlamesTheMessageThatHangsItsEngine(t *testing.T) {
	t.Parallel()
	r := stockRig(t, `
supervise: {timeout: 2s, attempts: 1}
pipeline: {processors: [{sleep: {duration: '${! if content() == "slow" { "1h" } else { "0s" } }'}}]}`).host()
	errs := r.send("a", "b", "slow", "c")
	var failure *supervisor.Failure
	if same(t, "failed", failedOf(errs), 2); !errors.As(errs[2], &failure) || failure.Kind == supervisor.KindFailed {
		t.Errorf("it ended with %#v", errs[2])
	}
	same(t, "out", r.bodies("out"), "a", "b", "c")
}

func TestStockRelaysMetrics(t *testing.T) {
	t.Parallel()
	r := stockRig(t, `
pipeline:
  processors:
    - {label: kinds, metric: {type: counter, name: seen, labels: {kind: '${! @kind }'}}}
    - metric: {type: gauge, name: level, value: '${! content() }'}
    - mapping: root = this`).host()
	of := func(body string) proto.Message {
		return proto.Message{Body: []byte(body), Meta: map[string]string{"kind": `a,"b"`}}
	}
	must(t, errors.Join(r.submit("in", of("9"), of("4"))()...))
	metrics := func() map[string]float64 {
		got := map[string]float64{}
		for _, series := range r.gear.Metrics() {
			labels := ""
			for _, key := range []attribute.Key{"path", "label", "kind"} {
				value, _ := series.Labels.Value(key)
				labels += " " + value.AsString()
			}
			got[series.Name+strings.TrimRight(labels, " ")] += series.Value
			if strings.Contains(labels, "gearbox_") || strings.Contains(labels, "for_each") {
				t.Fatalf("the bridge shows in %s%s", series.Name, labels)
			}
		}
		return got
	}
	const gauge = "bento.level root.pipeline.processors.1"
	r.until("the gauge to be 4", func() bool { return metrics()[gauge] == 4 })
	must(t, errors.Join(r.submit("in", of("7"))()...)) // Most likely only the worker's last report has this one.
	must(t, r.gear.Drain(r.ctx))
	got := metrics()
	if _, kept := got[gauge]; kept {
		t.Error("the gauge has outlived its worker")
	}
	for series, want := range map[string]float64{
		`bento.seen root.pipeline.processors.0 kinds a,"b"`: 3, "bento.processor_received root.pipeline.processors.2": 3,
		"bento.input_received root.input": 3, "bento.output_sent root.output": 3,
	} {
		if got[series] != want {
			t.Errorf("%s is not %v in %v", series, want, got)
		}
	}
}
