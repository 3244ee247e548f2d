package s3

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func writerTo(t *testing.T, b *bucket, fields string) connector.Writer {
	t.Helper()
	conf, err := outputSpec().ParseYAML(fmt.Sprintf("{bucket: b, endpoint: %q, force_path_style_urls: true, %s}", b.endpoint, fields), nil)
	if err != nil {
		t.Fatal(err)
	}
	w, err := newWriter(conf, nil)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func message(body string, metadata map[string]any) service.MessageBatch {
	msg := service.NewMessage([]byte(body))
	for key, value := range metadata {
		msg.MetaSetMut(key, value)
	}
	return service.MessageBatch{msg}
}

// recording returns a bucket whose server takes anything, and gives its requests.
func recording(t *testing.T) (*bucket, chan *http.Request) {
	requests := make(chan *http.Request, 10)
	return serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { requests <- r })), requests
}

func TestWritesToOneKeyKeepTheirOrder(t *testing.T) {
	outage, final := connector.Outage(errors.New("away")), connector.Final(errors.New("bad"))
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfN(rapid.StringMatching("[a-f]"), 1, 30).Draw(t, "keys")
		fates := rapid.SliceOfN(rapid.SampledFrom(append(make([]error, 20), outage, final, final)), len(keys), len(keys)).Draw(t, "fates")
		slots := make(chan struct{}, rapid.IntRange(1, 4).Draw(t, "slots"))
		var mu sync.Mutex
		tried := map[string][]int{}
		errs := inKeyOrder(keys, make([]error, len(keys)), slots, func(i int) error {
			runtime.Gosched()
			mu.Lock()
			defer mu.Unlock()
			tried[keys[i]] = append(tried[keys[i]], i)
			return fates[i]
		})
		if errs == nil {
			errs = make([]error, len(keys))
		}
		firstRetried := slices.IndexFunc(errs, connector.IsOutage)
		for i, key := range keys {
			at := slices.Index(tried[key], i)
			switch {
			case at >= 0 && at != strings.Count(strings.Join(keys[:i], ""), key):
				t.Fatalf("the order for %s is %v", key, tried[key])
			case at > 0 && connector.IsOutage(fates[tried[key][at-1]]):
				t.Fatalf("%d was written after an outage", i)
			case errs[i] == nil && (at < 0 || fates[i] != nil), errors.Is(errs[i], final) != (at >= 0 && errors.Is(fates[i], final)):
				t.Fatalf("%d has the result %v", i, errs[i])
			case errs[i] == nil && at > 0 && firstRetried >= 0 && i > firstRetried:
				t.Fatalf("a retry could undo %d", i)
			case connector.IsOutage(errs[i]) && !slices.ContainsFunc(fates, connector.IsOutage):
				t.Fatalf("%d met an outage where there is none", i)
			}
		}
	})
}

