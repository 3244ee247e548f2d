package bento_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
)

// joinPlugin makes a new message of a batch, with nothing of the old ones but their bodies.
type joinPlugin struct{}

func (joinPlugin) Close(context.Context) error { return nil }

func (joinPlugin) ProcessBatch(_ context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	var joined []byte
	for _, msg := range batch {
		body, _ := msg.AsBytes()
		joined = append(joined, body...)
	}
	result := service.NewMessage(joined)
	if stock.IsCall(os.Args[1:]) {
		result = result.WithContext(batch[0].Context()) // A binary finds the way back to the worker there.
	}
	return []service.MessageBatch{{result}}, nil
}

// pickyPlugin is given one message at a time, and fails on the secret.
type pickyPlugin struct{}

func (pickyPlugin) Close(context.Context) error { return nil }

func (pickyPlugin) Process(_ context.Context, msg *service.Message) (service.MessageBatch, error) {
	if body, _ := msg.AsBytes(); bytes.Contains(body, []byte(secret)) {
		return nil, errors.New("no")
	}
	return service.MessageBatch{msg}, nil
}

func registerTestPlugins() {
	err := errors.Join(
		service.RegisterBatchProcessor("test_join", service.NewConfigSpec(), func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) {
			return joinPlugin{}, nil
		}),
		service.RegisterProcessor("test_picky", service.NewConfigSpec(), func(*service.ParsedConfig, *service.Resources) (service.Processor, error) {
			return pickyPlugin{}, nil
		}),
		service.RegisterBatchProcessor("sql_raw", service.NewConfigSpec(), func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) {
			return joinPlugin{}, nil
		}),
	)
	if err != nil {
		panic(err)
	}
}

const (
	gather    = `{mapping: 'root = if batch_index() == 0 { json().from_all() } else { deleted() }'}`
	gatherAll = `{mapping: 'root = json().from_all()'}`
	archive   = "{archive: {format: lines}}"
	explode   = "{unarchive: {format: lines}}"
	failAll   = `{mapping: 'root = throw("no")'}`

	ofThree     = "count: 3, period: 1h"
	batchedPort = "input: {batched: {child: {flux_in_g: {}}, policy: {" + ofThree + "}}}\n"
)

// batchPlaces are the places where three messages meet in a batch. STEPS stands for processors.
var batchPlaces = map[string]string{
	"output policy":      "output: {broker: {batching: {" + ofThree + ", processors: [STEPS]}, outputs: [" + toOut + "]}}",
	"input policy":       "input: {batched: {child: {flux_in_g: {}}, policy: {" + ofThree + ", processors: [STEPS]}}}",
	"pipeline":           batchedPort + "pipeline: {processors: [STEPS]}",
	"behind a policy":    "output: {broker: {batching: {" + ofThree + "}, outputs: [{flux_out_g: {}, processors: [STEPS]}]}}",
	"processor resource": batchedPort + "processor_resources: [{label: all, processors: [STEPS]}]\npipeline: {processors: [{resource: all}]}",
	"switch":             batchedPort + "pipeline: {processors: [{switch: [{processors: [STEPS]}]}]}",
}

// mergeRig is newRig on an engine that has the test plugins.
func mergeRig(t *testing.T, config string) *rig {
	t.Helper()
	r := newRig(t, config)
	if onABinary() && strings.Contains(config, "test_") {
		r.on(richerEngine(t))
	}
	return r
}

func onABinary() bool { return os.Getenv(secondRunEnv) != "" }

