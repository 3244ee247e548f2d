package proto

import (
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"pgregory.net/rapid"
)

var (
	idA = must(ParseUUID("0190a0b0-c0d0-7000-8000-00000000000a"))
	idB = must(ParseUUID("0190a0b0-c0d0-7000-8000-00000000000b"))
	idC = must(ParseUUID("0190a0b0-c0d0-7000-8000-00000000000c"))
)

// overBus returns e as the next reader of the bus sees it.
func overBus(e *Envelope) *Envelope { return must(ParseEnvelope(must(e.Marshal()))) }

// wireFields returns the CBOR of each of e's keys, in diagnostic notation.
func wireFields(e *Envelope) map[string]string {
	var items map[string]cbor.RawMessage
	if err := cbor.Unmarshal(must(e.Marshal()), &items); err != nil {
		panic(err)
	}
	fields := map[string]string{}
	for key, item := range items {
		fields[key] = must(cbor.Diagnose(item))
	}
	return fields
}

func TestAllTenKeysArePresentWhenNothingIsSet(t *testing.T) {
	unset := "h'" + strings.Repeat("00", 16) + "'"
	equal(t, "fields", wireFields(&Envelope{}), map[string]string{
		"id": unset, "ref_id": unset, "src_id": unset, "trace": `""`, "meta": "{}",
		"data": "{}", "flags": "0", "raw": "null", "path": "null", "ts": "0",
	})
}

func TestBinaryMetadataTravelsAsHexAndIsNotDecoded(t *testing.T) {
	sent := Message{Meta: map[string]string{"mac": "\xff\xab", "name": "é", "was": "hex:41"}}
	got := must(overBus(sent.Envelope(false)).Message())
	delete(got.Meta, MetaTraceID)
	equal(t, "metadata", got.Meta, map[string]string{"mac": "hex:ffab", "name": "é", "was": "hex:41"})
	equal(t, "the sender's metadata", sent.Meta["mac"], "\xff\xab")
}

func TestTheBodyIsDataUnlessThatIsEmpty(t *testing.T) {
	huge := new(big.Int).Lsh(big.NewInt(1), 70)
	for _, c := range []struct {
		data object
		body string
	}{
		{nil, "raw"},
		{object{}, "raw"},
		{object{"b": "<&>", "a": []any{1, 0.5, nil}}, `{"a":[1,0.5,null],"b":"<&>"}`},
		{object{"n": uint64(math.MaxUint64), "m": huge}, `{"m":1180591620717411303424,"n":18446744073709551615}`},
		{object{"bytes": []byte{0xff}}, `{"bytes":"/w=="}`},
		{object{"at": time.Unix(1, 5e8).UTC()}, `{"at":"1970-01-01T00:00:01.5Z"}`},
		{object{"fields": []any{map[any]any{2: "4111", "sub": map[any]any{1: true}}}}, `{"fields":[{"2":"4111","sub":{"1":true}}]}`},
	} {
		e := &Envelope{Data: c.data, Raw: []byte("raw")}
		equal(t, "body", string(must(e.Message()).Body), c.body)
		equal(t, "body after the bus", string(must(overBus(e).Message()).Body), c.body)
	}
}

func TestDataWithNoJSONFormIsAnError(t *testing.T) {
	for _, value := range []any{math.NaN(), map[any]any{1: "a", "1": "b"}} {
		if m, err := overBus(&Envelope{Data: object{"v": value}}).Message(); err == nil {
			t.Errorf("%v became %s", value, m.Body)
		}
	}
}

func TestFieldsBecomeMetadataAndGoBack(t *testing.T) {
	in := &Envelope{
		ID: idA, RefID: idB, SrcID: idC, Trace: "abc123", Flags: 4, TS: 99, Raw: []byte("x"),
		Meta: map[string]string{"traceparent": "00-abc"}, Path: []Hop{{Gear: idB, Port: idC, Time: math.MaxInt64}},
	}
	m := must(in.Message())
	equal(t, "id", m.ID, idA)
	equal(t, "metadata", m.Meta, map[string]string{
		"traceparent": "00-abc", "trace_id": "abc123", "ref_flux_id": idB.String(),
		"flux_path": `[{"GearID":"` + idB.String() + `","PortID":"` + idC.String() + `","TSNano":9223372036854775807}]`,
	})
	equal(t, "the envelope's own metadata", len(in.Meta), 1)
	equal(t, "envelope", m.Envelope(false), in)

	changed := m.WithMeta(MetaTraceID, "def", MetaRefID, idC.String(), MetaPath, "[]")
	out := changed.Envelope(false)
	equal(t, "changed fields", []any{out.Trace, out.RefID, len(out.Path), out.Meta}, []any{"def", idC, 0, in.Meta})
}

