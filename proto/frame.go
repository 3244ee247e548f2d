package proto

// Version is the protocol version that this package speaks.
const Version = 1

// WorkerEnv is set to 1 in the environment of a program that is to speak frames on stdin and stdout.
const WorkerEnv = "GEARBOX_WORKER"

// Ports with a fixed meaning. Those with a slash cannot clash with a scenario's names.
const (
	PortIn    = "in"
	PortOut   = "out"
	PortError = "error"
	// PortStdin delivers lines of the supervisor's standard input.
	PortStdin = "/stdin"
	// PortStdout prints an output as a line of the supervisor's standard output.
	PortStdout = "/stdout"
	// PortStdoutRaw prints an output with nothing added.
	PortStdoutRaw = "/stdout/raw"
	// PortSelf takes an emit and delivers it back to the same gear, so that what
	// a gear reads for itself is replayed and blamed like any other message.
	PortSelf = "/self"
)

// AtLate is the At of a message that came after its window had closed.
const AtLate = "late"

// Frame is one of the frame types in this package, as a pointer.
type Frame interface {
	// Kind is the frame's name on the wire.
	Kind() string
}

// Hello is a worker's first frame.
type Hello struct {
	Protocol int `cbor:"protocol"`
	// Stacks says that SIGQUIT makes the worker print its stacks on stderr.
	Stacks bool `cbor:"stacks,omitempty"`
}

// Configure is the supervisor's first frame.
type Configure struct {
	Protocol int    `cbor:"protocol"`
	Gear     string `cbor:"gear"`
	// Inputs and Outputs are the gear's ports.
	Inputs  []string `cbor:"inputs"`
	Outputs []string `cbor:"outputs"`
	// Settings is the gear's own configuration.
	Settings   map[string]any `cbor:"settings"`
	MaxMessage int            `cbor:"max_message"`
	// TimeoutMS is how long the worker may go without progress.
	TimeoutMS int64  `cbor:"timeout_ms"`
	LogLevel  string `cbor:"log_level,omitempty"`
	// Kept is what earlier workers of this gear asked the supervisor to keep.
	Kept map[string][]byte `cbor:"kept,omitempty"`
	// Saved is the value of the gear's last Save, in this run or an earlier one.
	Saved []byte `cbor:"saved,omitempty"`
	// SourceEnded tells a source to stay closed: it has already ended, and the
	// worker is wanted only for deliveries.
	SourceEnded bool `cbor:"source_ended,omitempty"`
	// Restarted is set when the worker replaces one that ran before it.
	Restarted bool `cbor:"restarted,omitempty"`
	// NoMetrics says that the samples of a metrics frame would be thrown away.
	NoMetrics bool `cbor:"no_metrics,omitempty"`
	// Traced says that the supervisor exports spans, and that deliveries carry MetaTraceParent.
	Traced bool `cbor:"traced,omitempty"`
}

// DefaultPort returns the gear's first output port, other than PortError.
func (c *Configure) DefaultPort() string {
	for _, port := range c.Outputs {
		if port != PortError {
			return port
		}
	}
	return PortOut
}

// Ready says that the worker's set-up is done. Nothing is delivered before it.
type Ready struct {
	// Source promises an End frame, or a clean exit, when the worker has no more to emit.
	Source bool `cbor:"source,omitempty"`
	// Lines says that emits are lines of text, so a blank one that fails is dropped.
	Lines bool `cbor:"lines,omitempty"`
	// Awaited says that a caller waits for each emit's fate.
	Awaited bool `cbor:"awaited,omitempty"`
	// Concurrency is how many messages the worker handles at once. Default 1.
	Concurrency int `cbor:"concurrency,omitempty"`
	// HoldMS is the batching period or window for which it holds messages on purpose.
	HoldMS int64 `cbor:"hold_ms,omitempty"`
	// HoldCount, if set, is a number of deliveries with which it needs to wait no longer.
	HoldCount int `cbor:"hold_count,omitempty"`
	// Flushes says that it holds messages on purpose, sends Held, and takes Flush.
	Flushes bool `cbor:"flushes,omitempty"`
	// Windows says that what it holds is a window, for which it needs all the room that its memory allows.
	Windows bool `cbor:"windows,omitempty"`
	// Eager says that its source reads on, and ends, without waiting for any emit to be settled.
	Eager bool `cbor:"eager,omitempty"`
}

