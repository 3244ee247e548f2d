package s3

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

// serve returns the bucket "b" of a server on loopback, which is all that the SDK knows of.
func serve(t *testing.T, handler http.Handler) *bucket {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	for _, variable := range servers.AWSEnv(server.URL) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	return &bucket{name: "b", endpoint: server.URL, pathStyle: true}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

// A fake lists and sends objects, with faults that a real server has only by luck.
type fake struct {
	mu       sync.Mutex
	objects  map[string][]byte
	pageSize int
	// cuts are after how many bytes the next bodies break off.
	cuts []int
	// ignores names a request's header.
	ignores string
	gets    int
}

func (f *fake) with(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("list-type") {
		f.with(func() { f.list(w, r.URL.Query()) })
		return
	}
	var body []byte
	var exists bool
	f.with(func() {
		f.gets++
		r.Header.Del(f.ignores)
		body, exists = f.objects[strings.TrimPrefix(r.URL.Path, "/b/")]
		if len(f.cuts) > 0 {
			w, f.cuts = &breaking{ResponseWriter: w, left: f.cuts[0]}, f.cuts[1:]
		}
	})
	if !exists {
		refuse(w, http.StatusNotFound, "NoSuchKey")
		return
	}
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(body)))
	http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(body))
}

func (f *fake) list(w http.ResponseWriter, query url.Values) {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(f.objects)), func(key string) bool {
		after, _ := url.QueryUnescape(query.Get("continuation-token"))
		return key <= after
	})
	fmt.Fprint(w, "<ListBucketResult><EncodingType>url</EncodingType>")
	if len(keys) > f.pageSize {
		keys = keys[:f.pageSize]
		fmt.Fprintf(w, "<IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken>", url.QueryEscape(keys[len(keys)-1]))
	}
	for _, key := range keys {
		fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size></Contents>", url.QueryEscape(key), len(f.objects[key]))
	}
	fmt.Fprint(w, "</ListBucketResult>")
}

type breaking struct {
	http.ResponseWriter
	left int
}

func (b *breaking) Write(p []byte) (int, error) {
	if len(p) <= b.left {
		b.left -= len(p)
		return b.ResponseWriter.Write(p)
	}
	_, _ = b.ResponseWriter.Write(p[:b.left])
	b.ResponseWriter.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}
