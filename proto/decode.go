package proto

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

var decMode = decModeFor[map[string]any]()

// decModeFor returns a bounded decoder that makes an M of each map with no Go type of its own.
func decModeFor[M any]() cbor.DecMode {
	return must(cbor.DecOptions{
		MaxNestedLevels:   MaxNesting,
		MaxArrayElements:  MaxItems,
		MaxMapPairs:       MaxItems,
		DefaultMapType:    reflect.TypeFor[M](),
		BigIntDec:         cbor.BigIntDecodePointer, // Only the pointer has a JSON form.
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
	}.DecMode())
}

var errNotAFrame = errors.New("a frame must be a CBOR array of a kind and a map of fields")

// ParseFrame decodes the CBOR item of one frame. The bodies in it share data's
// memory. A kind that this version does not know gives an *Unknown.
func ParseFrame(data []byte) (Frame, error) { return parseFrame(data, new(slabs)) }

func parseFrame(data []byte, memory *slabs) (Frame, error) {
	var outer struct {
		_      struct{} `cbor:",toarray"`
		Kind   string
		Fields raw
	}
	if err := decMode.Unmarshal(data, &outer); err != nil {
		// Not wrapped: the io.EOF of an item that is cut short would pass for the end of the stream.
		return nil, fmt.Errorf("%w: %s", errNotAFrame, err.Error())
	}
	if outer.Kind == "" {
		return nil, errNotAFrame
	}
	frame, err := parseFields(outer.Kind, outer.Fields, memory)
	if _, skipped := frame.(*Unknown); !skipped && outer.Fields == nil {
		err = errNotAFrame
	}
	if err != nil {
		return nil, fmt.Errorf("bad %s frame: %w", outer.Kind, err)
	}
	return frame, nil
}

func parseFields(kind string, fields raw, memory *slabs) (Frame, error) {
	var frame Frame
	switch kind {
	case "deliver":
		emit, refusable, err := parseItems(fields, PortIn, memory)
		return &Deliver{ID: emit.ID, Items: emit.Items, Refusable: refusable}, err
	case "emit":
		emit, _, err := parseItems(fields, PortOut, memory)
		return &emit, err
	case "result":
		return parseResult(fields, memory)
	case "hello":
		frame = new(Hello)
	case "configure":
		frame = new(Configure)
	case "ready":
		frame = new(Ready)
	case "settle":
		frame = new(Settle)
	case "drain":
		frame = new(Drain)
	case "end":
		frame = new(End)
	case "finish":
		frame = new(Finish)
	case "alive":
		frame = new(Alive)
	case "hold":
		frame = new(Hold)
	case "held":
		frame = new(Held)
	case "flush":
		frame = new(Flush)
	case "remember":
		frame = new(Remember)
	case "progress":
		frame = new(Progress)
	case "forget":
		frame = new(Forget)
	case "save":
		frame = new(Save)
	case "saved":
		frame = new(Saved)
	case "connection":
		frame = new(Connection)
	case "fault":
		frame = new(Fault)
	case "metrics":
		frame = new(Metrics)
	default:
		return &Unknown{Name: kind}, nil
	}
	return frame, decMode.Unmarshal(fields, frame)
}

// longForm is the map form of an item, an output or an answer.
type longForm struct {
	Body     raw               `cbor:"body"`
	Port     string            `cbor:"port"`
	Meta     map[string]string `cbor:"meta"`
	Bytes    string            `cbor:"bytes"`
	Note     raw               `cbor:"note"`
	Joins    bool              `cbor:"joins"`
	Again    bool              `cbor:"again"`
	Failure  *Failure          `cbor:"failure"`
	Outputs  raw               `cbor:"outputs"`
	Progress []byte            `cbor:"progress"`
}

func parseItems(fields raw, defaultPort string, memory *slabs) (emit Emit, refusable bool, err error) {
	var wire struct {
		ID        uint64            `cbor:"id"`
		FluxIDs   raw               `cbor:"flux_ids"`
		Keep      map[string][]byte `cbor:"keep"`
		Messages  raw               `cbor:"messages"`
		Refusable bool              `cbor:"refusable"`
	}
	if err := decMode.Unmarshal(fields, &wire); err != nil {
		return Emit{}, false, err
	}
	n, rest, err := wire.Messages.openArray("messages")
	if err != nil {
		return Emit{}, false, err
	}
	items := take(&memory.items, n)
	var run itemRun
	for i := range items {
		item := &items[i]
		if rest.major() != majorMap {
			item.Body, rest, err = rest.cutBody()
		} else if after, ok := rest.cutUsualItem(item, &run); ok {
			rest = after
		} else {
			rest, err = rest.cutLongItem(item, &run)
		}
		if err != nil {
			return Emit{}, false, err
		}
		item.Port, item.Meta, item.Note = cmp.Or(run.port, defaultPort), run.meta, run.note
	}
	if wire.FluxIDs != nil {
		ids, _, err := wire.FluxIDs.cutBody()
		if err != nil || len(ids) != n*len(UUID{}) {
			return Emit{}, false, errors.New("flux_ids must be a byte string with 16 bytes for each message")
		}
		for i := range items {
			ids = ids[copy(items[i].ID[:], ids):]
		}
	}
	return Emit{ID: wire.ID, Items: items, Keep: wire.Keep}, wire.Refusable, nil
}