// Item is a message at a port.
type Item struct {
	Message
	Port string
	// Again, in a delivery, marks a message that a worker may have seen before.
	Again bool
	// Joins, on an emit that may have a Note and in its delivery, makes it one batch with the item before it.
	Joins bool
	// Progress, in the delivery of a dead letter, is that of the letter's failure. In a replay, it is that of the last Progress frame.
	Progress []byte
	// Failure, in an emit, hands over an input of the gear's own that it failed on.
	Failure *Failure
	// Note is the worker's own, on an emit to PortSelf or one with a Failure. Each delivery of the message has it.
	// It may be any bytes, and counts as metadata towards MaxMeta.
	Note string
}

// Size is that of the message and its note.
func (i *Item) Size() int { return i.Message.Size() + len(i.Note) }

// Deliver carries messages to a worker. They have the ids ID, ID+1 and so on.
type Deliver struct {
	ID    uint64
	Items []Item
	// Refusable says that some of them may yet go back to their sender, who would send them again as new messages.
	Refusable bool
}

// Result answers the deliveries ID, ID+1 and so on, each with all of its outputs.
type Result struct {
	ID      uint64
	Answers []Answer
}

// Answer is the outcome of one delivery. Without a Failure it is done.
type Answer struct {
	Outputs []Output
	Failure *Failure
}

// Output is a message that came of one delivery.
type Output struct {
	Port string
	// Body is ignored if Unchanged is set: the output then has its input's body.
	Body      []byte
	Unchanged bool
	// Meta is nil where the output has its input's metadata.
	Meta map[string]string
	// ByteFields is as in Message. It is empty where the gear cannot say.
	ByteFields string
}

// Failure says why a message was not handled.
type Failure struct {
	// Reason may quote the payload, so it is kept out of logs.
	Reason Text `cbor:"reason"`
	// At names the step that failed, and quotes no payload.
	At Text `cbor:"at,omitzero"`
	// Retry marks a refusal that may pass, such as a write to a server that is down.
	Retry bool `cbor:"retry,omitempty"`
	// Untried, with Retry, says that it was only kept from overtaking a message that was refused. That uses up none of its time.
	Untried bool `cbor:"untried,omitempty"`
	// Outage, with Retry, says that the fault is a server's and not the message's. Unless the gear sets retry_for, it is retried for ever.
	Outage bool `cbor:"outage,omitempty"`
	// Progress is the worker's own note of what has gone on in spite of the failure.
	// A dead letter keeps it, and its replay hands it back.
	Progress []byte `cbor:"progress,omitempty"`
}

// Emit carries outputs that stand alone. They have the ids ID, ID+1 and so on,
// counted from 0 for each worker.
type Emit struct {
	ID    uint64
	Items []Item
	// Keep is stored, in the same step that accepts the items, for the gear's next worker.
	Keep map[string][]byte
}

// Span is a run of consecutive ids.
type Span struct {
	_     struct{} `cbor:",toarray"`
	First uint64
	Count uint64
}

// Settle reports the fate of emits, and grants credit for more.
type Settle struct {
	Done    []Span `cbor:"done,omitempty"`
	Refused []Span `cbor:"refused,omitempty"`
	// Credit is the first id that the worker may not yet emit. It never falls.
	Credit uint64 `cbor:"credit"`
	// SelfCredit is how many of its emits, in all, may go to PortSelf. It never falls.
	SelfCredit uint64 `cbor:"self_credit,omitempty"`
	// Inherited counts the emits of the gear's earlier workers that are still unsettled.
	Inherited int `cbor:"inherited,omitempty"`
	// RefusedEarlier says that some emit of the gear's earlier workers has been refused.
	RefusedEarlier bool `cbor:"refused_earlier,omitempty"`
}

