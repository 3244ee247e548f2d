package bento_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

const (
	secret = "4111-secret"
	good   = `{"card":"1"}`
	masked = `{"card":"*"}`
	// bad fails in mask, with its value quoted in the error.
	bad    = `{"card":"` + secret + `"}`
	mask   = `{mapping: 'root.card = if this.card.number() > 0 { "*" }'}`
	masker = "pipeline: {processors: [" + mask + "]}\n"

	toOut   = `{flux_out_g: {name: out}}`
	toSide  = `{flux_out_g: {name: side}}`
	toFile  = `{file: {path: '@DIR@/out'}}`
	twoOuts = "ports: {inputs: [in], outputs: [out, side]}\n"
)

// everything returns all that has left the gear, by any way.
func (r *rig) everything() string {
	text := r.stdout.String() + r.read("out")
	for _, port := range []string{"out", "side"} {
		for _, m := range r.messages(port) {
			text += describe(m)
		}
	}
	return text
}

func TestGearKeepsAFailedMessageFromEveryOutput(t *testing.T) {
	const archived = `batching: {count: 3, period: 20ms, processors: [{archive: {format: lines}}]}`
	each(t, map[string]string{
		"no output":          masker,
		"threads":            "pipeline: {threads: 4, processors: [{noop: {}}, " + mask + "]}",
		"port":               masker + "output: " + toOut,
		"stdout":             masker + "output: {stdout: {}}",
		"stdout with codec":  masker + "output: {stdout: {codec: 'delim:;'}}",
		"file":               masker + "output: " + toFile,
		"interpolated file":  masker + `output: {file: {path: '@DIR@/${! "out" }'}}`,
		"cache":              masker + "cache_resources: [{label: c, file: {directory: '@DIR@'}}]\noutput: {cache: {target: c, key: out}}",
		"fan_out":            masker + "output: {broker: {outputs: [" + toOut + ", " + toFile + "]}}",
		"round_robin":        masker + "output: {broker: {pattern: round_robin, outputs: [" + toOut + ", " + toSide + "]}}",
		"switch":             masker + "output: {switch: {cases: [{check: 'this.card == \"*\"', output: " + toOut + "}, {output: " + toSide + "}]}}",
		"switch, no match":   masker + "output: {switch: {cases: [{check: 'this.card == \"*\"', output: " + toOut + "}]}}",
		"switch, continue":   masker + "output: {switch: {cases: [{continue: true, output: " + toOut + "}, {output: " + toSide + "}]}}",
		"switch, negated":    "output: {switch: {cases: [{check: errored() == false, output: {flux_out_g: {}, processors: [" + mask + "]}}]}}",
		"fallback":           masker + "output: {fallback: [" + toOut + ", " + toSide + "]}",
		"reject_errored":     masker + "output: {reject_errored: " + toOut + "}",
		"reject in fan_out":  masker + "output: {broker: {outputs: [{reject_errored: " + toOut + "}, " + toSide + "]}}",
		"reject":             masker + "output: {switch: {cases: [{check: errored(), output: {reject: '${! error() }'}}, {output: " + toOut + "}]}}",
		"retry":              masker + "output: {retry: {output: " + toOut + "}}",
		"drop_on":            masker + "output: {drop_on: {error: true, output: " + toOut + "}}",
		"dynamic":            masker + "output: {dynamic: {outputs: {a: " + toFile + "}}}",
		"resource":           masker + "output: {resource: r}\noutput_resources: [{label: r, flux_out_g: {}}]",
		"nested resource":    masker + "output: {resource: a}\noutput_resources: [{label: a, retry: {output: {resource: b}}}, {label: b, flux_out_g: {}}]",
		"batching":           masker + "output: {broker: {batching: {count: 3, period: 20ms}, outputs: [" + toOut + "]}}",
		"batching, archive":  masker + "output: {broker: {" + archived + ", outputs: [" + toOut + "]}}",
		"masked in a policy": "output: {broker: {batching: {count: 1, period: 20ms, processors: [" + mask + "]}, outputs: [" + toOut + "]}}",
		"masked at a leaf":   "output: {flux_out_g: {}, processors: [" + mask + "]}",
		"masked at a broker": "output: {broker: {outputs: [" + toOut + ", " + toFile + "]}, processors: [" + mask + "]}",
		"masked at an input": "input: {flux_in_g: {}, processors: [" + mask + "]}",
		"processor resource": "processor_resources: [{label: m, " + mask[1:] + "]\npipeline: {processors: [{resource: m}]}",
		"window":             masker + "buffer: {system_window: {size: 50ms}}",
	}, func(t *testing.T, config string) {
		if strings.Contains(config, toSide) {
			config = twoOuts + config
		}
		r := newRig(t, config)
		r.options.StateDir = r.path("state") // A dynamic output needs it for its socket.
		r.scenario.Gears[0].Supervise.OnError = "reject"
		errs := r.host().send(good, bad, good)
		same(t, "failed", failedOf(errs), 1)
		var failure *supervisor.Failure
		if !errors.As(errs[1], &failure) || failure.Kind != supervisor.KindFailed || !strings.Contains(failure.Reason, secret) {
			t.Errorf("the caller was told %#v", errs[1])
		}
		r.assertSecretKept(secret)
		if out := r.everything(); strings.Contains(out, secret) || !strings.Contains(out, masked) {
			t.Errorf("this came out: %s", out)
		}
	})
}

