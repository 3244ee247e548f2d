package proto

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/fxamacker/cbor/v2"
	"pgregory.net/rapid"
)

var (
	// The lengths straddle each size of CBOR head.
	bodies = rapid.OneOf(rapid.SliceOfN(rapid.Byte(), 0, 30), rapid.Map(
		rapid.SampledFrom([]int{23, 24, 246, 255, 256, 65535, 65536}), func(n int) []byte { return make([]byte, n) }))
	ports = rapid.SampledFrom([]string{PortIn, PortOut, PortSelf, "audit"})
	metas = rapid.OneOf(rapid.Just[map[string]string](nil), rapid.Just(map[string]string{"k": "v"}),
		rapid.MapOfN(rapid.String(), rapid.String(), 0, 3))
	uuids    = rapid.OneOf(rapid.Just(UUID{}), rapid.Make[UUID]())
	failures = rapid.OneOf(rapid.Just[*Failure](nil), rapid.Just[*Failure](nil), rapid.Make[*Failure]())

	items = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Item {
		return Item{
			Message: Message{ID: uuids.Draw(t, "id"), Body: bodies.Draw(t, "body"), Meta: metas.Draw(t, "meta")},
			Port:    ports.Draw(t, "port"), Again: rapid.Bool().Draw(t, "again"), Failure: failures.Draw(t, "failure"),
			Note: rapid.SampledFrom([]string{"", "", "a", "\xff"}).Draw(t, "note"), Joins: rapid.Bool().Draw(t, "joins"),
		}
	}), 0, 30)
	outputs = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Output {
		return Output{
			Port: ports.Draw(t, "port"), Body: bodies.Draw(t, "body"),
			Unchanged: rapid.Bool().Draw(t, "unchanged"), Meta: metas.Draw(t, "meta"),
		}
	}), 0, 3)
	answers = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Answer {
		return Answer{Outputs: outputs.Draw(t, "outputs"), Failure: failures.Draw(t, "failure")}
	}), 0, 30)

	notes        = rapid.SliceOfN(rapid.Byte(), 1, 8)
	rememberings = rapid.Custom(func(t *rapid.T) Frame {
		if rapid.Bool().Draw(t, "forgets") {
			return &Forget{Memos: rapid.SliceOfN(notes, 1, 3).Draw(t, "notes")}
		}
		return &Remember{Memos: []Memo{{ID: rapid.Uint64().Draw(t, "id"), Data: notes.Draw(t, "note")}}}
	})

	frames = rapid.OneOf(
		rapid.Custom(func(t *rapid.T) Frame {
			return &Deliver{ID: rapid.Uint64().Draw(t, "id"), Items: items.Draw(t, "items"), Refusable: rapid.Bool().Draw(t, "refusable")}
		}),
		rapid.Custom(func(t *rapid.T) Frame {
			keep := rapid.MapOfN(rapid.String(), bodies, 0, 2).Draw(t, "keep")
			return &Emit{ID: rapid.Uint64().Draw(t, "id"), Items: items.Draw(t, "items"), Keep: keep}
		}),
		rapid.Custom(func(t *rapid.T) Frame {
			return &Result{ID: rapid.Uint64().Draw(t, "id"), Answers: answers.Draw(t, "answers")}
		}),
		rapid.OneOf(framesOf[Hello](), framesOf[Ready](), framesOf[Alive](), framesOf[Held](), framesOf[Flush](),
			framesOf[Connection](), rememberings, framesOf[Fault](), framesOf[Metrics]()),
	)
)

func framesOf[T any]() *rapid.Generator[Frame] {
	return rapid.Map(rapid.Make[T](), func(fields T) Frame { return any(&fields).(Frame) })
}

// itemOf returns a frame's CBOR item, without the length.
func itemOf(frame Frame) []byte { return must(AppendFrame(nil, frame))[4:] }

func TestFramesSurviveAConn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var wire bytes.Buffer
		conn := NewConn(iotest.HalfReader(&wire), &wire, MaxFrame(DefaultMaxMessage))
		sent := rapid.SliceOfN(frames, 1, 4).Draw(t, "frames")
		equal(t, "error", conn.Send(sent...), nil)
		// All are read before any is compared, so a reused buffer would show.
		received := make([]Frame, len(sent))
		for i := range received {
			received[i] = must(conn.Recv())
		}
		for i := range sent {
			equal(t, "frame", meaningOf(received[i]), meaningOf(sent[i]))
		}
		_, err := conn.Recv()
		equal(t, "end", err, io.EOF)
	})
}

