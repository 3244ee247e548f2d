package bento_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
)

// badServer answers 503 at /refuses, and nothing at /silent.
func badServer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		if request.URL.Path == "/silent" {
			<-t.Context().Done()
		}
		http.Error(w, "no room for "+string(body), http.StatusServiceUnavailable)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (r *rig) untilWaitingOn(what string) {
	r.t.Helper()
	r.until("a wait on "+what, func() bool { return strings.Contains(r.status().Detail, what) })
}

func TestGearThatIsDeliveredNothingSaysWhatItsOutputDoes(t *testing.T) {
	const refuses, silent = `{http_client: {url: "@URL@/refuses", retries: 0}}`, `{http_client: {url: "@URL@/silent", timeout: 1h}}`
	type c struct{ config, want string }
	each(t, map[string]c{
		"retried":           {`output: {retry: {output: ` + refuses + `}}`, "(503)"},
		"silent":            {`output: ` + silent, "its output to answer"},
		"silent fallback":   {`output: {fallback: [` + silent + `, {drop: {}}]}`, "its output to answer"},
		"buffered, refused": {"buffer: {memory: {}}\noutput: " + refuses, "(503)"},
		"buffered, silent":  {"buffer: {memory: {}}\noutput: " + silent, "its output to answer"},
	}, func(t *testing.T, c c) {
		r := newRig(t, `
ports: {}
supervise: {timeout: 2s}
input: {generate: {interval: 100ms, mapping: 'root = "sec" + "ret"'}}
`+strings.ReplaceAll(c.config, "@URL@", badServer(t))).start("")
		r.untilWaitingOn(c.want)
		if status := r.status(); status.Out != 0 || status.Restarts != 0 || strings.Contains(r.log.String()+status.Detail, "secret") {
			t.Errorf("status = %+v", status)
		}
	})
}

func TestGearIsNotKilledForAWait(t *testing.T) {
	const limit = "\nrate_limit_resources: [{label: slow, local: {count: 1, interval: 1h}}]"
	type c struct{ config, want string }
	each(t, map[string]c{
		"a silent server":      {`output: {http_client: {url: "@URL@/silent", timeout: 1h}}`, "its output to answer"},
		"a full pipe":          {`output: {file: {path: "@DIR@/fifo"}}`, "its output to answer"},
		"a limit, inline":      {`pipeline: {processors: [{rate_limit: {resource: slow}}]}` + limit, "rate limit slow"},
		"a limit, on threads":  {`pipeline: {threads: 2, processors: [{rate_limit: {resource: slow}}]}` + limit, "rate limit slow"},
		"a limit of an output": {`output: {http_client: {url: "@URL@", successful_on: [503], rate_limit: slow}}` + limit, "rate limit slow"},
	}, func(t *testing.T, c c) {
		r := newRig(t, "supervise: {timeout: 3s}\n"+strings.ReplaceAll(c.config, "@URL@", badServer(t)))
		must(t, syscall.Mkfifo(r.path("fifo"), 0o600))
		r.host().submit("in", messagesOf("a", strings.Repeat("b", 1<<17))...)
		r.untilWaitingOn(c.want)
		r.until("the timeout to pass", func() bool { return r.status().OldestSeconds > 4 })
		if status := r.status(); status.Restarts != 0 {
			t.Errorf("status = %+v", status)
		}
	})
}

func TestBuiltinOwnInputWaitsOutARateLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
ports: {}
supervise: {timeout: 1s}
input: {generate: {count: 2, interval: "", mapping: root = counter()}}
pipeline: {processors: [{rate_limit: {resource: slow}}]}
output: {stdout: {}}
rate_limit_resources: [{label: slow, local: {count: 1, interval: 3s}}]`)
	same(t, "stdout", r.run(""), "1", "2")
	if status := r.status(); status.Restarts != 0 {
		t.Errorf("status = %+v", status)
	}
}

func TestBuiltinRateLimitHidesNoHang(t *testing.T) {
	const hangs = `{sleep: {duration: '${! if content() == "hang" { "1h" } else { "0s" } }'}}`
	each(t, map[string]string{
		"after the wait":       `pipeline: {processors: [{rate_limit: {resource: r}}, ` + hangs + `]}`,
		"beside others' waits": `pipeline: {threads: 2, processors: [` + hangs + `, {rate_limit: {resource: r}}]}`,
		"in the output":        `output: {drop: {}, processors: [{rate_limit: {resource: r}}, ` + hangs + `]}`,
	}, func(t *testing.T, config string) {
		r := newRig(t, config+"\nsupervise: {timeout: 1s}\nrate_limit_resources: [{label: r, local: {count: 1, interval: 200ms}}]").host()
		go r.submit("in", messagesOf(append([]string{"a", "hang"}, numbered("%d", 1000)...)...)...)
		r.until("a hang", func() bool {
			deaths := r.status().Deaths
			return len(deaths) > 0 && strings.Contains(deaths[0].Cause, "no answer within timeout")
		})
	})
}
