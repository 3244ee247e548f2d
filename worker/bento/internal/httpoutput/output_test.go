package httpoutput

import (
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var twoBodies = [][]byte{[]byte("a"), []byte("b")}

func TestABatchGoesOnPastCallersThatFailOrStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, written := New(nil, 0), make(chan error, 1)
		go func() { written <- o.Write(t.Context(), twoBodies) }()
		o.serve(t.Context(), func([][]byte) error { return io.ErrClosedPipe })
		go o.serve(t.Context(), func([][]byte) error {
			<-t.Context().Done()
			return io.ErrClosedPipe
		})
		synctest.Wait()
		if len(written) > 0 {
			t.Fatal("the batch counts as written, and nobody has it")
		}
		if err := errors.Join(o.serveOne(t.Context(), nil, func([][]byte) error { return nil }), <-written); err != nil {
			t.Fatal(err)
		}
	})
}

func TestGetGivesABatchAsParts(t *testing.T) {
	o, response := New([]string{http.MethodGet}, time.Minute), httptest.NewRecorder()
	go func() { _ = o.Write(t.Context(), twoBodies) }()
	o.Get(response, httptest.NewRequest(http.MethodGet, "/", nil))
	_, params, _ := mime.ParseMediaType(response.Header().Get("Content-Type"))
	parts := multipart.NewReader(response.Body, params["boundary"])
	var got []string
	for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
		body, _ := io.ReadAll(part)
		got = append(got, string(body))
	}
	if !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("the parts are %q", got)
	}
}

func TestGetSaysWhyItHasNoMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := New([]string{http.MethodGet}, time.Second)
		want := func(method string, code int) {
			response := httptest.NewRecorder()
			o.Get(response, httptest.NewRequest(method, "/", nil))
			if response.Code != code {
				t.Errorf("%s gave %d, want %d", method, response.Code, code)
			}
		}
		want(http.MethodPost, http.StatusMethodNotAllowed)
		want(http.MethodGet, http.StatusRequestTimeout)
		o.Close(context.Background())
		want(http.MethodGet, http.StatusServiceUnavailable)
	})
}