func TestBorrowedFramesKeepNothingOfEarlierOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var wire bytes.Buffer
		conn := NewConn(&wire, &wire, MaxFrame(DefaultMaxMessage))
		sent := rapid.SliceOfN(frames, 2, 6).Draw(t, "frames")
		equal(t, "error", conn.Send(sent...), nil)
		for i := range sent {
			equal(t, "frame", meaningOf(must(conn.Borrow())), meaningOf(sent[i]))
		}
	})
}

func TestConcurrentSendsDoNotInterleave(t *testing.T) {
	var wire bytes.Buffer
	conn := NewConn(&wire, &wire, 1<<20)
	const senders = 50
	var all sync.WaitGroup
	for id := range uint64(senders) {
		all.Go(func() { _ = conn.Send(&Settle{Credit: id}, &Result{ID: id}) })
	}
	all.Wait()
	for range senders {
		equal(t, "pair", must(conn.Recv()).(*Settle).Credit, must(conn.Recv()).(*Result).ID)
	}
}

func TestAFrameThatCannotBeEncodedSendsNothing(t *testing.T) {
	var wire bytes.Buffer
	err := NewConn(nil, &wire, 1).Send(&Drain{}, &Configure{Settings: object{"f": func() {}}})
	if err == nil || wire.Len() > 0 {
		t.Fatalf("error %v, and %d bytes sent", err, wire.Len())
	}
}

func TestAppendingToABodyLeavesItsNeighbourAlone(t *testing.T) {
	one := func(body string) Answer { return Answer{Outputs: []Output{{Port: PortOut, Body: []byte(body)}}} }
	result := must(ParseFrame(itemOf(&Result{Answers: []Answer{one("a"), one("b")}}))).(*Result)
	first := result.Answers[0].Outputs
	_, _ = append(first[0].Body, "xxx"...), append(first, Output{})
	equal(t, "neighbour", result.Answers[1], one("b"))
}

func TestWhatIsNotUTF8StillTravels(t *testing.T) {
	sent := Item{Message: Message{Meta: map[string]string{"mac": "\xff\x00", "\xfe": "é"}}, Failure: &Failure{Reason: "bad \xff"}}
	got := must(ParseFrame(itemOf(&Emit{Items: []Item{sent}}))).(*Emit).Items[0]
	equal(t, "metadata", got.Meta, map[string]string{"mac": "hex:ff00", "hex:fe": "é"})
	equal(t, "reason", got.Failure.Reason, "bad \uFFFD")
}

func TestMetadataWithinItsLimitFitsAFrame(t *testing.T) {
	m := Message{Meta: map[string]string{}}
	for i := range int64(200_000) {
		m.Meta[strconv.FormatInt(i, 36)] = ""
	}
	equal(t, "size check", m.CheckSize(m.Size(), 1), nil)
	frame, err := ParseFrame(itemOf(&Deliver{Items: []Item{{Message: m}}}))
	equal(t, "error", err, nil)
	equal(t, "keys", len(frame.(*Deliver).Items[0].Meta), len(m.Meta))
}

// resultWith returns a result frame whose answers have the given numbers of unchanged outputs.
func resultWith(outputCounts ...int) []byte {
	var answers []cbor.RawMessage
	for _, n := range outputCounts {
		answers = append(answers, append(appendHead(nil, majorArray, uint64(n)), bytes.Repeat([]byte{cborNull}, n)...))
	}
	return must(cbor.Marshal([]any{"result", object{"id": 0, "answers": answers}}))
}

func TestOutputsOfAFrameAreBounded(t *testing.T) {
	for _, c := range []struct {
		counts []int
		valid  bool
	}{
		{[]int{MaxItems, MaxItems}, true},
		{[]int{MaxItems + 1}, false},
		{[]int{MaxItems, MaxItems, 2}, false},
	} {
		if _, err := ParseFrame(resultWith(c.counts...)); (err == nil) != c.valid {
			t.Errorf("outputs %v: error %v", c.counts, err)
		}
	}
}

