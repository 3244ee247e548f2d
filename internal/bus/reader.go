package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	// AckWait is how soon another supervisor gets what a dead one held. A live one keeps renewing its claim.
	AckWait = 5 * time.Second
	// A pull asks for at most this many messages, and by the size of recent ones about this many bytes.
	pullCount = 1024
	pullBytes = 4 << 20
	// clusterPullBytes bounds a pull from a cluster, should all of its messages be as large as can be.
	clusterPullBytes = 256 << 20
	// maxAcked bounds what is remembered while one refused message holds the floor down.
	maxAcked = 256 << 10
	// heartbeat is how often a server confirms an idle pull. Two missing ones mean that it has lost it.
	heartbeat = time.Second
	// stopGrace lets a pull that is under way arrive. Dropped, its messages would come again late, out of order.
	stopGrace = 200 * time.Millisecond
)

// Reader is the receiving end of one guaranteed wire.
type Reader struct {
	bus               *Bus
	subject, consumer string
	foreignSource     bool
	settled           chan struct{}
	noisyLog          zerolog.Logger
	// rewoundFrom is how far an earlier run had got.
	rewoundFrom uint64
	// lastAck is the subject of the last acknowledgement sent. Only Acknowledge uses it.
	lastAck string

	mu sync.Mutex
	// held is every delivery that the server has not been told the fate of.
	held    map[position]*Delivery
	outcome []*Delivery
	// acked is what we have acknowledged above floor. An outside server may not have heard, or may forget.
	acked map[position]struct{}
	// stream is when the stream that we last read was created, and floor how far all of it was settled.
	stream  time.Time
	floor   uint64
	backlog uint64
	trouble error
	// gaps are what reloads have kept from this wire.
	gaps []gap
}

// position names a message even across a stream that was deleted and made again.
type position struct {
	sequence uint64
	storedAt int64
}

// Delivery is one message from a wire.
type Delivery struct {
	Message   proto.Message
	BlankLine bool
	// Again is set if it has been delivered before, to this supervisor or another.
	Again bool

	reader  *Reader
	at      position
	stream  time.Time
	msg     jetstream.Msg
	tries   uint64
	refused bool
	// aging is set once a round of renewals has passed it over.
	aging bool
}

// NewReader returns a reader that has not yet asked the server for anything.
func (b *Bus) NewReader(subject, consumer string, foreignSource bool) *Reader {
	return &Reader{
		bus: b, subject: subject, consumer: consumer, foreignSource: foreignSource,
		held: map[position]*Delivery{}, acked: map[position]struct{}{},
		settled:  make(chan struct{}, 1),
		noisyLog: b.log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Second}),
	}
}

// Age is how long ago the message was stored.
func (d *Delivery) Age() time.Duration { return time.Since(time.Unix(0, d.at.storedAt)) }

// Key is the same for every delivery of one stored message on one wire, and for no other.
func (d *Delivery) Key() string {
	return fmt.Sprintf("%s.%x.%d", d.reader.consumer, d.at.storedAt, d.at.sequence)
}

// Settle acknowledges the message, or has it delivered again after a while. It does not block.
func (d *Delivery) Settle(refused bool) {
	d.reader.mu.Lock()
	defer d.reader.mu.Unlock()
	d.settle(refused)
}

func (d *Delivery) settle(refused bool) {
	r := d.reader
	d.refused, r.outcome = refused, append(r.outcome, d)
	select {
	case r.settled <- struct{}{}:
	default:
	}
}

// State returns how many messages on the wire are unsettled, as last seen, and what keeps the reader from reading.
func (r *Reader) State() (backlog uint64, trouble error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.backlog, r.trouble
}

func (r *Reader) setTrouble(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && r.trouble == nil && r.bus.Disconnected() == nil && r.bus.Refused() == nil {
		r.bus.log.Warn().Err(err).Str("subject", r.subject).Msg("cannot read a guaranteed wire; trying again")
	}
	r.trouble = err
}