// cutLongItem reads any map form of an item.
func (r raw) cutLongItem(item *Item, run *itemRun) (rest raw, err error) {
	var long longForm
	if rest, err = decMode.UnmarshalFirst(r, &long); err != nil {
		return nil, err
	}
	*run = itemRun{port: long.Port, meta: long.Meta}
	if long.Note != nil {
		note, _, err := long.Note.cutBody()
		if err != nil {
			return nil, errors.New("a note must be a byte string of definite length")
		}
		run.note = string(note)
	}
	item.Again, item.Joins, item.Failure, item.Progress = long.Again, long.Joins, long.Failure, long.Progress
	item.Body, _, err = long.Body.cutBody()
	if long.Bytes != "" {
		item.setByteFields(long.Bytes)
	}
	return rest, err
}

func parseResult(fields raw, memory *slabs) (*Result, error) {
	var wire struct {
		ID      uint64 `cbor:"id"`
		Port    string `cbor:"port"`
		Answers raw    `cbor:"answers"`
	}
	if err := decMode.Unmarshal(fields, &wire); err != nil {
		return nil, err
	}
	n, rest, err := wire.Answers.openArray("answers")
	if err != nil {
		return nil, err
	}
	port := cmp.Or(wire.Port, PortOut)
	answers := take(&memory.answers, n)
	singles := take(&memory.outputs, n) // One slab serves every answer with one output.
	total, shared := 0, sharedMeta{}
	for i := range answers {
		switch a := &answers[i]; rest.major() {
		case majorArray:
			a.Outputs, rest, err = rest.cutOutputs(port, singles[i:i:i+1], shared)
		case majorMap:
			rest, err = rest.cutFailure(port, a)
		default:
			a.Outputs = singles[i : i+1 : i+1]
			rest, err = rest.cutOutput(port, &singles[i], shared)
		}
		if err != nil {
			return nil, err
		}
		if total += len(answers[i].Outputs); total > maxFrameOutputs {
			return nil, fmt.Errorf("it holds more than %d outputs; send fewer answers in a frame", maxFrameOutputs)
		}
	}
	return &Result{ID: wire.ID, Answers: answers}, nil
}

// raw is well-formed CBOR that still shares the frame's memory. Its cut methods
// take one item off the front and return the rest.
type raw []byte

// UnmarshalCBOR implements cbor.Unmarshaler without the usual copy. Null reads as absent.
func (r *raw) UnmarshalCBOR(data []byte) error {
	if data[0] != cborNull {
		*r = data
	}
	return nil
}

func (r raw) major() byte { return r[0] & 0xe0 }

// cutHead returns the length in an item's head, if it has a definite one.
func (r raw) cutHead() (n uint64, rest raw, definite bool) {
	info := r[0] & 0x1f
	if info < 24 {
		return uint64(info), r[1:], true
	}
	if info > 27 {
		return 0, r[1:], false
	}
	size := 1 << (info - 24)
	for _, b := range r[1 : 1+size] {
		n = n<<8 | uint64(b)
	}
	return n, r[1+size:], true
}

func (r raw) openArray(name string) (n int, items raw, err error) {
	if len(r) > 0 && r.major() == majorArray {
		if n, items, definite := r.cutHead(); definite {
			return int(n), items, nil
		}
	}
	return 0, nil, fmt.Errorf("%s must be an array of definite length", name)
}

// cutBody takes text as well as bytes, since that is what many languages have to hand.
func (r raw) cutBody() (body []byte, rest raw, err error) {
	if len(r) > 0 && (r.major() == majorBytes || r.major() == majorText) {
		if n, rest, definite := r.cutHead(); definite {
			return rest[:n:n], rest[n:], nil
		}
	}
	return nil, nil, errors.New("a body must be a byte string of definite length")
}

func (r raw) cutFailure(framePort string, a *Answer) (rest raw, err error) {
	var long longForm
	if rest, err = decMode.UnmarshalFirst(r, &long); err != nil {
		return nil, err
	}
	if a.Failure = long.Failure; a.Failure == nil {
		return nil, errors.New("an answer that is a map must hold a failure; put outputs in an array")
	}
	if long.Outputs != nil {
		a.Outputs, _, err = long.Outputs.cutOutputs(framePort, nil, sharedMeta{})
	}
	return rest, err
}

func (r raw) cutOutputs(framePort string, room []Output, shared sharedMeta) (outputs []Output, rest raw, err error) {
	n, rest, err := r.openArray("outputs")
	if n <= cap(room) {
		outputs = room[:n]
	} else {
		outputs = make([]Output, n)
	}
	for i := 0; i < n && err == nil; i++ {
		rest, err = rest.cutOutput(framePort, &outputs[i], shared)
	}
	return outputs, rest, err
}

func (r raw) cutOutput(framePort string, o *Output, shared sharedMeta) (rest raw, err error) {
	o.Port = framePort
	switch {
	case r[0] == cborNull:
		o.Unchanged = true
		return r[1:], nil
	case r.major() != majorMap:
		o.Body, rest, err = r.cutBody()
		return rest, err
	}
	if rest, ok := r.cutUsualOutput(o, shared); ok {
		return rest, nil
	}
	var long longForm
	if rest, err = decMode.UnmarshalFirst(r, &long); err != nil {
		return nil, err
	}
	o.Port, o.Meta, o.ByteFields = cmp.Or(long.Port, framePort), long.Meta, long.Bytes
	if o.Unchanged = long.Body == nil; !o.Unchanged {
		o.Body, _, err = long.Body.cutBody()
	}
	return rest, err
}
