package sockets_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sockets"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A reply is what a server does with one request.
type reply func(http.ResponseWriter, *http.Request)

// says takes headers as names and values in turn.
func says(status int, body string, headers ...string) reply {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Add(pair[0], pair[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func ok(body string, headers ...string) reply { return says(http.StatusOK, body, headers...) }

func silence(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func (first reply) then(next reply) reply {
	return func(w http.ResponseWriter, r *http.Request) {
		first(w, r)
		_ = http.NewResponseController(w).Flush()
		next(w, r)
	}
}

func breakOff(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func gzipped(text io.Reader) reply {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packer := must(gzip.NewWriterLevel(w, gzip.BestSpeed))
		_, _ = io.Copy(packer, text)
		_ = packer.Close()
	}
}

const multipartType = "multipart/mixed; boundary=B"

func parts(bodies ...string) reply {
	return ok("--B\r\n\r\n"+strings.Join(bodies, "\r\n--B\r\nX-Part: 1\r\n\r\n")+"\r\n--B--\r\n", "Content-Type", multipartType)
}

// A script is a server that gives some replies in turn, and then none.
type script struct {
	*httptest.Server
	mu       sync.Mutex
	requests []string
}

// changing matches what differs between two runs of one script.
var changing = regexp.MustCompile(`127\.0\.0\.1:\d+|oauth_(nonce|signature|timestamp)=[^,]*`)

func play(t *testing.T, secure bool, replies ...reply) *script {
	s := new(script)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		next := silence
		s.mu.Lock()
		if turn := len(s.requests); turn < len(replies) {
			next = replies[turn]
			s.requests = append(s.requests, changing.ReplaceAllString(fmt.Sprintln(r.Proto, r.Method, r.Host, r.RequestURI, r.Header, string(body)), "*"))
		}
		s.mu.Unlock()
		w.Header()["Date"] = nil
		next(w, r)
	}))
	s.Config.ErrorLog, s.EnableHTTP2 = log.New(io.Discard, "", 0), true
	if secure {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

type httpCase struct {
	fields  string
	replies []reply
	// batches is how many the replies make. With ends, the input then ends.
	batches      int
	secure, ends bool
}

// transcript returns each batch that an input reads, and then each request that it has made.
func (c httpCase) transcript(t *testing.T, env *service.Environment) (lines []string) {
	server := play(t, c.secure, c.replies...)
	b, end, err := benthos.Open(env, must(tree.Parse(`{rate_limit_resources: [{label: slow, local: {count: 1, interval: 5ms}}]}`)), slog.DiscardHandler, nil)
	must(0, err)
	input := must(b.Input("input", must(tree.Parse("{http_client: {retry_period: 1ms, "+strings.ReplaceAll(c.fields, "@URL", server.URL)+"}}"))))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for len(lines) < c.batches || c.ends {
		batch, ack, err := input.ReadBatch(ctx)
		if errors.Is(err, service.ErrEndOfInput) {
			break
		} else if err != nil {
			t.Fatalf("after %q: %v", lines, err)
		}
		var line string
		for _, msg := range batch {
			meta := map[string]any{}
			must(0, msg.MetaWalkMut(func(key string, value any) error {
				meta[key] = value
				return nil
			}))
			line += fmt.Sprintf("%#v %#v\n", must(msg.AsBytes()), meta)
		}
		lines = append(lines, line)
		must(0, ack(ctx, nil))
	}
	must(0, server.Listener.Close())
	server.CloseClientConnections() // The engine's input cannot close while a stream is silent.
	must(0, errors.Join(input.Close(ctx), end()))
	server.mu.Lock()
	defer server.mu.Unlock()
	return append(lines, server.requests...)
}

func oursAndEngines() (ours, engines *service.Environment) {
	ours = service.NewEnvironment()
	must(0, errors.Join(scanners.Register(ours, limit), sockets.Register(ours, context.Background(), limit, func(error) {})))
	return ours, service.NewEnvironment()
}

func TestHTTPClientAsksAndReadsAsTheEngines(t *testing.T) {
	const url, trusting = `url: "@URL/p", `, `url: "@URL", tls: {enabled: true, skip_cert_verify: true}, `
	const grant = url + `oauth2: {enabled: true, client_key: k, client_secret: s, token_url: "@URL/token", scopes: [a, b], endpoint_params: `
	a, token := ok("a"), ok(`{"access_token": "T", "token_type": "bearer"}`, "Content-Type", "application/json")
	once := func(fields string, before ...reply) httpCase {
		return httpCase{fields: fields, replies: append(before, a), batches: 1}
	}
	for name, c := range map[string]httpCase{
		"plain": once(url),
		"pages": {
			fields: `url: '@URL/${! this.next.catch("first") }', verb: POST, payload: '${! content() }', metadata: {include_prefixes: [x-, http]},
				headers: {Host: there, Content-Type: text/x, A: '${! metadata("x-one") }'}, extract_headers: {include_patterns: ["^x-"]}`,
			replies: []reply{ok(`{"next": 2}`, "X-One", "1", "X-Two", "1", "X-Two", "2", "Y", "3"), ok(""), a}, batches: 2,
		},
		"a type in lower case": once(url + `headers: {content-type: text/x}`),
		"empty bodies":         {fields: url + `drop_empty_bodies: false`, replies: []reply{ok(""), says(204, ""), a}, batches: 3},
		"multipart": {
			fields:  url + `extract_headers: {include_prefixes: [content-t]}`,
			replies: []reply{parts("a", "", "c"), parts(""), ok("--B\r\n\r\ncut", "Content-Type", multipartType), ok("x", "Content-Type", "/;"), parts("d")}, batches: 3,
		},
		"gzip":          {fields: url, replies: []reply{func(w http.ResponseWriter, r *http.Request) { gzipped(strings.NewReader("zip"))(w, r) }}, batches: 1},
		"retries":       once(url+`retries: 2, drop_on: [410]`, says(500, "no"), says(429, ""), says(404, ""), says(410, ""), breakOff, ok("b").then(breakOff)),
		"successful_on": {fields: url + `successful_on: [404, 429]`, replies: []reply{says(429, "b"), says(404, "c")}, batches: 1},
		"a timeout":     once(url+`timeout: 1s, retries: 0`, silence),
		"a redirect":    once(url, says(302, "", "Location", "/q")),
		"no redirect":   {fields: url + `follow_redirects: false`, replies: []reply{says(302, "moved", "Location", "/q")}, batches: 1},
		"a rate limit":  once(url+`rate_limit: slow`, says(500, "")),
		"basic_auth":    once(url + `basic_auth: {enabled: true, username: u, password: p}`),
		"oauth":         once(url + `oauth: {enabled: true, consumer_key: k, consumer_secret: s, access_token: t, access_token_secret: u}`),
		"oauth2":        once(grant+`{x: ["1", "2"]}}`, token),
		"a refresh":     once(grant+`{grant_type: [refresh_token], refresh_token: [R]}}`, token),
		"a proxy":       once(`url: "http://127.0.0.1:1/p", proxy_url: "@URL"`),
		"tls":           {fields: trusting, replies: []reply{a}, batches: 1, secure: true},
		"no HTTP/2":     {fields: trusting + `disable_http2: true`, replies: []reply{a}, batches: 1, secure: true},
		"a stream":      {fields: url + `stream: {enabled: true, reconnect: false}`, replies: []reply{says(500, ""), ok("a\n\nb")}, ends: true},
		"a broken stream": {
			fields:  url + `drop_empty_bodies: false, stream: {enabled: true, reconnect: false, codec: "delim:|"}`,
			replies: []reply{ok("a|").then(breakOff), ok("b||c")}, ends: true,
		},
		"streams": {
			fields:  `url: '@URL/${! content() }/${! metadata("x-next") }', stream: {enabled: true, scanner: {csv: {}}}`,
			replies: []reply{ok("k\n1\n2\n"), ok("k\n", "X-Next", "n"), ok("k\n3\n").then(silence)}, batches: 3,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ours, engines := oursAndEngines()
			if got, want := c.transcript(t, ours), c.transcript(t, engines); !slices.Equal(got, want) {
				t.Errorf("got\n%s\nwant\n%s", strings.Join(got, ""), strings.Join(want, ""))
			}
		})
	}
}

func TestHTTPClientHasTheEnginesFieldsAndDefaults(t *testing.T) {
	type field struct {
		Name, Type, Kind string
		Default          any
		Children         []field
	}
	describe := func(env *service.Environment) (fields map[string]string) {
		view, _ := env.GetInputConfig("http_client")
		var spec struct{ Config field }
		must(0, json.Unmarshal(must(view.FormatJSON()), &spec)) //nolint:staticcheck // Nothing else lists nested fields.
		fields = map[string]string{}
		var walk func(string, field)
		walk = func(path string, f field) {
			fields[path] = fmt.Sprint(f.Type, f.Kind, f.Default)
			for _, child := range f.Children {
				walk(path+"."+child.Name, child)
			}
		}
		walk("", spec.Config)
		return fields
	}
	ours, engines := oursAndEngines()
	if got, want := describe(ours), describe(engines); !maps.Equal(got, want) || len(got) < 40 {
		t.Errorf("got\n%v\nwant\n%v", got, want)
	}
}

func TestHTTPClientLintsTokenParameters(t *testing.T) {
	ours, _ := oursAndEngines()
	for parameters, isGood := range map[string]bool{`{}`: true, `{a: [b]}`: true, `{a: b}`: false, `{a: [1]}`: false} {
		err := ours.NewStreamBuilder().AddInputYAML(`http_client: {url: "http://127.0.0.1:1", oauth2: {endpoint_params: ` + parameters + `}}`)
		if (err == nil) != isGood {
			t.Errorf("%s: %v", parameters, err)
		}
	}
}

// endless is a text of 2 GiB, which counts what is read of it.
type endless struct{ read atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) {
	if e.read.Add(int64(len(p))) > 2<<30 {
		return 0, io.EOF
	}
	clear(p)
	return len(p), nil
}

func (e *endless) reply(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, e) }

func TestHTTPClientSkipsALargeResponseUnread(t *testing.T) {
	full := strings.Repeat("x", limit)
	for name, c := range map[string]struct {
		large      func(*endless) reply
		passedOver int64
	}{
		"one byte over": {func(*endless) reply { return ok(full + "x") }, 1},
		"plain":         {func(e *endless) reply { return e.reply }, 1},
		"gzip":          {func(e *endless) reply { return gzipped(io.LimitReader(e, 64<<20)) }, 1},
		"a part": {func(e *endless) reply {
			return ok("--B\r\n\r\na\r\n--B\r\n\r\n", "Content-Type", multipartType).then(e.reply)
		}, 1},
		"many parts": {func(*endless) reply { return parts(make([]string, limit)...) }, 1},
		"a refusal":  {func(e *endless) reply { return says(500, "").then(e.reply) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			source := new(endless)
			r := start(t, `{http_client: {url: %q, timeout: 1h, retry_period: 1ms}}`, play(t, false, ok("a"), c.large(source), ok(full)).URL)
			r.expect(r.read(2), "a", full)
			r.expect(r.drain())
			r.expectPassedOver(c.passedOver)
			if read := source.read.Load(); read > 100<<20 {
				t.Errorf("%d bytes were sent", read)
			}
		})
	}
}

func TestHTTPStreamGoesOnAfterALargeRecord(t *testing.T) {
	for _, fields := range []string{"", "codec: lines", "scanner: {lines: {}}", "}, dump_request_log_level: INFO, headers: {"} {
		t.Run(fields, func(t *testing.T) {
			server := play(t, false, ok("a\n"+strings.Repeat("x", 2*limit)+"\nb\n").then(silence))
			r := start(t, `{http_client: {url: %q, stream: {enabled: true, %s}}}`, server.URL, fields)
			r.expect(r.read(2), "a", "b")
			r.expectPassedOver(1)
		})
	}
}

func TestHTTPStreamIsDrainedLikeASocket(t *testing.T) {
	lines := numbered(2000, 50)
	for name, c := range map[string]struct {
		rest       string
		secure     bool
		passedOver int64
	}{"between records": {}, "inside a record": {"half", false, 1}, "inside a record, by HTTP/2": {"half", true, 1}} {
		t.Run(name, func(t *testing.T) {
			sent := make(chan struct{})
			body := ok(strings.Join(lines, "\n") + "\n" + c.rest).then(func(http.ResponseWriter, *http.Request) { close(sent) }).then(silence)
			r := start(t, `{http_client: {url: %q, tls: {enabled: true, skip_cert_verify: true}, stream: {enabled: true}}}`, play(t, c.secure, body).URL)
			first := r.read(1)
			<-sent
			r.expect(append(first, r.drain()...), lines...)
			r.expectPassedOver(c.passedOver)
		})
	}
}

func TestHTTPClientThatHasNoAnswerEndsAtTheStop(t *testing.T) {
	for _, streams := range []bool{false, true} {
		t.Run(fmt.Sprint(streams), func(t *testing.T) {
			asked := make(chan struct{})
			server := play(t, false, func(w http.ResponseWriter, r *http.Request) {
				close(asked)
				silence(w, r)
			})
			r := start(t, `{http_client: {url: %q, timeout: 1h, stream: {enabled: %t}}}`, server.URL, streams)
			<-asked
			r.expect(r.drain())
			r.expectPassedOver(0)
		})
	}
}