// Drain asks a source to stop reading and send End.
type Drain struct{}

// End says that a source has no more to emit.
type End struct{}

// Finish says that nothing more will be delivered: flush and exit with status 0.
type Finish struct{}

// Alive restarts the hang timer of a worker that has nothing to answer yet.
type Alive struct {
	// WaitingOn is what holds the worker up, if anything does.
	WaitingOn Text `cbor:"waiting_on,omitzero"`
	// OnPurpose says that the wait is by design, as for a rate limit, and so no sign of ill health.
	OnPurpose bool `cbor:"on_purpose,omitempty"`
	// Refusal is what the output last said, in full. It may quote a payload, so it is kept out of logs.
	Refusal Text `cbor:"refusal,omitzero"`
}

// Connection says whether the worker's own inputs and outputs are connected. It
// may come before Ready, and holds until the next. Without one, all are.
type Connection struct {
	// Down says what is not connected, and quotes no payload. It is empty when all is.
	Down Text `cbor:"down,omitzero"`
}

// Hold raises Ready.HoldMS.
type Hold struct {
	HoldMS int64 `cbor:"hold_ms"`
	// Flushes, once set, is as in Ready.
	Flushes bool `cbor:"flushes,omitempty"`
}

// Held says how things stand with the deliveries that a worker has not answered. Without Idle, it only shows progress.
type Held struct {
	// Idle says that it has done all that it can for the first Delivered deliveries, and has nothing under way.
	Idle      bool   `cbor:"idle,omitempty"`
	Delivered uint64 `cbor:"delivered,omitempty"`
	// Keeps says that some of them lie in an open batch or window, which a Flush would close.
	Keeps bool `cbor:"keeps,omitempty"`
	// DueMS is how soon the first of those closes by itself. It is 0 if none does.
	DueMS int64 `cbor:"due_ms,omitempty"`
	// Endless says that one of those has no period.
	Endless bool `cbor:"endless,omitempty"`
	// Waits says that some of them wait for emits to be settled.
	Waits bool `cbor:"waits,omitempty"`
}

// Flush asks an idle worker to close a batch or a window, since no more can come that might fill it.
type Flush struct {
	// Full says that more is waiting, and the worker may hold no more.
	Full bool `cbor:"full,omitempty"`
}

// Kind implements Frame.
func (*Held) Kind() string { return "held" }

// Kind implements Frame.
func (*Flush) Kind() string { return "flush" }

// Remember notes what a worker has stored of deliveries that it has yet to answer, and would have to forget if they were refused.
type Remember struct {
	Memos []Memo `cbor:"memos,omitempty"`
	// Follow has the deliveries that were filtered because of another's memo. While that one is unsettled, they share its fate.
	Follow []Memo `cbor:"follow,omitempty"`
}

// A Memo is some bytes of the worker's own about the delivery with this ID.
type Memo struct {
	_    struct{} `cbor:",toarray"`
	ID   uint64
	Data []byte
}

// Progress notes how far a worker has got with deliveries that it has yet to answer. Each memo is the Item.Progress of a replay.
type Progress struct {
	Memos []Memo `cbor:"memos"`
}

// Kind implements Frame.
func (*Progress) Kind() string { return "progress" }

// Forget hands back the memos of messages that have been refused, by this gear or a later one.
type Forget struct {
	Memos [][]byte `cbor:"memos"`
}

// Kind implements Frame.
func (*Remember) Kind() string { return "remember" }

// Kind implements Frame.
func (*Forget) Kind() string { return "forget" }