func TestGearNamesTheProcessorThatFailed(t *testing.T) {
	const steps = "[{noop: {}}, " + mask + "]"
	each(t, map[string]string{
		"pipeline.processors.1":               "pipeline: {processors: " + steps + "}",
		"input.processors.1":                  "input: {flux_in_g: {}, processors: " + steps + "}",
		"output.processors.1":                 "output: {flux_out_g: {}, processors: " + steps + "}",
		"output.broker.batching.processors.1": "output: {broker: {batching: {count: 1, processors: " + steps + "}, outputs: [" + toOut + "]}}",
	}, func(t *testing.T, config string) {
		var failure *supervisor.Failure
		if err := newRig(t, config).host().send(bad)[0]; !errors.As(err, &failure) || !strings.HasSuffix(t.Name(), "/"+failure.At) {
			t.Errorf("the failure is %#v", err)
		}
	})
}

func TestGearGivesFailedMessagesToOutputsThatAskForThem(t *testing.T) {
	const errorCase = "output: {switch: {cases: [{check: errored(), output: %s}, {output: " + toOut + "}]}}"
	each(t, map[string]string{
		"switch":   fmt.Sprintf(errorCase, toSide),
		"resource": fmt.Sprintf(errorCase, "{resource: r}") + "\noutput_resources: [{label: r, flux_out_g: {name: side}}]",
		"fallback": "output: {fallback: [{reject_errored: " + toOut + "}, " + toSide + "]}",
	}, func(t *testing.T, output string) {
		r := newRig(t, twoOuts+masker+output).host()
		r.pass(good, bad)
		same(t, "out", r.bodies("out"), masked)
		same(t, "side", r.bodies("side"), bad)
		r.assertSecretKept(secret)
	})
}

func TestGearFailsWhatMatchesNoCase(t *testing.T) {
	const cases = `cases: [{check: this.a, continue: %t, output: ` + toOut + `}, {check: this.b, output: ` + toSide + `}]`
	each(t, map[string]string{
		"plain":               "{switch: {" + fmt.Sprintf(cases, false) + "}}",
		"strict_mode":         "{switch: {strict_mode: true, " + fmt.Sprintf(cases, false) + "}}",
		"continue":            "{switch: {" + fmt.Sprintf(cases, true) + "}}",
		"continue in fan_out": "{broker: {outputs: [{drop: {}}, {switch: {" + fmt.Sprintf(cases, true) + "}}]}}",
	}, func(t *testing.T, output string) {
		r := newRig(t, twoOuts+"output: "+output).host()
		a, b := `{"a":true,"b":false}`, `{"a":false,"b":true}`
		same(t, "failed", failedOf(r.send(a, `{"a":false,"b":false}`, b, `{"a":"`+secret+`"}`)), 1, 3)
		same(t, "out", r.bodies("out"), a)
		same(t, "side", r.bodies("side"), b)
		r.assertSecretKept(secret)
	})
}

