package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gammazero/deque"
	"github.com/nats-io/nats.go"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// backlogBytes bounds what has been received and not read.
	backlogBytes = 64 << 20
	// messageOverhead and headerOverhead are roughly what the client's structures add to the bytes on the wire.
	messageOverhead, headerOverhead = 160, 400
	// dropsReportTime is how long drops are counted for one report.
	dropsReportTime = time.Second
)

func weightOf(msg *nats.Msg) int {
	return msg.Size() + messageOverhead + (len(msg.Header)+7)/8*headerOverhead
}

func coreInputSpec() *service.ConfigSpec {
	return specOf("Subscribes to a NATS subject. Each message comes at most once.",
		service.NewStringField("subject"),
		service.NewStringField("queue").Optional(),
		service.NewBoolField("auto_replay_nacks").Default(true),
		service.NewDurationField("nak_delay").Optional().Advanced(),
		service.NewIntField("prefetch_count").Default(500_000).Advanced(),
	)
}

// A coreReader keeps what the server sends until the gear has room. The server waits for nobody, so what does not fit is dropped.
type coreReader struct {
	host           gear
	link           *link
	subject, queue string
	nakDelay       time.Duration
	mostWaiting    int
	changed        signal
	// stopWatching undoes the watch for a drain. It is nil until the first Connect.
	stopWatching func() bool

	// subscribing is held for as long as it takes to change subscription.
	subscribing  sync.Mutex
	subscription *subscription

	mu sync.Mutex
	// conn is the one that subscription is on.
	conn         *nats.Conn
	waiting      deque.Deque[*nats.Msg]
	waitingBytes int
	// dropped counts those that have not been reported yet.
	dropped int
	// revoked is set when the server ends the subscription.
	revoked error
	// drained says that no more will come.
	drained bool
}

func newCoreReader(conf *service.ParsedConfig, host *connector.Host) (connector.Reader, error) {
	f := &connector.Fields{ParsedConfig: conf}
	r := &coreReader{
		host: host, link: newLink(f, host), changed: newSignal(),
		subject:     f.Text("subject"),
		queue:       f.Text("queue"),
		nakDelay:    connector.Optional(f, f.FieldDuration, "nak_delay"),
		mostWaiting: f.Number("prefetch_count"),
	}
	if r.mostWaiting < 0 {
		f.Fail(errors.New("prefetch_count is negative"))
	}
	if strings.ContainsAny(r.queue, whiteSpace) {
		f.Fail(errors.New("queue has white space in it"))
	}
	r.link.complaints.listen(func(complaint error) {
		if denies(complaint, r.subject) {
			r.change(func() { r.revoked = denied(complaint) })
		}
	})
	return r, errors.Join(f.Err, checkFilter(r.subject))
}

func (r *coreReader) change(apply func()) {
	r.mu.Lock()
	apply()
	r.mu.Unlock()
	r.changed.raise()
}

func (r *coreReader) Connect(ctx context.Context) error {
	if r.stopWatching == nil {
		r.stopWatching = context.AfterFunc(r.host.Reading(), func() { r.drain(context.Background()) })
	}
	r.subscribing.Lock()
	defer r.subscribing.Unlock()
	if r.host.Reading().Err() != nil {
		return nil // Read hands over what is left.
	}
	s, err := r.link.open(ctx)
	if err != nil {
		return err
	}
	r.mu.Lock()
	revoked := r.revoked != nil
	r.conn, r.revoked = s.Conn, nil
	r.mu.Unlock()
	if r.subscription.isOn(s) && !revoked {
		return r.link.flush(ctx, s.Conn)
	}
	r.subscription.drain(ctx)
	r.subscription, err = r.link.subscribe(ctx, s, r.subject, r.queue, r.receive)
	return err
}

// ReceivesUnasked makes it a connector.Receiver: the client subscribes again as soon as the server is back.
func (*coreReader) ReceivesUnasked() {}

func (r *coreReader) drain(ctx context.Context) {
	r.subscribing.Lock()
	defer r.subscribing.Unlock()
	r.subscription.drain(ctx)
	r.subscription = nil
	r.change(func() { r.drained = true })
}