func TestGearMergesOnlyTheGoodMessagesOfABatch(t *testing.T) {
	cases := map[string]string{}
	for place, config := range batchPlaces {
		cases["from_all in "+place] = strings.Replace(config, "STEPS", mask+", "+gather, 1)
		cases["plugin in "+place] = strings.Replace(config, "STEPS", mask+", {test_join: {}}", 1)
	}
	for name, steps := range map[string]string{
		"archive":       archive,
		"from":          `{mapping: 'root = [this, json().from(1), json().from(0)]'}`,
		"picked after":  gatherAll + ", {select_parts: {parts: [0]}}",
		"interpolation": `{insert_part: {content: '${! json().from_all() }'}}`,
		"metadata":      `{mutation: 'meta all = json().from_all()'}`,
		"branch":        `{branch: {processors: [` + gatherAll + `], result_map: root.all = this}}`,
		"request_map":   `{branch: {request_map: root = json().from_all(), processors: [{noop: {}}], result_map: root.all = this}}`,
		"workflow":      `{workflow: {meta_path: "", branches: {b: {processors: [` + gatherAll + `], result_map: root.all = this}}}}`,
		"import":        `{mapping: "import \"@DIR@/all.blobl\"\nroot = this.apply(\"all\")"}`,
		"retry":         `{retry: {processors: [{noop: {}}]}}`,
	} {
		cases[name] = batchedPort + "pipeline: {processors: [" + mask + ", " + steps + "]}"
	}
	cases["failing in the merge"] = batchedPort + `pipeline: {processors: [{mapping: "root.card = if this.card.number() > 0 { \"*\" }\nmeta all = json().from_all()"}]}`
	cases["cached"] = "cache_resources: [{label: c, memory: {}}]\npipeline: {processors: [{cached: {cache: c, key: '${! content() }', processors: [" + mask + "]}}]}"
	cases["cached, with skip_on"] = strings.Replace(cases["cached"], "cache: c,", "cache: c, skip_on: this.card == 7,", 1)
	cases["field of an output"] = masker + "output: {broker: {batching: {count: 3, period: 20ms}, outputs: [" + toOut + ", {cache: {target: c, key: 'k${! json().from_all() }'}}]}}\n" +
		"cache_resources: [{label: c, file: {directory: '@DIR@'}}]"
	each(t, cases, func(t *testing.T, config string) {
		r := mergeRig(t, config).write("all.blobl", "map all { root = json().from_all() }").host()
		// A binary runs a processor whole, with those inside it, so there the neighbours fail too.
		whole := onABinary() && (strings.Contains(config, "switch") || strings.Contains(config, "processor_resources"))
		for place := range 3 {
			inputs := []string{good, good, good}
			inputs[place] = bad
			if failed := failedOf(r.send(inputs...)); whole {
				same(t, "failed", failed, 0, 1, 2)
			} else {
				same(t, "failed", failed, place)
			}
		}
		files, err := os.ReadDir(r.dir)
		must(t, err)
		if out := r.everything() + fmt.Sprint(files); strings.Contains(out, secret) || strings.Contains(out, "*") == whole {
			t.Errorf("this came out: %s", out)
		}
		r.assertSecretKept(secret)
	})
}

func TestGearMergesOnlyTheGoodMessagesOfABuffer(t *testing.T) {
	const steps = "[" + mask + ", " + gather + "]"
	each(t, map[string]string{
		"window":        "buffer: {system_window: {size: 100ms}}\npipeline: {processors: " + steps + "}",
		"memory policy": "buffer: {memory: {batch_policy: {enabled: true, count: 3, period: 100ms}}}\npipeline: {processors: " + steps + "}",
	}, func(t *testing.T, config string) {
		r := newRig(t, "input: {stdin: {}}\noutput: {stdout: {}}\n"+config)
		printed, letters := r.runFailing(good + "\n" + bad + "\n" + good + "\n")
		same(t, "letters", letters, bad)
		if out := strings.Join(printed, ""); strings.Contains(out, secret) || strings.Count(out, masked) != 2 {
			t.Errorf("this came out: %s", out)
		}
	})
}