func TestGearSendsFailuresToItsErrorPort(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ports: {inputs: [in], outputs: [out, error]}\npipeline: {processors: [{mutation: root.touched = true}, "+mask+"]}").host()
	r.pass(good, bad)
	same(t, "out", r.bodies("out"), masked)
	if same(t, "error", r.bodies("error"), bad); !t.Failed() && !strings.Contains(r.messages("error")[0].Meta[proto.MetaError], secret) {
		t.Errorf("it has no reason: %v", r.messages("error"))
	}
}

func TestGearPassesFailuresOnWhenToldTo(t *testing.T) {
	each(t, map[string]string{"no output": "", "broker": "output: {broker: {outputs: [" + toOut + ", {drop: {}}]}}"}, func(t *testing.T, output string) {
		r := newRig(t, "supervise: {on_error: pass}\n"+masker+output).host()
		r.pass(good, bad)
		if same(t, "out", r.bodies("out"), masked, bad); t.Failed() {
			return
		}
		if out := r.messages("out"); out[0].Meta[proto.MetaError] != "" || out[1].Meta[proto.MetaError] == "" {
			t.Errorf("the marks are wrong: %v, %v", out[0].Meta, out[1].Meta)
		}
		r.assertSecretKept(secret)
	})
}

func TestGearTellsAnInheritedMarkFromItsOwnFailure(t *testing.T) {
	each(t, map[string]struct{ config, want string }{
		"carried":        {"", "x map[gearbox_error:earlier]"},
		"seen":           {`pipeline: {processors: [{mapping: 'root = [errored(), error()]'}]}`, `[true,"earlier"] map[gearbox_error:earlier]`},
		"caught":         {`pipeline: {processors: [{catch: [{mapping: root = error()}]}]}`, "earlier map[]"},
		"through a leaf": {"output: {retry: {output: " + toOut + "}}", "x map[gearbox_error:earlier]"},
		"failed again":   {masker, ""},
	}, func(t *testing.T, c struct{ config, want string }) {
		r := newRig(t, c.config).host()
		errs := r.submit("in", proto.Message{Body: []byte("x"), Meta: map[string]string{proto.MetaError: "earlier"}})()
		if got := r.everything(); got != c.want || (errs[0] != nil) != (c.want == "") {
			t.Errorf("got %q and %v, want %q", got, errs[0], c.want)
		}
	})
}

func TestGearDeadLettersTheInputAsItCame(t *testing.T) {
	const touchAndMask = "pipeline: {processors: [{mutation: root.touched = true}, " + mask + "]}\n"
	const stdout = "output: {stdout: {}}"
	each(t, map[string]string{
		"stdin":         "input: {stdin: {}}\n" + touchAndMask + stdout,
		"file":          "input: {file: {paths: ['@DIR@/stdin']}}\n" + touchAndMask + stdout,
		"nested file":   "input: {sequence: {inputs: [{file: {paths: ['@DIR@/stdin']}}]}}\n" + touchAndMask + stdout,
		"memory buffer": "input: {stdin: {}}\nbuffer: {memory: {}}\n" + touchAndMask + "output: {broker: {outputs: [{stdout: {}}, {drop: {}}]}}",
		"archiving": "input: {stdin: {}}\n" + touchAndMask +
			"output: {broker: {batching: {count: 9, period: 20ms, processors: [{archive: {format: lines}}]}, outputs: [{stdout: {}}]}}",
	}, func(t *testing.T, config string) {
		r := newRig(t, config)
		printed, letters := r.runFailing(good + "\n" + bad + "\n" + good + "\n")
		same(t, "stdout", printed, masked, masked)
		same(t, "letters", letters, bad)
		r.assertSecretKept(secret)
	})
}

