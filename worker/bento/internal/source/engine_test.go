package source

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
)

const printing = `input: {subprocess: {name: sh, args: [-c, "echo a; echo b; echo b; exec sleep 600"]}}`

// post returns the status of a request to the http_server input.
func (r *rig) post(query string, header http.Header) <-chan int {
	status, request := make(chan int, 1), httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/post"+query, strings.NewReader("hi"))
	request.Header = header
	handler := read(r, func() http.HandlerFunc { return r.handlers["/post"] })
	go func() {
		response := httptest.NewRecorder()
		handler(response, request)
		status <- response.Code
	}()
	return status
}

func (r *rig) drain() {
	r.send(&proto.Drain{})
	r.awaitEnd().awaitOver()
}

func TestCallerIsAnsweredWithItsMessagesFate(t *testing.T) {
	const trace = "0af7651916cd43dd8448eb211c80319c"
	r := newRig(t, `input: {http_server: {}}`, proto.Configure{Traced: true}).run(plenty)
	status := r.post("?gearbox_error=x&flux_id=y&csv_row=1", http.Header{"Traceparent": {"00-" + trace + "-b7ad6b7169203331-01"}, "Tracestate": {"a=b"}})
	item := r.awaitItems(1).got()[0]
	meta := item.Meta
	if meta[proto.MetaError]+meta[proto.MetaID] != "" || meta[proto.MetaTraceID] != trace || meta["traceparent"] == "" || meta["tracestate"] != "a=b" {
		t.Errorf("the metadata is %v", meta)
	}
	if value := note.Parse(item.Note).Value("csv_row", "1"); value != "1" {
		t.Errorf("a parameter has become %#v", value)
	}
	r.settle(0, 1)
	if code := <-status; code != http.StatusOK {
		t.Errorf("a settle gave %d", code)
	}
	status = r.post("", http.Header{})
	r.awaitItems(2).refuse(1, 2)
	if code := <-status; code != http.StatusBadGateway {
		t.Errorf("a refusal gave %d", code)
	}
	r.drain()
}

func TestAwaitedBatchIsServedAndTakenUntilBeforeStopReturns(t *testing.T) {
	r := newRig(t, `input: {http_server: {}}`, proto.Configure{})
	var code int
	r.env.Awaited = func(*service.Message) bool { return true }
	r.env.Serve = func(_ string, batch service.MessageBatch, ack func(error)) {
		if _, posed := batch[0].MetaGet(proto.MetaError); posed {
			t.Error("a caller has set the error")
		}
		ack(nil)
	}
	r.env.BeforeStop = func() { code = <-r.post("?gearbox_error=x", http.Header{}) }
	r.run(0).drain()
	if r.expect(""); code != http.StatusOK {
		t.Errorf("the caller got %d", code)
	}
}

func TestInputThatCannotRedeliverEndsAtOnceAndIsNotStartedAgain(t *testing.T) {
	const text = `input: {broker: {inputs: [{subprocess: {name: echo, args: [a]}, processors: [{mapping: 'root = 0'}]}, {file: {paths: [none]}}]}}`
	inDir(t)
	r := start(t, text).awaitEnd().expect("a")
	r.awaitOver()
	r.next(text).run(plenty).awaitEnd().expect("")
}

func TestFailureInsideAnInputSaysWhere(t *testing.T) {
	r := start(t, `input: {read_until: {check: 'true', input: {generate: {mapping: 'root = 1'}, processors: [{mapping: 'root = throw("no")'}]}}}`)
	item := r.awaitEnd().got()[0]
	if at := rewrite.UserPath(note.Parse(item.Note).FailedAt()); at != "input.read_until.input.processors.0" || !strings.HasSuffix(item.Meta[proto.MetaError], "no") {
		t.Errorf("it failed at %q: %v", at, item.Meta)
	}
}

func TestNextWorkerPassesOverOnlyWhatIsProvedTheSame(t *testing.T) {
	const text = `input: {read_until: {check: 'false', input: {file: {paths: [a]}, processors: [{mapping: 'meta = deleted()'}]}}}`
	const long = 1 << 20 // Four such lines are a block.
	lines := func(first, end int) (text string) {
		for n := first; n < end; n++ {
			text += fmt.Sprint(n, strings.Repeat("x", long), "\n")
		}
		return text
	}
	for name, c := range map[string]struct{ now, want string }{
		"the same":           {lines(0, 8), "67"},
		"changed at its end": {lines(0, 5) + lines(6, 8), "467"},
		"changed at its top": {lines(1, 8), "1234567"},
		"shorter":            {lines(0, 5), "4"},
	} {
		inDir(t, "a", lines(0, 8))
		r := newRig(t, text, proto.Configure{}).run(6).awaitItems(6)
		write(t, "b", c.now)
		got := ""
		for _, item := range r.next(strings.Replace(text, "[a]", "[b]", 1)).run(plenty).awaitEnd().got() {
			got += string(item.Body[:1])
		}
		if got != c.want {
			t.Errorf("%s: the next worker sent lines %s, want %s", name, got, c.want)
		}
	}
}

// dieOf is a worker that is given item alone, and goes no further.
func (r *rig) dieOf(text string, item proto.Item) *rig {
	next := r.next(text).runWith(&proto.Settle{Credit: plenty, SelfCredit: plenty, Inherited: 1})
	next.send(&proto.Deliver{Items: []proto.Item{item}})
	next.await("delivery", func() bool {
		return next.delivered == 1
	})
	next.drain()
	return next
}

func TestCommandStartsOverAndItsPoisonFailsOnce(t *testing.T) {
	r := start(t, printing).awaitItems(3)
	r.drain()
	poison := r.got()[1]
	poison.ID = proto.UUID{1}

	r = r.dieOf(printing, poison)
	acquitted := r.next(printing).run(plenty).awaitItems(3).expect("a b b")
	acquitted.drain()

	r = r.dieOf(printing, poison).next(printing).run(plenty).awaitItems(3).expect("a !b b")
	r.drain()
	r.next(printing).run(plenty).awaitItems(3).expect("a !b b").drain()
}

func TestCommandDoesNotWaitForEverForWhatABatchHolds(t *testing.T) {
	r := newRig(t, printing, proto.Configure{Restarted: true})
	r.runWith(&proto.Settle{Credit: plenty, SelfCredit: plenty, Inherited: 1}).awaitItems(3).drain()
}