func TestGearFailsEveryInputOfAMergeThatFails(t *testing.T) {
	cases := map[string]string{}
	for place, config := range batchPlaces {
		cases["from_all in "+place] = strings.Replace(config, "STEPS", gather+", "+failAll, 1)
	}
	for name, steps := range map[string]string{
		"plugin":          "{test_join: {}}, " + failAll,
		"one result":      `{mutation: 'meta all = json().from_all()'}, ` + mask,
		"one of a split":  archive + ", " + explode + ", {split: {}}, " + mask,
		"within a branch": `{branch: {processors: [` + mask + ", " + archive + ", " + explode + `], result_map: root = this}}`,
	} {
		cases[name] = batchedPort + "pipeline: {processors: [" + steps + "]}"
	}
	each(t, cases, func(t *testing.T, config string) {
		r := mergeRig(t, config).host()
		if errs := r.send(good, bad, good); len(failedOf(errs)) != 3 || r.everything() != "" {
			t.Errorf("the outcomes are %v, and this came out: %s", errs, r.everything())
		}
	})
}

func TestGearFailsEveryInputOfAMergeThatIsTooLarge(t *testing.T) {
	t.Parallel()
	r := newRig(t, "input: {batched: {child: {file: {paths: ['@DIR@/stdin']}}, policy: {count: 3, period: 1s}}}\noutput: {stdout: {}}\npipeline: {processors: ["+archive+"]}")
	r.options.MaxMessage = 2000
	lines := numbered("%0900d", 3)
	printed, letters := r.runFailing(strings.Join(lines, "\n"))
	same(t, "stdout", printed)
	same(t, "letters", letters, lines...)
}

func TestGearArchivesAllPartsOfAnInputOrNone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pipeline: {processors: ["+explode+", "+mask+", "+archive+"]}").host()
	same(t, "failed", failedOf(r.send(good+"\n"+bad, good+"\n"+good)), 0)
	same(t, "out", r.bodies("out"), masked+"\n"+masked)
}

func TestGearTellsEachInputOfAMergeItsOwnFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, batchedPort+"pipeline: {processors: [{mapping: 'root = if content() != \"c\" { throw(\"not \" + content().string()) }'}, "+archive+"]}").host()
	errs := r.submit("in", append(messagesOf("a", "b"), proto.Message{Body: []byte("c"), Meta: map[string]string{proto.MetaError: "earlier"}})...)()
	if same(t, "failed", failedOf(errs), 0, 1); !strings.HasSuffix(fmt.Sprint(errs[0]), "not a") || !strings.HasSuffix(fmt.Sprint(errs[1]), "not b") {
		t.Errorf("the outcomes are %v", errs)
	}
	same(t, "out", r.bodies("out"), "c")
}

func TestGearHandlesFailuresAroundAMerge(t *testing.T) {
	const mend = `{catch: [{mapping: 'root = "mended"'}]}`
	each(t, map[string]struct{ steps, want string }{
		"caught before":  {mask + ", " + mend + ", " + archive, masked + "\nmended\n" + masked},
		"caught after":   {mask + ", " + archive + ", " + mend, masked + "\n" + masked + " mended"},
		"filtered by it": {mask + `, {mapping: 'root = if errored() { deleted() } else { json("card").from_all() }'}`, `["*","*"] ["*","*"]`},
		"counted":        {mask + `, {mapping: 'root = errored().from_all()'}, {catch: []}, {select_parts: {parts: [0]}}`, `[false,true,false]`},
		"in a branch": {
			`{branch: {processors: [` + mask + `, {mapping: 'root = json("card").from(0)'}, ` + mend + `], result_map: root = content()}}`,
			"* mended *",
		},
	}, func(t *testing.T, c struct{ steps, want string }) {
		r := newRig(t, batchedPort+"pipeline: {processors: ["+c.steps+"]}").host()
		r.pass(good, bad, good)
		same(t, "out", []string{strings.Join(r.bodies("out"), " ")}, c.want)
	})
}

func TestGearStopsThePartsThatHaveReadOneThatFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pipeline: {processors: ["+explode+`, {mutation: 'meta first = json().from(0)'}, `+mask+"]}").host()
	same(t, "failed", failedOf(r.send(bad+"\n"+good)), 0)
	same(t, "out", r.bodies("out"))
}