func TestGearAnswersAFailedRequestWithABare500(t *testing.T) {
	each(t, map[string]string{
		"output":    masker + "output: {sync_response: {}}",
		"processor": "pipeline: {processors: [" + mask + ", {sync_response: {}}]}\noutput: {drop: {}}",
	}, func(t *testing.T, config string) {
		address := freeAddress(t)
		r := newRig(t, "input: {http_server: {address: '"+address+"', path: /mask}}\n"+config).start("")
		r.until("the gear to listen", func() bool { return r.status().State == supervisor.Running })
		for body, want := range map[string]string{good: "200 " + masked, bad: "500 "} {
			response, err := http.Post("http://"+address+"/mask", "application/json", strings.NewReader(body))
			must(t, err)
			text, err := io.ReadAll(response.Body)
			must(t, errors.Join(err, response.Body.Close()))
			if got := fmt.Sprintf("%d %s", response.StatusCode, text); got != want || strings.Contains(fmt.Sprint(response.Header), secret) {
				t.Errorf("got %q with %v, want %q", got, response.Header, want)
			}
		}
		r.whole.Drain()
		must(t, <-r.ended)
		r.assertSecretKept(secret)
	})
}

func TestGearLogsNoPayloads(t *testing.T) {
	echoRefusal := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.Copy(w, request.Body)
	}))
	t.Cleanup(echoRefusal.Close)
	request := `{url: '` + echoRefusal.URL + `/${! this.card }', verb: POST, retries: 0}`
	each(t, map[string]string{
		"processors": `
cache_resources: [{label: none, noop: {}}, {label: some, memory: {}}]
pipeline:
  processors:
    - log: {message: '${! this.card.number() }'}
    - log: {message: hello, fields_mapping: root.n = this.card.number()}
    - cache: {resource: none, operator: set, key: '${! this.card }'}
    - cache: {resource: some, operator: get, key: '${! this.card }'}
    - grok: {expressions: ['^%{INT:n}$']}
    - group_by_value: {value: '${! this.card }'}
    - switch: [{check: this.card.number() > 0, processors: [{noop: {}}]}]
    - sleep: {duration: '${! this.card }'}
    - jq: {query: 'error(.card)'}
    - http: ` + request,
		"http_client": "output: {http_client: " + request + "}",
		"file path":   `output: {file: {path: '/dev/null/${! this.card }'}}`,
		"bad path":    `output: {file: {path: '@DIR@/${! this.card.number() }'}}`,
		"reject":      `output: {reject: 'no ${! this.card }'}`,
		"timestamp":   "buffer: {system_window: {size: 50ms, timestamp_mapping: root = this.card}}",
	}, func(t *testing.T, config string) {
		r := newRig(t, "supervise: {retry_for: 50ms}\n"+config).host()
		same(t, "failed", failedOf(r.send(bad)), 0)
		r.assertSecretKept(secret)
	})
}

func TestGearPrintsWhatLogProcessorsSay(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
processor_resources:
  - {label: quiet, noop: {}}
  - {label: loud, log: {message: 'resource: ${! this.card }'}}
pipeline:
  processors:
    - log: {level: WARN, message: 'top: ${! this.card }', fields_mapping: 'root = {"path": this.card + "/path", "n": 7}'}
    - switch: [{processors: [{try: [{log: {level: DEBUG, message: 'nested: ${! this.card }'}}]}]}]
    - workflow: {meta_path: "", branches: {b2: {processors: [{log: {level: ERROR, message: 'workflow: ${! this.card }'}}]}}}
    - resource: loud
output:
  broker:
    batching: {count: 1, processors: [{log: {message: 'policy: ${! this.card }'}}]}
    outputs: [{flux_out_g: {}, processors: [{log: {message: 'leaf: ${! this.card }'}}]}]
`).host()
	r.pass(bad)
	for _, place := range []string{"top", "nested", "workflow", "resource", "policy", "leaf"} {
		r.untilLogged(`"message":"` + place + ": " + secret)
	}
	r.untilLogged(`"path":"` + secret + `/path"`)
	r.untilLogged(`"n":7`)
}