func (r *coreReader) receive(msg *nats.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	weight := weightOf(msg)
	if r.waiting.Len() > 0 && (r.waiting.Len() >= r.mostWaiting || r.waitingBytes+weight > backlogBytes) {
		r.dropped++
		if r.dropped == 1 {
			time.AfterFunc(dropsReportTime, r.reportDrops)
		}
		return
	}
	r.waiting.PushBack(msg)
	r.waitingBytes += weight
	r.changed.raise()
}

func (r *coreReader) reportDrops() {
	r.mu.Lock()
	dropped := r.dropped
	r.dropped = 0
	r.mu.Unlock()
	if dropped > 0 {
		r.host.PassOver(hint.Wrap(
			fmt.Errorf("nats input: %d messages of %s were dropped, as the gear is too slow and %d messages or %d MiB were waiting",
				dropped, r.subject, max(1, r.mostWaiting), backlogBytes>>20),
			"read from a stream with nats_jetstream, or add gears that share a queue"))
	}
}

func (r *coreReader) Read(ctx context.Context, most int) (connector.Messages, error) {
	for {
		s, away := r.link.current()
		taken, conn, err := r.take(most)
		var lost chan struct{}
		switch {
		case len(taken) > 0:
			return r.messagesOf(taken), nil
		case err != nil:
			return connector.Messages{}, err
		case r.host.Reading().Err() != nil: // The drain is about to end.
		case away != nil:
			return connector.Messages{}, away
		case s.Conn != conn:
			return connector.Messages{}, r.link.broken()
		default:
			lost = s.lost
		}
		select {
		case <-r.changed:
		case <-lost:
		case <-ctx.Done():
			return connector.Messages{}, ctx.Err()
		}
	}
}

// take returns what is waiting, the connection that more will come by, and the reason if no more will.
func (r *coreReader) take(most int) (taken []*nats.Msg, conn *nats.Conn, end error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken = make([]*nats.Msg, 0, min(most, r.waiting.Len()))
	for bytes := 0; len(taken) < cap(taken) && bytes < connector.ReadBytes; {
		msg := r.waiting.PopFront()
		taken, bytes = append(taken, msg), bytes+msg.Size()
		r.waitingBytes -= weightOf(msg)
	}
	switch {
	case r.drained:
		end = service.ErrEndOfInput
	case r.host.Reading().Err() == nil:
		end = r.revoked
	}
	return taken, r.conn, end
}

func (r *coreReader) messagesOf(taken []*nats.Msg) connector.Messages {
	read := connector.Messages{Batch: make(service.MessageBatch, len(taken))}
	var replies []string
	for i, msg := range taken {
		out := service.NewMessage(msg.Data)
		out.MetaSetMut("nats_subject", msg.Subject)
		out.MetaSetMut("nats_reply_subject", msg.Reply)
		for name := range msg.Header {
			out.MetaSetMut(name, msg.Header.Get(name))
		}
		read.Batch[i] = out
		if msg.Reply != "" {
			if replies == nil {
				replies = make([]string, len(taken))
			}
			replies[i] = msg.Reply
		}
	}
	if replies != nil {
		read.Settle = func(refused []bool) { r.answer(replies, refused) }
	}
	return read
}

// answer replies to requests as to JetStream, which is the sender if the subject is that of a push consumer.
func (r *coreReader) answer(replies []string, refused []bool) {
	s, err := r.link.current()
	if err != nil {
		return
	}
	for i, reply := range replies {
		answer := answerDone
		if refused != nil && refused[i] {
			answer = refusedFor(r.nakDelay)
		}
		if reply != "" {
			_ = s.Publish(reply, []byte(answer)) // A sender that gets no answer knows best what to do.
		}
	}
}

func (r *coreReader) Close(ctx context.Context) error {
	if r.stopWatching != nil {
		r.stopWatching()
	}
	r.drain(ctx)
	r.reportDrops()
	r.mu.Lock()
	left := r.waiting.Len()
	r.waiting.Clear()
	r.mu.Unlock()
	if left > 0 {
		unread := fmt.Errorf("nats input: %d messages of %s were received, and not read before it closed", left, r.subject)
		if r.host.Reading().Err() != nil {
			r.host.PassOver(unread)
		} else {
			r.host.Logger().Warn(unread.Error()) // The config ended it, as read_until does.
		}
	}
	return r.link.Close(ctx)
}