// The headers are those that Bento sends for this config.
func TestRequestIsAsBentos(t *testing.T) {
	b, requests := recording(t)
	w := writerTo(t, b, `path: '/a b//../c', tags: {z: 'a b&c', 'k y': '${! content() }'}, kms_key_id: kk, checksum_algorithm: SHA1,
  cache_control: cc, content_encoding: gzip, website_redirect_location: /x, metadata: {exclude_prefixes: [skip]}`)
	if errs := w.Write(t.Context(), message("hi", map[string]any{"Foo_bar": 5, "u": "é x", "o": map[string]any{"a": 1}, "skip_me": 1})); errs != nil {
		t.Fatal(errs)
	}
	r := <-requests
	if r.URL.EscapedPath() != "/b//a%20b//../c" {
		t.Errorf("the path is %s", r.URL.EscapedPath())
	}
	for name, want := range map[string]string{
		"Cache-Control": "cc", "Content-Encoding": "gzip", "Content-Type": "application/octet-stream", "Content-Language": "",
		"X-Amz-Checksum-Sha1": "witfkXg0JglCjW9RssWvTAveakI=", "X-Amz-Checksum-Crc32": "",
		"X-Amz-Meta-Foo_bar": "5", "X-Amz-Meta-O": `{"a":1}`, "X-Amz-Meta-U": "é x", "X-Amz-Meta-Skip_me": "",
		"X-Amz-Server-Side-Encryption": "aws:kms", "X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id": "kk",
		"X-Amz-Storage-Class": "STANDARD", "X-Amz-Tagging": "k+y=hi&z=a+b%26c", "X-Amz-Website-Redirect-Location": "/x",
	} {
		if got := r.Header.Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func isFinal(errs []error) bool {
	return len(errs) == 1 && errs[0] != nil && !connector.IsOutage(errs[0])
}

func TestWhatCannotBeSentIsNoOutage(t *testing.T) {
	b, requests := recording(t)
	w := writerTo(t, b, `path: '${! content() }', content_type: '${! @type.or("a/b") }'`)
	for name, batch := range map[string]service.MessageBatch{
		"no key": message("", nil), "a long key": message(strings.Repeat("k", 1025), nil),
		"a type of two lines": message("k", map[string]any{"type": "a\nb"}), "a name with a space": message("k", map[string]any{"a b": "c"}),
		"a value with a NUL": message("k", map[string]any{"a": "\x00"}), "much metadata": message("k", map[string]any{"a": strings.Repeat("v", 1<<20)}),
	} {
		if errs := w.Write(t.Context(), batch); !isFinal(errs) || len(requests) > 0 {
			t.Errorf("%s: %v", name, errs)
		}
	}
}

func TestAnswersAreSortedByStatusAndCode(t *testing.T) {
	w := writerTo(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, code := http.StatusForbidden, "AccessDenied" // For a ping.
		_, _ = fmt.Sscanf(r.URL.Path, "/b/%d %s", &status, &code)
		refuse(w, status, code)
	})), `path: '${! content() }'`)
	for answer, want := range map[string]bool{
		"400 KeyTooLongError": true, "400 MetadataTooLarge": true, "400 InvalidTag": true, "400 Unheard": true, "413 EntityTooLarge": true,
		"409 XMinioObjectExistsAsDirectory": true, "403 InvalidObjectState": true, "403 SignatureDoesNotMatch": true,
		"404 NoSuchBucket": false, "403 AccessDenied": false, "403 InvalidAccessKeyId": false,
		"400 ExpiredToken": false, "400 AuthorizationHeaderMalformed": false, "400 KMS.DisabledException": false, "400 RequestTimeout": false,
		"301 PermanentRedirect": false, "409 OperationAborted": false, "429 Unheard": false, "503 SlowDown": false, "507 XMinioStorageFull": false,
	} {
		if errs := w.Write(t.Context(), message(answer, nil)); errs == nil || isFinal(errs) != want {
			t.Errorf("%s: %v", answer, errs)
		}
	}
}

// A server of TLS answers 400 to plain HTTP, as a proxy may for a reason of its own.
func TestWhatEveryRequestMeetsIsAnOutage(t *testing.T) {
	for code, status := range map[string]int{"": http.StatusBadRequest, "SignatureDoesNotMatch": http.StatusForbidden, "NotFound": http.StatusNotFound} {
		w := writerTo(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { refuse(w, status, code) })), "")
		if errs := w.Write(t.Context(), message("", nil)); errs == nil || !connector.IsOutage(errs[0]) {
			t.Errorf("%d %s: %v", status, code, errs)
		}
	}
}

func TestLoginThatMayOnlyWriteIsReady(t *testing.T) {
	for code, want := range map[string]bool{"AccessDenied": true, "InvalidAccessKeyId": false} {
		w := writerTo(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusForbidden, code) })), "")
		if err := w.Ping(t.Context()); (err == nil) != want {
			t.Errorf("%s: %v", code, err)
		}
	}
}

func TestCredentialsComeFromTheConfigTheEnvironmentOrAFile(t *testing.T) {
	const file = "[default]\naws_access_key_id = usual\naws_secret_access_key = s\n[other]\naws_access_key_id = chosen\naws_secret_access_key = s\n"
	for _, c := range []struct{ fields, variable, want string }{
		{"credentials: {id: given, secret: s}", "set", "given"},
		{"credentials: {profile: other}", "set", "chosen"},
		{"", "set", "set"},
		{"", "", "usual"},
	} {
		b, requests := recording(t)
		path := filepath.Join(t.TempDir(), "credentials")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("AWS_SHARED_CREDENTIALS_FILE", path)
		t.Setenv("AWS_ACCESS_KEY_ID", c.variable)
		if errs := writerTo(t, b, c.fields).Write(t.Context(), message("", nil)); errs != nil {
			t.Fatal(errs)
		}
		if got := (<-requests).Header.Get("Authorization"); !strings.Contains(got, "Credential="+c.want+"/") {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestNoCredentialsIsAnOutage(t *testing.T) {
	b, _ := recording(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	if errs := writerTo(t, b, "").Write(t.Context(), message("", nil)); errs == nil || !connector.IsOutage(errs[0]) {
		t.Errorf("got %v", errs)
	}
}