func TestMetadataThatFitsNoFieldStaysMetadata(t *testing.T) {
	m := Message{Meta: map[string]string{MetaRefID: "order-7", MetaPath: "/tmp"}}
	equal(t, "metadata", m.Envelope(false).Meta, m.Meta)
}

func TestANewEnvelopeHasATraceAndATime(t *testing.T) {
	before := time.Now().UnixNano()
	e := (&Message{ID: idA}).Envelope(false)
	equal(t, "trace", e.Trace, "0190a0b0c0d07000800000000000000a")
	equal(t, "is stamped", e.TS >= before, true)
}

func TestAGearAnswersInKind(t *testing.T) {
	const card = `{"pan":"4111"}`
	fromData := Envelope{Data: object{"pan": "4111"}, Raw: []byte("0200 4111")}
	fromRaw := Envelope{Raw: []byte(card)}
	for name, c := range map[string]struct {
		in        Envelope
		body      string
		asData    bool
		data, raw string // raw is "" for null
	}{
		"unchanged data keeps its raw": {fromData, card, false, `{"pan": "4111"}`, "0200 4111"},
		"changed data drops it":        {fromData, `{"pan":"****"}`, false, `{"pan": "****"}`, ""},
		"numbers are CBOR numbers":     {fromData, `{"n":[1,-2,0.5,18446744073709551615]}`, false, `{"n": [1, -2, 0.5, 18446744073709551615]}`, ""},
		"data that became an array":    {fromData, `[1]`, false, "{}", `[1]`},
		"data that became text":        {fromData, `{"a":1} and more`, false, "{}", `{"a":1} and more`},
		"data that became null":        {fromData, `null`, false, "{}", `null`},
		"an empty object is a body":    {fromData, `{}`, false, "{}", `{}`},
		"no digit is lost":             {fromData, `{"n":123456789012345678901234}`, false, "{}", `{"n":123456789012345678901234}`},
		"no byte is lost":              {fromData, "{\"s\":\"\xff\"}", false, "{}", "{\"s\":\"\xff\"}"},
		"raw stays raw":                {fromRaw, card, false, "{}", card},
		"changed raw":                  {fromRaw, `{"pan":"****"}`, false, "{}", `{"pan":"****"}`},
		"an object as data":            {fromRaw, `{"pan":"****"}`, true, `{"pan": "****"}`, ""},
		"text cannot be data":          {fromRaw, "text", true, "{}", "text"},
	} {
		t.Run(name, func(t *testing.T) {
			lineage := NewLineage(must(overBus(&c.in).Message()), "mask", 1)
			m := lineage.Message(0, &Output{Body: []byte(c.body)})
			out := m.Envelope(c.asData)
			equal(t, "data", wireFields(out)["data"], c.data)
			equal(t, "raw", string(out.Raw), c.raw)
			equal(t, "raw is null", out.Raw == nil, c.raw == "")
		})
	}
}

func TestValuesThatAGearLeavesInPlaceKeepTheirTypes(t *testing.T) {
	const body = `{"v":%s,"n":2}`
	for _, c := range []struct {
		value        any
		edited, want string
	}{
		{[]byte{0xff}, `"/w=="`, `h'ff'`},
		{[]byte{0xff}, `"/g=="`, `"/g=="`},
		{[]any{"/w==", object{"a": []byte{0xff}}}, `["/w==",{"a":"/w=="},"/w=="]`, `["/w==", {"a": h'ff'}, "/w=="]`},
		{2.0, `2`, `2.0`},
		{2.0, `3`, `3`},
		{1e30, `1e+30`, `1.0e+30`},
		{new(big.Int).Lsh(big.NewInt(1), 70), `1180591620717411303424`, `1180591620717411303424`},
		{time.Unix(1, 0).UTC(), `"1970-01-01T00:00:01Z"`, `0("1970-01-01T00:00:01Z")`},
		{time.Unix(1, 0).UTC(), `"soon"`, `"soon"`},
		{cbor.Tag{Number: 37, Content: []byte{0xff}}, `{"Content":"/w==","Number":37}`, `37(h'ff')`},
		{map[any]any{55: []byte{0xff}, 2: "4111"}, `{"55":"/w=="}`, `{55: h'ff'}`},
		{map[any]any{2: "4111"}, `{"2":4}`, `{2: 4}`},
		{map[any]any{2: "4111"}, `{"3":4}`, `{"3": 4}`},
	} {
		m := must(overBus(&Envelope{Data: object{"v": c.value, "n": 1}}).Message())
		m.Body = fmt.Appendf(nil, body, c.edited)
		equal(t, c.edited, must(cbor.Diagnose(must(envelopeMode.Marshal(overBus(m.Envelope(false)).Data["v"])))), c.want)
	}
}

