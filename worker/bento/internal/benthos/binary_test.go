package benthos_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

// asBinaryEnv has the test program be the engine's command. These tests run on that, or on what GEARBOX_TEST_ENGINE names.
const asBinaryEnv = "GEARBOX_TEST_AS_BINARY"

func TestMain(m *testing.M) {
	if os.Getenv(asBinaryEnv) != "" {
		service.RunCLI(context.Background())
		return
	}
	m.Run()
}

func binaryCommand(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("GEARBOX_TEST_ENGINE"), os.Args[0]), args...)
	cmd.Env = append(os.Environ(), asBinaryEnv+"=1")
	return cmd
}

func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// running is a binary in streams mode.
type running struct {
	t     *testing.T
	url   string
	lines sync.Map
}

func startBinary(t *testing.T, address string) *running {
	r := &running{t: t, url: "http://" + address}
	config := configFile(t, "http: {address: '"+address+"'}\nlogger: {format: json}\nmetrics: {json_api: {}}\nodd: 1")
	cmd := binaryCommand(t, "-c", config, "--chilled", "streams")
	log := bufio.NewScanner(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // It has been killed.
	go func() {
		for log.Scan() {
			line, _ := benthos.ParseLogLine(log.Bytes())
			r.lines.Store(&line, nil)
		}
	}()
	return r
}

func servingBinary(t *testing.T) *running {
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	must(0, free.Close())
	r := startBinary(t, free.Addr().String())
	eventually(t, "its API", func() bool { return r.call(http.MethodGet, "/streams", "") != nil })
	return r
}

// call returns nil if the binary does not answer.
func (r *running) call(method, path, body string) []byte {
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body))))
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	return must(io.ReadAll(response.Body))
}

func (r *running) await(what string, matches func(benthos.LogLine) bool) (found benthos.LogLine) {
	r.t.Helper()
	eventually(r.t, what, func() bool {
		for line := range r.lines.Range {
			if found = *line.(*benthos.LogLine); matches(found) {
				return true
			}
		}
		return false
	})
	return found
}

func TestABinarysLintsAreUnderstood(t *testing.T) {
	file := configFile(t, "input:\n  stdin: {codec: lines}\nodd: 1\n")
	for _, flags := range [][]string{{"lint"}, {"lint", "--deprecated"}} {
		said, _ := binaryCommand(t, append(flags, file)...).CombinedOutput() // It finds fault.
		lints := benthos.ParseLints(string(said), file)
		faults := slices.DeleteFunc(slices.Clone(lints), func(lint benthos.BinaryLint) bool { return lint.Deprecation })
		if len(faults) != 1 || faults[0].Line != 3 || !benthos.UnknownField.MatchString(faults[0].Text) || len(lints) < len(flags) || len(lints) > 2 {
			t.Errorf("%q was read as %v", said, lints)
		}
	}
}

func TestABinarysStreamIsUnderstood(t *testing.T) {
	r := servingBinary(t)
	r.call(http.MethodPost, "/streams/s", `
input: {generate: {count: 1, mapping: root = 1}}
pipeline:
  processors:
    - switch: [{processors: [{label: says, log: {level: WARN, message: hello, fields_mapping: root.n = 1}}]}]
    - group_by: [{check: 'true', processors: [{metric: {type: counter, name: seen, labels: {kind: 'a,"b"'}}}]}]
    - workflow: {meta_path: "", branches: {a: {processors: [{log: {message: branch}}]}}}
output: {drop: {}}`)
	eventually(t, "its end", func() bool { return benthos.HasStreamEnded(r.call(http.MethodGet, "/streams", ""), "s") })
	if benthos.HasStreamEnded(r.call(http.MethodGet, "/streams", ""), "other") {
		t.Error("a stream that is not listed has ended")
	}

	line := r.await("the log processor", func(line benthos.LogLine) bool { return line.Text == "hello" })
	inFirstCase := regexp.MustCompile(`^pipeline\.processors\.0\.switch` + benthos.FirstCase + `\.processors\.0$`)
	if line.Level != slog.LevelWarn || line.Stream != "s" || !inFirstCase.MatchString(line.Path) || len(line.Fields) != 2 || line.Fields["label"] != "says" {
		t.Errorf("the line is %+v", line)
	}
	line = r.await("the branch", func(line benthos.LogLine) bool { return line.Text == "branch" })
	if benthos.WithoutCases(line.Path) != "pipeline.processors.2.workflow.processors.0" {
		t.Errorf("the line is %+v", line)
	}

	stats := map[string]benthos.Stat{}
	for _, s := range benthos.ParseStats(r.call(http.MethodGet, "/stats", ""), func(id string) bool { return id == "s" }) {
		stats[s.Name] = s
	}
	seen := stats["seen"]
	if seen.Value != 1 || seen.Stream != "s" || !slices.Contains(seen.Values, `a,"b"`) || seen.IsOfConnector() ||
		benthos.WithoutCases(seen.Path) != "pipeline.processors.1.group_by.processors.0" {
		t.Errorf("the counter is %+v", seen)
	}
	if !stats["processor_latency_ns_p99"].Quantile || !stats["input_received"].IsOfConnector() || !stats["output_sent"].IsOfConnector() {
		t.Errorf("the metrics are %+v", stats)
	}
}

func TestABinarysRefusalsAreUnderstood(t *testing.T) {
	r := servingBinary(t)
	for path, config := range map[string]string{
		"pipeline.processors.0": "/streams/s\npipeline: {processors: [{archive: {format: odd}}]}\ninput: {inproc: a}\noutput: {drop: {}}",
		"cache_resources":       "/resources/cache/c\nmemory: {default_ttl: odd}",
	} {
		url, config, _ := strings.Cut(config, "\n")
		reason := benthos.RefusalOfConfig(r.call(http.MethodPost, url+"?chilled=true", config))
		moved := benthos.MovePaths(reason, func(path string) string { return "moved." + path })
		if at, text := benthos.SplitBuildError(errors.New(moved)); at != "root.moved."+path || !strings.Contains(text, "odd") || strings.HasPrefix(reason, "Error") {
			t.Errorf("%q became %q", reason, moved)
		}
	}
	for _, word := range []string{"lint", "Streams", "Resource"} {
		r.await("a line with "+word, func(line benthos.LogLine) bool {
			return strings.Contains(line.Text, word) && benthos.SaysOfConfig(line.Text)
		})
	}
}

func TestABinarySaysThatItCannotServe(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	startBinary(t, taken.Addr().String()).await("its failure", func(line benthos.LogLine) bool { return benthos.SaysServerFailed(line.Text) })
}

func TestAFallbackIsToldTheResponseThatRefused(t *testing.T) {
	response := strings.Repeat("<255>", 256) + "end"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, response, http.StatusInternalServerError) }))
	defer server.Close()
	r := servingBinary(t)
	r.call(http.MethodPost, "/streams/s", `
input: {generate: {count: 1, mapping: root = 1}}
output:
  fallback:
    - http_client: {url: '`+server.URL+`', retries: 0}
    - {drop: {}, processors: [{log: {message: 'told ${! @`+benthos.FallbackErrorKey+` }'}}]}`)
	r.await("the response", func(line benthos.LogLine) bool {
		return strings.HasPrefix(line.Text, "told") && strings.Contains(line.Text, response)
	})
}
