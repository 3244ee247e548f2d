package benthos_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

// journal keeps the engine's log lines. Those of a log processor begin with a star.
type journal struct {
	lines  *sync.Map
	prefix string
}

func newJournal() journal { return journal{lines: new(sync.Map)} }

func (journal) Enabled(context.Context, slog.Level) bool { return true }
func (j journal) WithGroup(string) slog.Handler          { return j }

func (j journal) WithAttrs(attrs []slog.Attr) slog.Handler {
	if slices.ContainsFunc(attrs, func(attr slog.Attr) bool { return attr.Key == benthos.CustomLogKey }) {
		j.prefix = "*"
	}
	return j
}

func (j journal) Handle(_ context.Context, record slog.Record) error {
	j.lines.Store(j.prefix+strings.TrimSpace(record.Message), nil)
	return nil
}

func (j journal) await(t *testing.T, what string, matches func(line string) bool) {
	t.Helper()
	eventually(t, what, func() (found bool) {
		for line := range j.lines.Range {
			found = found || matches(line.(string))
		}
		return found
	})
}

func TestAnOutputsLinesAreUnderstood(t *testing.T) {
	log, p := newJournal(), new(plugin)
	p.down.Store(true)
	output := p.build(t, log)
	output.Start(1)
	log.await(t, "a failure to connect", func(line string) bool {
		reason, says := benthos.SaysUnreachable(line)
		return says && reason == "no way there"
	})
	p.down.Store(false)
	log.await(t, "a connection", benthos.SaysActive)
	output.Write(batchOf("all"), func([]error) {})
	log.await(t, "a refusal", func(line string) bool {
		words, values := benthos.CutValues(line)
		return strings.Contains(words, "scripted") && values == ": all"
	})
}

func TestAnInputsLinesAreUnderstood(t *testing.T) {
	log := newJournal()
	b := open(t, `{}`, log)
	input := must(b.Input("input", node(`{file: {paths: ['`+t.TempDir()+`/*.none']}}`)))
	if _, _, err := input.ReadBatch(t.Context()); !errors.Is(err, service.ErrEndOfInput) {
		t.Fatal(err)
	}
	log.await(t, "a connection", func(line string) bool { return strings.HasPrefix(line, "Input") && benthos.SaysActive(line) })
	log.await(t, "the end", func(line string) bool { return line == benthos.InputEnded })
}

func TestALogProcessorsOwnFailuresAreKnown(t *testing.T) {
	for fields, fails := range map[string]bool{
		`message: hello`:                                   false,
		`message: '${! throw("no") }'`:                     true,
		`message: m, fields: {a: '${! throw("no") }'}`:     true,
		`message: m, fields_mapping: 'root = throw("no")'`: true,
		`message: m, fields_mapping: 'root = "no object"'`: true,
	} {
		log := newJournal()
		process(t, open(t, `{}`, log), `[{log: {`+fields+`}}]`)
		log.await(t, fields, func(line string) bool {
			text, custom := strings.CutPrefix(line, "*")
			return custom && benthos.SaysLogProcessorFailed(text) == fails
		})
	}
}

func TestConstructorsErrorsAreUnderstood(t *testing.T) {
	b := open(t, `{}`, slog.DiscardHandler)
	_, err := b.Processors("pipeline.processors", node(`[{label: outer, try: [{noop: {}}, {sleep: {duration: 1s}}, {archive: {format: odd}}]}]`))
	if path, text := benthos.SplitBuildError(err); !strings.HasSuffix(path, ".pipeline.processors.0.try.2") || !strings.HasPrefix(text, "archive format") {
		t.Errorf("%q was split into %q and %q", err, path, text)
	}
	errs := map[string]error{}
	_, errs["cache"] = b.Processors("p", node(`[{cache: {resource: gone, operator: get, key: k}}]`))
	_, errs["rate limit"] = b.Processors("p", node(`[{rate_limit: {resource: gone}}]`))
	_, errs["processor"] = b.Processors("p", node(`[{resource: gone}]`))
	_, errs["input"] = b.Input("i", node(`{resource: gone}`))
	_, errs["output"] = b.Output("o", node(`{resource: gone}`))
	for sort, err := range errs {
		if match := benthos.Dangling.FindStringSubmatch(err.Error()); match == nil || match[1] != sort {
			t.Errorf("a missing %s is said as %q", sort, err)
		}
	}
}

func TestTheLintersWordsAreUnderstood(t *testing.T) {
	lint := func(config string) string {
		return must(service.NewEnvironment().FullConfigSchema("", "").NewStreamConfigLinter().LintYAML([]byte(config)))[0].What
	}
	for _, config := range []string{"input: {odd: {}}", "input: {type: odd}"} {
		if what := lint(config); !benthos.UnknownType.MatchString(what) {
			t.Errorf("%s: %s", config, what)
		}
	}
	for _, config := range []string{"input: {stdin: {odd: 1}}", "input: {stdin: {}, odd: 1}"} {
		if match := benthos.UnknownField.FindStringSubmatch(lint(config)); match == nil || match[1] != "odd" {
			t.Errorf("%s: %s", config, lint(config))
		}
	}
}

func TestARefusalIsToldFromAResponseWithItsStatus(t *testing.T) {
	var handlers sync.Map
	b, stop, err := benthos.Open(service.NewEnvironment(), node(`{}`), slog.DiscardHandler, func(path string, handler http.HandlerFunc) { handlers.Store(path, handler) })
	must(0, err)
	defer func() { must(0, stop()) }()
	input := must(b.Input("input", node(`{http_server: {path: /in, sync_response: {status: "502"}}}`)))
	defer input.Close(t.Context())
	handler, _ := handlers.Load("/in")
	for _, refusal := range []error{nil, errors.New("no")} {
		go func() {
			batch, ack, err := input.ReadBatch(t.Context())
			must(0, errors.Join(err, batch.AddSyncResponse(), ack(t.Context(), refusal)))
		}()
		response := httptest.NewRecorder()
		handler.(http.HandlerFunc)(response, httptest.NewRequest(http.MethodPost, "/in", strings.NewReader("x")))
		if response.Code != http.StatusBadGateway || benthos.IsRefusalResponse(response.Code, response.Header()) != (refusal != nil) {
			t.Errorf("with the refusal %v, it answers %d with %v", refusal, response.Code, response.Header())
		}
	}
}
