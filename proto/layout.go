package proto

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

// Every message on a guaranteed wire has an envelope and metadata of its own, and
// reflection over them cost as much as storing it. The usual shapes are laid out
// here by hand. Any other goes to the CBOR library, which also words all errors.

// appendUsual lays out an envelope that has no data, and whose text is all UTF-8.
func (e *Envelope) appendUsual(dst []byte) []byte {
	dst = appendBytes(appendText(append(dst, majorMap|10), "id"), e.ID[:])
	dst = appendBytes(appendText(dst, "ref_id"), e.RefID[:])
	dst = appendBytes(appendText(dst, "src_id"), e.SrcID[:])
	dst = appendText(appendText(dst, "trace"), e.Trace)
	dst = appendTextMap(appendText(dst, "meta"), e.Meta)
	dst = append(appendText(dst, "data"), majorMap)
	dst = appendHead(appendText(dst, "flags"), majorUint, e.Flags)
	if dst = appendText(dst, "raw"); e.Raw == nil {
		dst = append(dst, cborNull)
	} else {
		dst = appendBytes(dst, e.Raw)
	}
	if dst = appendText(dst, "path"); e.Path == nil {
		dst = append(dst, cborNull)
	} else {
		dst = appendHead(dst, majorArray, uint64(len(e.Path)))
	}
	for i := range e.Path {
		hop := &e.Path[i]
		dst = appendBytes(appendText(append(dst, majorMap|3), "g"), hop.Gear[:])
		dst = appendBytes(appendText(dst, "p"), hop.Port[:])
		dst = appendInt(appendText(dst, "t"), hop.Time)
	}
	return appendInt(appendText(dst, "ts"), e.TS)
}

// usualSize is room enough for appendUsual.
func (e *Envelope) usualSize() int {
	const fixed, perHop, perEntry = 144, 50, 10
	body := Message{Body: e.Raw, Meta: e.Meta}
	return fixed + len(e.Trace) + body.Size() + perEntry*len(e.Meta) + perHop*len(e.Path)
}

func appendInt(dst []byte, n int64) []byte {
	if n < 0 {
		return appendHead(dst, majorNegative, uint64(^n))
	}
	return appendHead(dst, majorUint, uint64(n))
}