func TestGearKeepsAnAllOrNothingCheck(t *testing.T) {
	check := func(anyFailed string) string {
		return `{mapping: 'root = if ` + anyFailed + ` { throw("bad order") } else { this }'}`
	}
	const byError = "error().from_all().any(e -> e != null)"
	each(t, map[string]string{
		"error":          check(byError),
		"beside a merge": check("errored().from_all().contains(true) || json().from_all().length() > 9"),
		"in brackets":    check("(error() != null).from_all().contains(true)"),
		"nested":         "{switch: [{processors: [" + check(byError) + "]}]}",
	}, func(t *testing.T, step string) {
		r := newRig(t, "pipeline: {processors: ["+explode+", "+mask+", "+step+"]}").host()
		same(t, "failed", failedOf(r.send(good+"\n"+bad, good+"\n"+good)), 0)
		same(t, "out", r.bodies("out"), masked, masked)
	})
}

func TestGearKeepsABatchInOrderAroundAMerge(t *testing.T) {
	const (
		number = `{mapping: 'root = content().number()'}, `
		count  = `{mapping: 'root = "%s/%v".format(content(), content().from_all().length())'}`
		both   = `{mapping: 'root = "%v/%v".format(content().number(), content().from_all().length())'}`
		mend   = `, {catch: [{mapping: 'root = 0'}]}, ` + archive
	)
	each(t, map[string]struct{ onError, steps, want string }{
		"passed":           {"pass", number + count, "1/3 x/3 2/3"},
		"caught":           {"reject", number + count + mend, "1/2\n0\n2/2"},
		"failing in merge": {"reject", both + mend, "1/2\n0\n2/2"},
	}, func(t *testing.T, c struct{ onError, steps, want string }) {
		r := newRig(t, "supervise: {on_error: "+c.onError+"}\npipeline: {processors: ["+explode+", "+c.steps+"]}").host()
		r.pass("1\nx\n2")
		same(t, "out", []string{strings.Join(r.bodies("out"), " ")}, c.want)
	})
}

func TestGearRunsAnImpureMergeOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pipeline: {processors: ["+explode+`, {mapping: 'root = [counter(), content().number(), content().from_all().length()]'}]}`).host()
	same(t, "failed", failedOf(r.send("7\nx", "8")), 0)
	same(t, "out", r.bodies("out"), "[3,8,1]")
}

func TestGearStoresNoFailedMessage(t *testing.T) {
	const (
		store = `{cache: {resource: c, operator: set, key: last, value: '${! this.card }'}}`
		load  = `{branch: {processors: [{cache: {resource: c, operator: get, key: last}}], result_map: root.last = content().string()}}`
	)
	each(t, map[string]struct{ step, want string }{
		"set":         {store, "none"},
		"in a branch": {"{branch: {processors: [" + store + "]}}", "none"},
		"on purpose":  {"{switch: [{check: errored(), processors: [" + store + "]}]}", secret},
	}, func(t *testing.T, c struct{ step, want string }) {
		r := newRig(t, "cache_resources: [{label: c, memory: {init_values: {last: none}}}]\npipeline: {processors: ["+mask+", "+load+", "+c.step+"]}").host()
		same(t, "failed", failedOf(r.send(bad)), 0)
		r.pass(good)
		if out := r.bodies("out"); len(out) != 1 || !strings.Contains(out[0], c.want) {
			t.Errorf("this came out: %s", out)
		}
	})
}

func TestGearKeepsEveryFormOfSkipOn(t *testing.T) {
	each(t, map[string]string{
		"expression":   `content() == "skip" # a = b`,
		"match":        `match content().string() { "skip" => true, _ => false }`,
		"assignment":   `root = content() == "skip"`,
		"if statement": `if content() == "skip" { root = true } else { root = false }`,
		"file":         `from "@DIR@/skip.blobl"`,
	}, func(t *testing.T, skipOn string) {
		r := newRig(t, "cache_resources: [{label: c, memory: {}}]\npipeline: {processors: [{cached: {cache: c, key: k, skip_on: '"+skipOn+
			"', processors: ["+explode+`, {mapping: 'root = if content() == "bad" { throw("no") }'}]}}]}`)
		r.write("skip.blobl", "import \"maps.blobl\"\nroot = content().apply(\"skips\")").write("maps.blobl", `map skips { root = this == "skip" }`).host()
		same(t, "failed", failedOf(r.send("first\nbad")), 0)
		r.pass("skip")
		r.pass("kept")
		r.pass("other")
		same(t, "out", slices.DeleteFunc(r.bodies("out"), func(body string) bool { return body == "first" }), "skip", "kept", "kept")
	})
}

func TestGearNamesAFailedStepThatItHasWrapped(t *testing.T) {
	const failing = `{mapping: 'root = json().from(0).card.number()'}`
	each(t, map[string]string{
		"pipeline.processors.1":               "pipeline: {processors: [{noop: {}}, " + failing + "]}",
		"input.processors.1":                  "input: {flux_in_g: {}, processors: [" + explode + ", " + failing + "]}",
		"output.processors.1":                 "output: {flux_out_g: {}, processors: [" + explode + ", " + failing + "]}",
		"output.broker.batching.processors.1": "output: {broker: {batching: {count: 1, processors: [" + explode + ", " + failing + "]}, outputs: [" + toOut + "]}}",
	}, func(t *testing.T, config string) {
		var failure *supervisor.Failure
		if err := newRig(t, config).host().send(bad)[0]; !errors.As(err, &failure) || !strings.HasSuffix(t.Name(), "/"+failure.At) {
			t.Errorf("the failure is %#v", err)
		}
	})
}

func TestGearKeepsAFailureThatAPluginDrops(t *testing.T) {
	t.Parallel()
	r := mergeRig(t, "pipeline: {processors: ["+mask+", {test_join: {}}]}").host()
	same(t, "failed", failedOf(r.submit("in", proto.Message{Body: []byte(bad)}, proto.Message{Body: []byte(good)})()), 0)
	same(t, "out", r.bodies("out"), masked)
}

func TestGearKeepsAFailedMessageOutOfAJoin(t *testing.T) {
	t.Parallel()
	const cards = `{file: {paths: ['@DIR@/stdin']}, processors: [{mutation: 'root.card = if this.card.number() > 0 { "*" }'}]}`
	r := newRig(t, "output: {stdout: {}}\ninput: {sequence: {sharded_join: {type: full-outer, id_path: id}, inputs: [{file: {paths: ['@DIR@/names']}}, "+cards+"]}}")
	printed, letters := r.write("names", `{"id":"a"}`).runFailing(`{"id":"a","card":"` + secret + `"}`)
	if same(t, "stdout", printed, `{"id":"a"}`); len(letters) != 1 {
		t.Errorf("the letters are %q", letters)
	}
}

func TestBuiltinTrustsAPluginThatGetsOneMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t, batchedPort+"pipeline: {processors: [{test_picky: {}}]}").host()
	errs := r.send(good, bad, good)
	same(t, "failed", failedOf(errs), 1)
	same(t, "out", r.bodies("out"), good, good)
}

func TestBuiltinGuardsAMergeInADynamicMember(t *testing.T) {
	t.Parallel()
	member := "{broker: {batching: {" + ofThree + ", processors: [{resource: m}, {resource: g}]}, outputs: [" + toOut + "]}}"
	r := newRig(t, "processor_resources: [{label: m, "+mask[1:]+", {label: g, "+gather[1:]+"]\noutput: {dynamic: {outputs: {a: "+member+"}}}")
	r.options.StateDir, r.scenario.Gears[0].Supervise.OnError = r.path("state"), "reject"
	same(t, "failed", failedOf(r.host().send(good, bad, good)), 1)
	same(t, "out", r.bodies("out"), "["+masked+","+masked+"]")
}

