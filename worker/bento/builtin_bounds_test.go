package bento_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gearbox-project/gearbox/internal/gateway"
	"github.com/gearbox-project/gearbox/supervisor"
)

func TestBuiltinCountsASkippedResponse(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) > 1 {
			fmt.Fprint(w, "small")
			return
		}
		for chunk, err := make([]byte, 1<<20), error(nil); err == nil; {
			_, err = w.Write(chunk)
		}
	}))
	t.Cleanup(server.Close)
	r := newRig(t, toStdout+"input: {read_until: {check: 'true', input: {http_client: {timeout: 1h, url: '"+server.URL+"'}}}}").start("")
	r.expectPassedOver("http_client input: response 1 was skipped: its body is longer than the limit", "small")
}

func TestBuiltinCountsARecordOfAStreamThatADrainCuts(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprint(w, "whole\nhal")
		_ = http.NewResponseController(w).Flush()
		<-request.Context().Done()
	}))
	t.Cleanup(server.Close)
	r := newRig(t, toStdout+"input: {http_client: {stream: {enabled: true}, url: '"+server.URL+"'}}").start("")
	r.until("a record", func() bool { return r.stdout.String() != "" })
	r.whole.Drain()
	r.expectPassedOver("http_client input: stopped inside a record", "whole")
}

func TestBuiltinCountsASkippedAvroBlock(t *testing.T) {
	t.Parallel()
	const marker = "0123456789abcdef"
	sized := func(text string) string { return string(binary.AppendVarint(nil, int64(len(text)))) + text }
	header := "Obj\x01\x04" + sized("avro.schema") + sized(`"string"`) + sized("avro.codec") + sized("snappy") + "\x00" + marker
	huge := "\x02" + sized(string(binary.AppendUvarint(nil, 2<<30))+"and so on") + marker
	r := newRig(t, toStdout+"input: {file: {paths: ['@DIR@/a.avro'], codec: auto}}").write("a.avro", header+huge).start("")
	r.expectPassedOver("block 1, of 1 records, was skipped")
}

func (r *rig) expectPassedOver(logged string, stdout ...string) {
	r.t.Helper()
	if err := <-r.ended; !errors.Is(err, supervisor.ErrMessagesFailed) || !strings.Contains(r.log.String(), logged) {
		r.t.Errorf("the run ended with %v", err)
	}
	same(r.t, "stdout", linesOf(r.stdout.String()), stdout...)
}

func TestBuiltinGetThatAWorkerDiesOnIsNotSentAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
ports: {}
input: {http_server: {path: /in, allowed_verbs: [GET], timeout: 3s}}
pipeline: {processors: [{log: {message: 'has ${! @wait }'}}, {sleep: {duration: '${! @wait }'}}]}
output: {sync_response: {}}`)
	r.start("")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer gateway.Serve(listener, r.whole, "").Close()
	get := func(wait string) int {
		request, _ := http.NewRequestWithContext(r.ctx, http.MethodGet, "http://"+listener.Addr().String()+"/in?wait="+wait, nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		return response.StatusCode
	}
	r.until("an answer", func() bool { return get("0s") == http.StatusOK })
	status := make(chan int)
	go func() { status <- get("1h") }()
	r.untilLogged("has 1h")
	r.kill()
	if got, times := <-status, strings.Count(r.log.String(), "has 1h"); got != http.StatusBadGateway || times != 1 {
		t.Errorf("got %d, and the gear had the request %d times", got, times)
	}
}