// appendTextMap writes the keys in CBOR's deterministic order.
func appendTextMap(dst []byte, entries map[string]string) []byte {
	keys := make([]string, 0, 16)
	for key := range entries {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	dst = appendHead(dst, majorMap, uint64(len(keys)))
	for _, key := range keys {
		dst = appendText(appendText(dst, key), entries[key])
	}
	return dst
}

// parseUsualEnvelope reads what appendUsual writes. It returns nil for anything else.
func parseUsualEnvelope(data []byte) *Envelope {
	c := cursor{rest: data}
	c.expect(c.head(majorMap) == 10)
	e := &Envelope{ID: c.key("id").uuid(), RefID: c.key("ref_id").uuid(), SrcID: c.key("src_id").uuid()}
	e.Trace, e.Meta = c.key("trace").text(), c.key("meta").textMap()
	c.expect(c.key("data").head(majorMap) == 0)
	e.Data, e.Flags, e.Raw = map[string]any{}, c.key("flags").head(majorUint), c.key("raw").span(majorBytes)
	hops := c.key("path").head(majorArray)
	if c.expect(hops <= MaxHops); c.lost {
		return nil
	}
	e.Path = make([]Hop, hops)
	for i := range e.Path {
		c.expect(c.head(majorMap) == 3)
		e.Path[i] = Hop{Gear: c.key("g").uuid(), Port: c.key("p").uuid(), Time: c.key("t").time()}
	}
	if e.TS = c.key("ts").time(); c.lost || len(c.rest) > 0 {
		return nil
	}
	return e
}

// itemRun is what the short form of an item inherits from the last long one.
type itemRun struct {
	port, note string
	meta       map[string]string
	// rawMeta is meta as it came, if that is known. A long form that repeats it shares the map.
	rawMeta raw
}

// cutUsualItem reads the map form of an item that has a body, a port, and then any of meta, note, joins and again, in that order.
func (r raw) cutUsualItem(item *Item, run *itemRun) (rest raw, ok bool) {
	c, next := cursor{rest: r}, itemRun{port: run.port}
	fields := c.head(majorMap)
	if fields < 2 {
		return nil, false
	}
	body := c.key("body").span(majorBytes)
	if port := c.key("port").span(majorText); string(port) != next.port {
		c.expect(utf8.Valid(port))
		next.port = string(port)
	}
	fields -= 2
	if c.optionalKey("meta", &fields) {
		if start := c.rest; run.rawMeta != nil && bytes.HasPrefix(start, run.rawMeta) {
			next.meta, next.rawMeta, c.rest = run.meta, run.rawMeta, start[len(run.rawMeta):]
		} else {
			next.meta = c.textMap()
			next.rawMeta = start[:len(start)-len(c.rest)]
		}
	}
	if c.optionalKey("note", &fields) {
		next.note = run.note
		if note := c.span(majorBytes); string(note) != next.note {
			next.note = string(note)
		}
	}
	joins := c.optionalKey("joins", &fields) && c.isTrue()
	again := c.optionalKey("again", &fields) && c.isTrue()
	if c.lost || fields > 0 {
		return nil, false
	}
	item.Body, item.Joins, item.Again, *run = body, joins, again, next
	return c.rest, true
}

// cursor reads CBOR that may be anything. Once that is not as expected, it is lost, and reads zeros.
type cursor struct {
	rest raw
	lost bool
}

func (c *cursor) expect(holds bool) { c.lost = c.lost || !holds }

func (c *cursor) head(major byte) uint64 {
	if c.expect(len(c.rest) > 0 && c.rest.major() == major); c.lost {
		return 0
	}
	info := c.rest[0] & 0x1f
	if c.expect(info < 24 || info < 28 && len(c.rest) > 1<<(info-24)); c.lost {
		return 0
	}
	n, rest, _ := c.rest.cutHead()
	c.rest = rest
	return n
}

func (c *cursor) span(major byte) (span []byte) {
	n := c.head(major)
	if c.expect(n <= uint64(len(c.rest))); !c.lost {
		span, c.rest = c.rest[:n:n], c.rest[n:]
	}
	return span
}

func (c *cursor) key(name string) *cursor {
	c.expect(string(c.span(majorText)) == name)
	return c
}

// optionalKey reads the next key of a map with so many fields left, if that key is name.
func (c *cursor) optionalKey(name string, left *uint64) bool {
	ahead := *c
	if *left == 0 || ahead.key(name).lost {
		return false
	}
	*c = ahead
	*left--
	return true
}

func (c *cursor) isTrue() bool {
	c.expect(len(c.rest) > 0 && c.rest[0] == cborTrue)
	if !c.lost {
		c.rest = c.rest[1:]
	}
	return !c.lost
}

func (c *cursor) text() string {
	text := c.span(majorText)
	c.expect(utf8.Valid(text))
	return string(text)
}

func (c *cursor) uuid() (id UUID) {
	span := c.span(majorBytes)
	c.expect(len(span) == len(id))
	copy(id[:], span)
	return id
}

func (c *cursor) time() int64 {
	n := c.head(majorUint)
	c.expect(n <= math.MaxInt64)
	return int64(n)
}

func (c *cursor) textMap() map[string]string {
	const most = 256
	n := c.head(majorMap)
	if c.expect(n <= most); c.lost {
		return nil
	}
	entries := make(map[string]string, n)
	for ; n > 0 && !c.lost; n-- {
		key := c.text()
		entries[key] = c.text()
	}
	return entries
}

// pathJSON returns hops as they stand in MetaPath.
func pathJSON(hops []Hop) string {
	text := make([]byte, 0, 256)
	for i := range hops {
		text = append(text, "[,"[min(i, 1)])
		text = hops[i].Gear.appendDashed(append(text, `{"GearID":"`...))
		text = hops[i].Port.appendDashed(append(text, `","PortID":"`...))
		text = append(strconv.AppendInt(append(text, `","TSNano":`...), hops[i].Time, 10), '}')
	}
	return string(append(text, ']'))
}

func (u UUID) appendDashed(dst []byte) []byte {
	for _, part := range [...][]byte{u[:4], u[4:6], u[6:8], u[8:10]} {
		dst = append(hex.AppendEncode(dst, part), '-')
	}
	return hex.AppendEncode(dst, u[10:])
}

// sharedMeta holds the metadata that one frame's outputs have had, by its
// bytes. A gear that sets a key mostly sets one of a few values.
type sharedMeta map[string]map[string]string

// cutUsualOutput reads the map form of an output that has metadata, and perhaps a body and a port before it.
func (r raw) cutUsualOutput(o *Output, shared sharedMeta) (rest raw, ok bool) {
	c, out := cursor{rest: r}, Output{Port: o.Port, Unchanged: true}
	fields := c.head(majorMap)
	key := c.span(majorText)
	if string(key) == "body" {
		out.Body, out.Unchanged, key, fields = c.span(majorBytes), false, c.span(majorText), fields-1
	}
	if string(key) == "port" {
		out.Port, key, fields = cmp.Or(c.text(), o.Port), c.span(majorText), fields-1
	}
	c.expect(string(key) == "meta" && fields == 1)
	meta := c
	for n := 2 * c.head(majorMap); n > 0 && !c.lost; n-- {
		c.span(majorText)
	}
	if c.lost {
		return nil, false
	}
	text := meta.rest[:len(meta.rest)-len(c.rest)]
	if out.Meta = shared[string(text)]; out.Meta == nil {
		if out.Meta = meta.textMap(); meta.lost {
			return nil, false
		} else if len(shared) < 32 {
			shared[string(text)] = out.Meta
		}
	}
	*o = out
	return c.rest, true
}