// Save replaces the one value that the state directory holds for a gear with a
// dynamic input or output. The worker sends no other until Saved has come.
type Save struct {
	Value []byte `cbor:"value,omitempty"`
}

// Saved answers a Save. Without an Error, the value is synced to disk.
type Saved struct {
	Error Text `cbor:"error,omitzero"`
}

// Fault reports trouble that belongs to no one message.
type Fault struct {
	Text Text `cbor:"text"`
	// Hint is what the user can do about it, if that is known.
	Hint Text `cbor:"hint,omitzero"`
	// Fatal says that the worker cannot work at all. Otherwise some input was
	// passed over, and the run counts as having failed messages.
	Fatal bool `cbor:"fatal,omitempty"`
	// Lasting, with Fatal, says that no later worker can either, so the run ends.
	Lasting bool `cbor:"lasting,omitempty"`
	// Doubted says instead that so many of the answers already given may be wrong.
	Doubted int `cbor:"doubted,omitempty"`
	// Hung says instead that it is stuck on work that it was not delivered, and is to be replaced.
	Hung bool `cbor:"hung,omitempty"`
}

// Metrics carries a worker's own measurements.
type Metrics struct {
	Samples []Sample `cbor:"samples,omitempty"`
	// In and Out count, since the last frame, the messages that the gear read
	// and wrote by itself, which no other frame shows.
	In  uint64 `cbor:"in,omitempty"`
	Out uint64 `cbor:"out,omitempty"`
}

// SampleType says how a sample's value is to be read.
type SampleType string

// The sample types.
const (
	Counter SampleType = "counter" // Value is the increase since the last frame.
	Gauge   SampleType = "gauge"   // Value is the current level.
	Timer   SampleType = "timer"   // Value is the seconds that Count events took since the last frame.
)

// Sample is one measurement.
type Sample struct {
	Name   Text          `cbor:"name"`
	Type   SampleType    `cbor:"type"`
	Labels map[Text]Text `cbor:"labels,omitempty"`
	Value  float64       `cbor:"value"`
	Count  uint64        `cbor:"count,omitempty"`
}

// Unknown is a frame of a kind that this version does not know. Receivers skip it.
type Unknown struct {
	Name string `cbor:"-"`
}

// Kind implements Frame.
func (*Hello) Kind() string { return "hello" }

// Kind implements Frame.
func (*Configure) Kind() string { return "configure" }

// Kind implements Frame.
func (*Ready) Kind() string { return "ready" }

// Kind implements Frame.
func (*Deliver) Kind() string { return "deliver" }

// Kind implements Frame.
func (*Result) Kind() string { return "result" }

// Kind implements Frame.
func (*Emit) Kind() string { return "emit" }

// Kind implements Frame.
func (*Settle) Kind() string { return "settle" }

// Kind implements Frame.
func (*Drain) Kind() string { return "drain" }

// Kind implements Frame.
func (*End) Kind() string { return "end" }

// Kind implements Frame.
func (*Finish) Kind() string { return "finish" }

// Kind implements Frame.
func (*Alive) Kind() string { return "alive" }

// Kind implements Frame.
func (*Connection) Kind() string { return "connection" }

// Kind implements Frame.
func (*Hold) Kind() string { return "hold" }

// Kind implements Frame.
func (*Save) Kind() string { return "save" }

// Kind implements Frame.
func (*Saved) Kind() string { return "saved" }

// Kind implements Frame.
func (*Fault) Kind() string { return "fault" }

// Kind implements Frame.
func (*Metrics) Kind() string { return "metrics" }

// Kind implements Frame.
func (u *Unknown) Kind() string { return u.Name }

// AddID appends id to spans, extending the last span where it can.
func AddID(spans []Span, id uint64) []Span {
	if n := len(spans); n > 0 && spans[n-1].First+spans[n-1].Count == id {
		spans[n-1].Count++
		return spans
	}
	return append(spans, Span{First: id, Count: 1})
}