// newServer answers each request with the status that reply gives, and the request's own body.
func newServer(t *testing.T, reply func(body string) int) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		w.WriteHeader(reply(string(body)))
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestGearPassesOnARefusalBehindABatch(t *testing.T) {
	client := "http_client: {retries: 0, url: '" + newServer(t, func(string) int { return http.StatusBadRequest }) + "'"
	each(t, map[string]string{
		"policy":            "{" + client + ", batching: {" + ofThree + "}}}",
		"policy processors": "{" + client + ", batching: {" + ofThree + ", processors: [" + archive + "]}}}",
		"merged in groups": "{broker: {pattern: greedy, batching: {" + ofThree + "}, outputs: [{" + client +
			`}, processors: [{group_by: [{check: content() == "b"}]}, ` + archive + "]}]}}",
	}, func(t *testing.T, output string) {
		r := newRig(t, "output: {fallback: ["+output+", "+toOut+"]}").host()
		r.pass("a", "b", "c")
		same(t, "fallen back", sorted(r.bodies("out")), "a", "b", "c")

		r = newRig(t, "supervise: {retry_for: 1ms}\noutput: "+strings.Replace(output, "1h", "100ms", 1)).host()
		same(t, "given up", failedOf(r.send("a", "b", "c")), 0, 1, 2)
	})
}

func TestGearRetriesWhateverAPeerSays(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	url := newServer(t, func(string) int { return []int{http.StatusOK, http.StatusServiceUnavailable}[requests.Add(1)%2] })
	r := newRig(t, "output: {http_client: {retries: 0, url: '"+url+"/${! content().length() }'}}").host()
	for _, words := range []string{
		"url interpolation error: ", "timestamp mapping failed: ", "rejecting due to failed processing: ",
		"no switch output conditions were met by message", "the message failed", secret + " is now active",
	} {
		r.pass(words)
	}
	r.assertSecretKept(secret)
}

func TestGearRetriesNothingThatCanNeverBeWritten(t *testing.T) {
	const port = "{flux_out_g: {}}"
	each(t, map[string]string{
		"url":            "output: {http_client: {url: '" + newServer(t, func(string) int { return http.StatusOK }) + "/${! this.card.number() }'}}",
		"path":           "output: {file: {path: '@DIR@/${! this.card.number() }'}}",
		"key":            "cache_resources: [{label: c, memory: {}}]\noutput: {cache: {target: c, key: '${! this.card.number() }'}}",
		"timestamp":      "buffer: {system_window: {size: 50ms, timestamp_mapping: root = this.card}}",
		"strict_mode":    "output: {resource: r}\noutput_resources: [{label: r, switch: {strict_mode: true, cases: [{check: 'false', output: " + port + "}, {check: 'false', output: " + port + "}]}}]",
		"reject_errored": masker + "output: {drop_on: {error_patterns: [other], output: {reject_errored: " + port + "}}}",
	}, func(t *testing.T, config string) {
		var failure *supervisor.Failure
		if err := newRig(t, "supervise: {retry_for: 1h}\n"+config).host().send(bad)[0]; !errors.As(err, &failure) || failure.Kind != supervisor.KindFailed {
			t.Errorf("the outcome is %#v", err)
		}
	})
}

func TestGearGivesTheErrorPortWhatItsOutputSendsThere(t *testing.T) {
	each(t, map[string]string{"plain": "", "with a processor": ", processors: [{noop: {}}]"}, func(t *testing.T, processors string) {
		r := newRig(t, "ports: {inputs: [in], outputs: [error]}\npipeline: {processors: [{mapping: 'root = \"changed\"'}, "+failAll+"]}\n"+
			"output: {flux_out_g: {name: error}"+processors+"}").host()
		r.pass("as it came")
		same(t, "error", r.bodies("error"), "changed")
	})
}

func TestGearLosesNoRetryToADedupeInAPolicy(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := newRig(t, "cache_resources: [{label: seen, memory: {}}]\ninput: {stdin: {}}\noutput: {http_client: {retries: 0, url: '"+s.URL+
		"', batching: {count: 3, processors: [{dedupe: {cache: seen, key: '${! content() }'}}]}}}").start("a\nb\na\nc")
	r.until("a retry", func() bool { return s.refusals.Load() > 4 })
	s.open.Store(true)
	must(t, <-r.ended)
	same(t, "written", sorted(linesOf(s.taken.String())), "a", "b", "c")
}
