package stdio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/proto"
)

// SourceConfig says how a stream becomes a gear's messages.
type SourceConfig struct {
	From       io.Reader
	Codec      codec.Codec
	MaxMessage int
	Port       string
	// Lockstep waits for each message's fate before it hands over the next.
	Lockstep bool
	// Report, if set, is told of each message that fails, by its number. It is called without the lock.
	Report func(number uint64, err error)
	// Broken is told, with the lock, of an error that ends the input.
	Broken func(error)
	Log    zerolog.Logger
}

// Source is standard input as the source of one gear. Because the supervisor holds
// its messages, they outlive any worker. Methods need the host's lock.
type Source struct {
	config SourceConfig
	host   *host.Host
	inlet  *flow.Inlet
	room   *host.Signal
	// reader is nil until Start.
	reader   *Reader
	stopping bool
	// count is how many records it has come to, and open how many of them are not settled and reported.
	count uint64
	open  int
}

// NewSource returns a source that keeps its gear from finishing, and reads nothing until Start.
func NewSource(h *host.Host, gear *flow.Gear, config SourceConfig) *Source {
	in := &Source{config: config, host: h, room: h.NewSignal()}
	in.inlet = gear.NewInlet(in.room.Wake)
	if config.Lockstep {
		in.inlet.SetPatience(flow.Urgent)
	}
	return in
}

// Start reads until the input ends, Stop, or a halt. It hands over all that it has read, even then.
func (in *Source) Start() {
	if in.stopping {
		return
	}
	in.reader = NewReader(in.config.From, in.config.Codec, in.config.MaxMessage)
	context.AfterFunc(in.host.Life(), in.reader.Stop)
	in.host.Go(in.read)
}

// Stop ends the input at the next border between records.
func (in *Source) Stop() {
	in.stopping = true
	if in.reader == nil {
		in.inlet.Close()
		return
	}
	in.reader.Stop()
	in.room.Wake()
}

// IsOpen reports whether more may come. A source that is nil is not.
func (in *Source) IsOpen() bool { return in != nil && !in.inlet.Closed() }

func (in *Source) read() {
	h := in.host
	h.Lock()
	defer h.Unlock()
	for more := true; more; {
		_ = in.room.Await(context.Background(), func() bool { return in.stopping || in.inlet.WantsBatch() })
		if h.Halted() {
			in.reader.Stop()
		}
		room := max(1, in.inlet.Room())
		if in.config.Lockstep {
			room = 1
		}
		var records [][]byte
		var err error
		h.Unlocked(func() { records, err = in.reader.Next(room) })
		in.hand(records)
		more = err == nil || in.survives(err)
	}
	if !h.Halted() { // A gear that is stopped has not finished.
		in.inlet.Close()
	}
	h.Changed.Wake()
}

func (in *Source) hand(records [][]byte) {
	receipts, now := make([]flow.Receipt, len(records)), time.Now()
	dropsBlanks := in.config.Codec == codec.Lines && !in.config.Lockstep
	for i, body := range records {
		r := in.number(&receipts[i])
		r.BlankLine = dropsBlanks && codec.IsBlank(body)
		in.inlet.Put(in.config.Port, &proto.Message{Body: body}, r, now)
		if in.config.Lockstep {
			_ = in.room.Await(context.Background(), func() bool { return in.open == 0 }) // After a halt, the rest only have to be counted.
			now = time.Now()
		}
	}
}

func (in *Source) number(r *flow.Receipt) *flow.Receipt {
	in.count++
	in.open++
	r.Source, r.ID = in, in.count
	return r
}

// survives deals with a read error, and reports whether to go on reading.
func (in *Source) survives(err error) bool {
	if tooLarge, ok := errors.AsType[*codec.TooLargeError](err); ok && in.config.Codec == codec.Lines {
		in.skip(hint.New(fmt.Sprintf("skipped: it is longer than the limit of %d bytes", tooLarge.Limit), "raise --max-message"))
		return true
	}
	if torn, ok := errors.AsType[*TornError](err); ok {
		in.inlet.PutFailed(in.config.Port, torn.Start, torn.Error(), in.number(new(flow.Receipt)), time.Now())
	} else if !errors.Is(err, io.EOF) {
		in.config.Broken(fmt.Errorf("message %d of stdin: %w", in.count+1, err))
	}
	return false
}

func (in *Source) skip(why error) {
	in.count++
	in.host.Net.CountLost(1)
	if in.config.Report == nil {
		hint.Log(in.config.Log.Error(), fmt.Errorf("line %d of stdin: %w", in.count, why))
	} else {
		in.host.Unlocked(func() { in.config.Report(in.count, why) })
	}
}

// Settled implements flow.Source.
func (in *Source) Settled(r *flow.Receipt) {
	h, number, err := in.host, r.ID, r.Refusal()
	if err == nil || in.config.Report == nil || errors.Is(err, flow.ErrStopped) {
		in.done()
		return
	}
	h.BeginChore() // The run must not end before the failure is reported.
	h.AfterUnlock(host.CallbackFunc(func() {
		in.config.Report(number, err)
		h.Lock()
		defer h.Unlock()
		in.done()
		h.EndChore()
	}))
}

func (in *Source) done() {
	in.open--
	if in.config.Lockstep {
		in.room.Wake()
	}
}