func TestByteFieldsCrossFramesBothWays(t *testing.T) {
	overPipe := func(f Frame) Frame { return must(ParseFrame(must(AppendFrame(nil, f))[4:])) }
	in := must((&Envelope{Data: object{"a": []byte{0xff}, "b": "/w=="}}).Message())
	items := overPipe(&Deliver{Items: []Item{{Message: in}, {Message: Message{Body: in.Body}}, {Message: in}}}).(*Deliver).Items
	equal(t, "delivered", []string{items[0].ByteFields(), items[1].ByteFields(), items[2].ByteFields()}, []string{`{"a":true}`, "", `{"a":true}`})

	// The body is the same, so only the gear's word tells that the two have changed places.
	result := overPipe(&Result{Answers: []Answer{{Outputs: []Output{{Port: PortOut, Body: in.Body, ByteFields: `{"b":true}`}}}}})
	lineage := NewLineage(in, "swap", 1)
	out := lineage.Message(0, &result.(*Result).Answers[0].Outputs[0])
	equal(t, "data", out.Envelope(false).Data, object{"a": "/w==", "b": []byte{0xff}})
}

func TestAnObjectPastTheDecodersLimitsLeavesAsRaw(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth) }
	for body, asData := range map[string]bool{
		nested(MaxNesting - 1):                            true, // The envelope itself is one level.
		nested(MaxNesting):                                false,
		`{"a":[` + strings.Repeat("0,", MaxItems) + `0]}`: false,
	} {
		e := overBus((&Message{Body: []byte(body)}).Envelope(true))
		equal(t, "is data", len(e.Data) > 0, asData)
		equal(t, "body is whole", string(must(e.Message()).Body) == body, true)
	}
}

func TestEnvelopesPassThroughAMessageUnchanged(t *testing.T) {
	values := rapid.OneOf(rapid.String().AsAny(), rapid.Int64().AsAny(), rapid.Float64().AsAny(), bodies.AsAny())
	rapid.Check(t, func(t *rapid.T) {
		in := overBus(&Envelope{
			ID: uuids.Draw(t, "id"), RefID: uuids.Draw(t, "ref"), SrcID: uuids.Draw(t, "src"),
			Trace: rapid.StringMatching(`[0-9a-f]{32}`).Draw(t, "trace"), Meta: metas.Draw(t, "meta"),
			Data: rapid.MapOfN(rapid.String(), values, 0, 3).Draw(t, "data"), Flags: rapid.Uint64().Draw(t, "flags"),
			Raw: bodies.Draw(t, "raw"), TS: rapid.Int64Min(1).Draw(t, "ts"),
			Path: append([]Hop(nil), rapid.SliceOfN(rapid.Make[Hop](), 0, 3).Draw(t, "path")...),
		})
		m := must(in.Message())
		equal(t, "envelope", overBus(m.Envelope(false)), in)
	})
}

// checkEnvelope holds of any bytes: they are refused, or give an envelope that can be sent on.
func checkEnvelope(t *testing.T, data []byte) {
	var e *Envelope
	var err error
	allocatesLinearly(t, data, func() { e, err = ParseEnvelope(data) })
	if err != nil {
		return
	}
	m, err := e.Message()
	if err != nil {
		return
	}
	fields := slices.Sorted(maps.Keys(wireFields(m.Envelope(false))))
	equal(t, "keys", strings.Join(fields, " "), "data flags id meta path raw ref_id src_id trace ts")
	m.Body = append(slices.Clip(m.Body), ' ')
	equal(t, "id", overBus(m.Envelope(true)).ID, e.ID)
}

func FuzzParseEnvelope(f *testing.F) {
	for _, v := range vectors().Envelopes {
		f.Add(v.bytes())
	}
	f.Fuzz(checkEnvelope)
}

func TestOddItemsAnywhereInAnEnvelope(t *testing.T) {
	for _, v := range vectors().Envelopes {
		if v.Canonical {
			eachWithAnOddity(v.bytes(), func(data []byte) { checkEnvelope(t, data) })
		}
	}
}