// Read hands over messages until ctx ends. It asks room, which may wait, how many to fetch
// each time, so that it holds no more than its gear can soon take. Deliver must not wait.
func (r *Reader) Read(ctx context.Context, room func() (int, error), deliver func([]*Delivery)) {
	// Nobody else reads the embedded server, so what an earlier run left unacknowledged need not wait its turn.
	rewind := r.bus.IsEmbedded()
	for failures := 1; ctx.Err() == nil; failures++ {
		err := r.bus.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
			consumer, err := r.attach(ctx, js, rewind)
			if err != nil {
				return err
			}
			rewind, failures = false, 1
			r.setTrouble(nil)
			most := pullCount
			if limit := consumer.CachedInfo().Config.MaxRequestBatch; limit > 0 {
				most = min(most, limit)
			}
			for size := pullBytes / 8; err == nil && ctx.Err() == nil; {
				var count int
				if count, err = room(); err == nil {
					size, err = r.pull(ctx, js, consumer, max(1, min(count, most, pullBytes/size)), deliver)
				}
			}
			return err
		})
		if ctx.Err() == nil {
			r.setTrouble(err)
			sleep(ctx, min(pace.Delay(failures+3), time.Second))
		}
	}
}

// attach finds the wire's consumer, or makes it.
func (r *Reader) attach(ctx context.Context, js jetstream.JetStream, rewind bool) (jetstream.Consumer, error) {
	if _, err := r.bus.stream(ctx, js, messageStream); err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, messageStream)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	if created := stream.CachedInfo().Created; !created.Equal(r.stream) {
		if !r.stream.IsZero() {
			r.gaps = slices.DeleteFunc(r.gaps, func(g gap) bool { return g.upTo != endless }) // Its sequences start over.
		}
		r.stream, r.floor = created, 0
		clear(r.acked)
	}
	floor := r.floor
	r.mu.Unlock()

	consumer, err := stream.Consumer(ctx, r.consumer)
	// A message that keeps being refused may have any number of settled ones behind it, which a rewind would bring again.
	if err == nil && rewind && consumer.CachedInfo().NumAckPending > 0 && consumer.CachedInfo().NumRedelivered == 0 {
		r.rewoundFrom = consumer.CachedInfo().Delivered.Stream
		_, err = stream.ResetConsumer(ctx, r.consumer)
	}
	if err == nil {
		r.adopt(ctx, stream, consumer.CachedInfo().Config)
	}
	if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return consumer, err
	}
	config := jetstream.ConsumerConfig{
		Durable: r.consumer, FilterSubject: r.subject, AckPolicy: jetstream.AckExplicitPolicy,
		AckWait: AckWait, MaxDeliver: -1, MaxAckPending: -1, // The gear's room is the limit, and we count the attempts.
		Metadata: r.marked(nil),
	}
	if floor > 0 {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, floor+1
	}
	return stream.CreateConsumer(ctx, config)
}

// marked returns a consumer's metadata with our scenario as its owner.
func (r *Reader) marked(metadata map[string]string) map[string]string {
	if r.bus.IsEmbedded() {
		return metadata
	}
	marked := map[string]string{}
	maps.Copy(marked, metadata)
	marked[scenarioKey] = string(r.bus.scenario)
	delete(marked, foreignSourceKey)
	if r.foreignSource {
		marked[foreignSourceKey] = "1"
	}
	return marked
}

// adopt marks a consumer that an older Gearbox made, or a scenario that we have taken over from.
func (r *Reader) adopt(ctx context.Context, stream jetstream.Stream, config jetstream.ConsumerConfig) {
	marked := r.marked(config.Metadata)
	if maps.Equal(marked, config.Metadata) {
		return
	}
	config.Metadata = marked
	if _, err := stream.UpdateConsumer(ctx, config); err != nil && ctx.Err() == nil {
		r.bus.log.Warn().Err(err).Str("consumer", r.consumer).Msg("cannot note the scenario's name on a consumer; reading it all the same")
	}
}

