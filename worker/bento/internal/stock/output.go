package stock

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A request costs more than a quick output's write, so writes that need no order share one. Its reply waits for the slowest of them.
const (
	// quickRequest is the longest that a request may take for the next to be shared.
	quickRequest = 50 * time.Millisecond
	// gatherTime is the longest that writes wait for the request before theirs.
	gatherTime  = 2 * time.Millisecond
	sharedBytes = 1 << 20
)

// The reply has a line for each write that was refused, in whatever framing the engine gives several responses.
var (
	tellRefusal = `root = "\nrefused\t%v\t%q\n".format(@` + indexKey + `, @` + benthos.FallbackErrorKey + `)`
	refusalLine = regexp.MustCompile(`(?m)^refused\t(\d+)\t(".*")$`)
)

// Output is an output.
type Output struct {
	*stream

	mu      sync.Mutex
	waiting []write
	// quick is set while writes are to share requests, and sending while a goroutine sees to those that wait.
	quick, sending bool
}

type write struct {
	archive []byte
	done    chan error
}

// NewOutput starts an output.
func (e *Engine) NewOutput(part rewrite.Part) (*Output, error) {
	o := &Output{stream: e.newStream(part, outputPath)}
	users, open := tree.Clone(part.Node), []any{unarchive, mapping(markFailed), mapping(unpack)}
	rewrite.Translate(users, listPath.String(), part.Path)
	if part.InFlight == 1 {
		return o, o.create(object{"input": server, "pipeline": object{"threads": 1, "processors": open}, "output": users})
	}
	// A thread stays with its request until all of the writes have ended.
	return o, o.create(object{
		"input":    server,
		"pipeline": object{"threads": part.InFlight, "processors": []any{mapping("meta = deleted()"), unarchive, mapping(number), object{"split": object{"size": 1}}}},
		"output": object{"fallback": []any{
			object{users.Content[0].Value: users.Content[1], "processors": open},
			object{"sync_response": object{}, "processors": []any{mapping(tellRefusal)}},
		}},
	})
}

// Write returns once the output has written batch, or with its refusal.
func (o *Output) Write(batch []Message) error {
	w := write{archive: appendBatch(nil, batch, needsCare), done: make(chan error, 1)}
	if o.part.InFlight == 1 {
		_, err := o.post(w.archive)
		return err
	}
	if !o.share(w) {
		o.send([]write{w})
	}
	return <-w.done
}

// share queues a write for a request with others, if it is to have any.
func (o *Output) share(w write) (queued bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.quick {
		return false
	}
	o.waiting = append(o.waiting, w)
	if !o.sending {
		o.sending = true
		go o.sendWaiting()
	}
	return true
}

func (o *Output) sendWaiting() {
	for writes := o.take(); len(writes) > 0; writes = o.take() {
		sent := make(chan struct{})
		go func() {
			o.send(writes)
			close(sent)
		}()
		select {
		case <-sent:
		case <-time.After(gatherTime):
		}
	}
}

// take returns the writes for the next request. If there are none, sendWaiting has to end.
func (o *Output) take() (writes []write) {
	o.mu.Lock()
	defer o.mu.Unlock()
	count := 0
	for size := 0; count < len(o.waiting) && size < sharedBytes; count++ {
		size += len(o.waiting[count].archive)
	}
	writes, o.waiting = o.waiting[:count:count], append([]write(nil), o.waiting[count:]...)
	o.sending = count > 0
	return writes
}

func (o *Output) send(writes []write) {
	began := time.Now()
	reply, err := o.post(appendArchive(nil, len(writes), func(buf []byte, i int) []byte { return append(buf, writes[i].archive...) }))
	o.mu.Lock()
	o.quick = time.Since(began) < quickRequest
	o.mu.Unlock()
	refusals, ok := parseRefusals(reply, len(writes))
	if !ok {
		o.engine.abandon(errGarbled)
	}
	for i, w := range writes {
		w.done <- cmp.Or(err, refusals[i])
	}
}

// parseRefusals returns an error or nil for each of so many writes.
func parseRefusals(reply []byte, writes int) (refusals []error, ok bool) {
	refusals = make([]error, writes)
	lines := refusalLine.FindAllSubmatch(reply, -1)
	for _, line := range lines {
		index, indexErr := strconv.Atoi(string(line[1]))
		text, textErr := strconv.Unquote(string(line[2]))
		if indexErr != nil || textErr != nil || index >= writes {
			return nil, false
		}
		refusals[index] = errors.New(text)
	}
	return refusals, len(reply) == 0 || lines != nil
}
