package nats

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A streamWriter publishes a batch without waiting between its messages, and then waits for the stream's word on each.
type streamWriter struct {
	*link
	*composer
	maxInFlight int

	mu sync.Mutex
	// inbox.WRITE.INDEX is where a message is answered.
	inbox        string
	subscription *nats.Subscription
	subscribedIn *session
	writes       map[string]chan<- verdict
	lastWrite    uint64
	// doubted has the subjects that met an outage in the last write.
	doubted map[string]error
}

// A verdict is a stream's word on one message of a write.
type verdict struct {
	index int
	err   error
}

func newStreamWriter(conf *service.ParsedConfig, host *connector.Host) (connector.Writer, error) {
	f := &connector.Fields{ParsedConfig: conf}
	w := &streamWriter{
		link: newLink(f, host), composer: newComposer(f, host), maxInFlight: max(1, f.Number("max_in_flight")),
		inbox: nats.NewInbox() + ".", writes: map[string]chan<- verdict{},
	}
	return w, f.Err
}

func (w *streamWriter) Write(ctx context.Context, batch service.MessageBatch) []error {
	s, err := w.open(ctx)
	if err != nil {
		return connector.Each(len(batch), err)
	}
	f, err := w.takeOff(s, len(batch))
	if err != nil {
		return connector.Each(len(batch), sorted(err))
	}
	defer w.land(f)
	for i, msg := range batch {
		out, err := w.compose(msg)
		if err == nil {
			err = f.publish(ctx, i, &out, w.maxInFlight)
		}
		if err != nil {
			f.errs[i] = err
		}
	}
	f.await(ctx, 0)
	return connector.OrNil(f.errs)
}

func (w *streamWriter) takeOff(s *session, count int) (f *flight, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.subscribedIn != s {
		_ = w.subscription.Unsubscribe() // There may be none.
		if w.subscription, err = subscribe(s.Conn, w.inbox+"*.*", "", w.hear); err != nil {
			return nil, err
		}
		w.subscribedIn = s
	}
	w.lastWrite++
	f = &flight{
		link: w.link, session: s, id: strconv.FormatUint(w.lastWrite, 36), hearing: w.complaints.gather(), doubted: w.doubted,
		verdicts: make(chan verdict, count), errs: make(results, count), awaited: make([]string, count),
	}
	f.inbox, w.writes[f.id], w.doubted = w.inbox+f.id+".", f.verdicts, nil
	return f, nil
}

func (w *streamWriter) land(f *flight) {
	f.hearing.stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.writes, f.id)
	w.doubted = f.blocked
	if errors.Is(f.cutShort, errNoAnswer) {
		w.subscribedIn = nil // The server may have refused the inbox, and allow it later.
	}
}

func (w *streamWriter) hear(reply *nats.Msg) {
	id, position, _ := strings.Cut(strings.TrimPrefix(reply.Subject, w.inbox), ".")
	index, err := strconv.Atoi(position)
	isVerdict, refusal := verdictIn(reply)
	if err != nil || !isVerdict {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case w.writes[id] <- verdict{index: index, err: refusal}:
	default: // That write is over.
	}
}

// verdictIn reads a reply. A plain subscriber to the same subject may send one too, which is no verdict.
func verdictIn(reply *nats.Msg) (isVerdict bool, refusal error) {
	if statusOf(reply) == statusNoResponders {
		return true, nats.ErrNoResponders
	}
	if bytes.HasPrefix(reply.Data, []byte(`{"stream":`)) && !bytes.Contains(reply.Data, []byte(`"error"`)) {
		return true, nil
	}
	var ack struct {
		Stream string              `json:"stream"`
		Error  *jetstream.APIError `json:"error"`
	}
	switch {
	case json.Unmarshal(reply.Data, &ack) != nil:
		return false, nil
	case ack.Error != nil:
		return ack.Error.Code != 0, ack.Error
	}
	return ack.Stream != "", nil
}