// pull reads up to count messages, as they come, and returns their mean size.
func (r *Reader) pull(ctx context.Context, js jetstream.JetStream, consumer jetstream.Consumer, count int, deliver func([]*Delivery)) (size int, err error) {
	if !r.bus.IsEmbedded() {
		var cancel context.CancelFunc
		ctx, cancel = linger(ctx, stopGrace)
		defer cancel()
	}
	largest := min(int(js.Conn().MaxPayload()), embedded.MaxRecord) + 2*headerRoom
	options := []jetstream.FetchOpt{jetstream.FetchHeartbeat(heartbeat), jetstream.FetchContext(ctx)}
	if js.Conn().ConnectedClusterName() == "" {
		// A message that is larger than a pull would block the wire for ever.
		options = append(options, jetstream.FetchMaxBytes(max(pullBytes, largest)))
	} else {
		// A replicated consumer ends a pull that has a byte limit before it has sent that pull's messages.
		count = min(count, clusterPullBytes/largest)
	}
	batch, err := consumer.Fetch(count, options...)
	if err != nil {
		return 0, err
	}
	var arrived []*Delivery
	messages, n := batch.Messages(), 0
	for msg := range messages {
		n, size = n+1, size+len(msg.Data())
		if d := r.hold(msg); d != nil && r.open(ctx, d, msg) {
			arrived = append(arrived, d)
		}
		if len(messages) == 0 && len(arrived) > 0 {
			deliver(arrived)
			arrived = nil
		}
	}
	err = batch.Error()
	if errors.Is(err, jetstream.ErrConsumerLeadershipChanged) {
		err = nil
	}
	if n == 0 {
		return pullBytes / 8, err
	}
	return size/n + 1, err
}

// linger returns a context that ends a while after ctx.
func linger(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}

// hold takes msg on, unless we hold it already or are done with it.
func (r *Reader) hold(msg jetstream.Msg) *Delivery {
	meta, err := msg.Metadata()
	if err != nil {
		return nil // No consumer sent it.
	}
	d := &Delivery{
		reader: r, msg: msg, at: position{meta.Sequence.Stream, meta.Timestamp.UnixNano()}, tries: meta.NumDelivered,
		Again: meta.NumDelivered > 1 || meta.Sequence.Stream <= r.rewoundFrom, BlankLine: msg.Headers().Get(blankLineHeader) != "",
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if earlier := r.held[d.at]; earlier != nil {
		earlier.msg = msg // We are still at work on it; the server did not hear in time.
		return nil
	}
	d.stream, r.held[d.at] = r.stream, d
	if _, acked := r.acked[d.at]; acked {
		d.settle(false)
		return nil
	}
	return d
}

// turnAway deals with another scenario's message. One that is for other consumers is only in our way. One
// that is for this consumer shows that both scenarios got past the claim, and is handed back when we stop.
func (r *Reader) turnAway(d *Delivery, stamp stamp) {
	if stamp.isFor(r.consumer) {
		r.bus.refused.CompareAndSwap(nil, r.bus.leftBy(stamp.scenario, r.subject))
	} else {
		d.Settle(false)
	}
}

// open decodes msg into d. What is not for a gear it settles itself, and returns false.
func (r *Reader) open(ctx context.Context, d *Delivery, msg jetstream.Msg) bool {
	if r.passesOver(d.at.sequence) {
		d.Settle(false)
		return false
	}
	if scenario := scenarioOn(msg.Headers()); scenario.isOther(r.bus.scenario) && !r.foreignSource {
		r.turnAway(d, stampOn(msg.Headers()))
		return false
	}
	envelope, err := proto.ParseEnvelope(msg.Data())
	reason := reasonDecode
	if err == nil && envelope.Flags&proto.FlagProbe != 0 {
		d.Settle(false)
		return false
	} else if err == nil && len(envelope.Path) > proto.MaxHops {
		reason, err = reasonValidate, errors.New("too many hops")
	} else if err == nil {
		d.Message, err = envelope.Message()
	}
	if err == nil {
		return true
	}
	err = r.bus.setAside(ctx, msg, d.Key(), reason, d.tries)
	fate := "it is now in stream " + poisonStream
	if d.Settle(err != nil); err != nil {
		fate = "it stays on the wire until stream " + poisonStream + " takes it"
	}
	r.noisyLog.Warn().Err(err).Str("subject", r.subject).Uint64("sequence", d.at.sequence).Str("reason", reason).
		Msg("what came off the bus is no fluxrig message; " + fate)
	return false
}