// allocatesLinearly fails the test if parse takes memory out of proportion to data.
func allocatesLinearly(t *testing.T, data []byte, parse func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	parse()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > uint64(1<<20+512*len(data)) {
		t.Fatalf("%d bytes of input took %d of memory: %x", len(data), used, data)
	}
}

// checkFrame holds of any bytes: they are refused, or give a frame that encodes to a fixed point.
func checkFrame(t *testing.T, data []byte) {
	var frame Frame
	var err error
	allocatesLinearly(t, data, func() { frame, err = ParseFrame(data) })
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("%x: a bad frame passes for the end of the stream: %v", data, err)
	}
	if _, open := frame.(*Configure); err != nil || open { // Settings may hold any CBOR at all.
		return
	}
	encoded := itemOf(frame)
	again, err := ParseFrame(encoded)
	equal(t, "error", err, nil)
	equal(t, "second encoding", hex.EncodeToString(itemOf(again)), hex.EncodeToString(encoded))
}

func FuzzParseFrame(f *testing.F) {
	for _, v := range vectors().Frames {
		f.Add(v.bytes()[min(4, len(v.bytes())):])
	}
	f.Fuzz(checkFrame)
}

// oddities are items that a parser may not expect: null, undefined, tags,
// indefinite lengths, and lengths that promise more than follows.
var oddities = strings.Fields(`f6 f7 f5 00 20 40 60 80 a0 f97e00 c0f6 c24101 d863f6 d86380 d863a0 d9d9f7f6 d9d9f74161
	d9d9f780 5fff 7f6161ff 9fff 9ff6ff bfff 81f6 a1f6f6 9a000fffff ba000fffff 5a7fffffff 9bffffffffffffffff ff`)

// eachWithAnOddity calls check with every item inside data, at any depth, replaced by every oddity.
func eachWithAnOddity(data []byte, check func([]byte)) {
	for rest := raw(data); len(rest) > 0; {
		after := must(decMode.UnmarshalFirst(rest, new(raw)))
		for _, oddity := range oddities {
			check(slices.Concat(data[:len(data)-len(rest)], must(hex.DecodeString(oddity)), after))
		}
		if rest.major() == majorArray || rest.major() == majorMap {
			_, after, _ = rest.cutHead()
		}
		rest = after
	}
}

func TestOddItemsAnywhereInAFrame(t *testing.T) {
	for _, v := range vectors().Frames {
		if v.Canonical {
			eachWithAnOddity(v.bytes()[4:], func(data []byte) { checkFrame(t, data) })
		}
	}
}

func TestAddIDMakesTheFewestSpans(t *testing.T) {
	var spans []Span
	for _, id := range []uint64{0, 1, 2, 5, 6, 3, math.MaxUint64} {
		spans = AddID(spans, id)
	}
	equal(t, "spans", spans, []Span{{Count: 3}, {First: 5, Count: 2}, {First: 3, Count: 1}, {First: math.MaxUint64, Count: 1}})
}

func TestCheckOutputs(t *testing.T) {
	const limit = 10
	input := Message{Body: make([]byte, limit)}
	same := func(n int) []Output { return slices.Repeat([]Output{{Unchanged: true}}, n) }
	withMeta := func(size int) []Output { return []Output{{Meta: map[string]string{"k": strings.Repeat("v", size-1)}}} }
	for name, c := range map[string]struct {
		outputs []Output
		refusal string
	}{
		"body at the limit":     {[]Output{{Body: make([]byte, limit)}}, ""},
		"body over it":          {[]Output{{}, {Body: make([]byte, limit+1)}}, "output 2: a message of 11 bytes"},
		"metadata at the limit": {withMeta(MaxMeta), ""},
		"metadata over it":      {withMeta(MaxMeta + 1), "metadata of"},
		"total at the limit":    {same(OutputsFactor), ""},
		"total over it":         {same(OutputsFactor + 1), "come to 50 bytes"},
		"too many":              {make([]Output, MaxItems+1), "1048577 outputs"},
	} {
		err := CheckOutputs(&input, c.outputs, limit)
		if (err != nil) != (c.refusal != "") || (err != nil && !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}
