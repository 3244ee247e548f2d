package stock

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
)

// Messages cross as the engine's "binary" archive: a count, then each part with its length, all
// 4 bytes big-endian. Where each batch goes through by itself, a part is a line of header and the body.
// This file has both ends of that, one in Go and one in Bloblang.

// Message is a message on the bridge.
type Message struct {
	Body []byte
	Meta map[string]any
	// Failure is nil unless the message is marked as failed.
	Failure *Failure
	// Index, from the engine, is its place in its batch.
	Index int
}

// Failure is the error that a message is marked with.
type Failure struct {
	Text string
	// Path is that of the processor that failed, in the engine's own terms.
	Path string
	// Carried is set where the message has come back with the error that it went with.
	Carried bool
	// Inherited is set, on the way there, for an earlier gear's failure.
	Inherited bool
}

// To the engine, the header is JSON: metadata, that which needs care, and the error. A mark goes before it.
var (
	header = `content().slice(1, content().index_of("\n")).parse_json(use_number: true)`
	// A mapping that throws changes nothing else, so this is a step of its own.
	markFailed = `root = if content().index(0) != 32 { throw("` + rewrite.Carried + `" + content().slice(0, 1).string() + ` + header + `.index(2)) }`
	unpack     = `let header = ` + header + `
meta = if $header.index(1) == null { $header.index(0) } else {
  $header.index(0).assign($header.index(1).map_each(raw -> if raw.value.type() == "number" { raw.value + 0 } else { raw.value.decode("base64").string() }))
}
root = content().slice(content().index_of("\n") + 1)`
)

// From the engine, the header's fields are apart by tabs: index, metadata, the
// metadata that JSON would spoil, and for a failed message the error and its path.
const (
	failureFields = `if errored() { "\t%q\t%q".format(error(), error_source_path().or("")) } else { "" }`
	pack          = `let json = @.format_json(no_indent: true).catch(@.map_each(m -> m.value.string()).format_json(no_indent: true))
let spoilt = $json.contains("\\ufffd")
let raw = @.filter(m -> m.value.type() == "bytes" || ($spoilt && m.value.type() == "string"))
root = "%v\t%s\t%s%s\n%s".format(batch_index(), $json,
  if $raw.length() > 0 { $raw.map_each(m -> m.value.encode("base64")).format_json(no_indent: true) } else { "" },
  ` + failureFields + `, content())`
)

// appendArchive appends an archive of n parts, each of which part appends.
func appendArchive(buf []byte, n int, part func(buf []byte, i int) []byte) []byte {
	buf = binary.BigEndian.AppendUint32(buf, uint32(n))
	for i := range n {
		start := len(buf) + 4
		buf = part(append(buf, 0, 0, 0, 0), i)
		binary.BigEndian.PutUint32(buf[start-4:], uint32(len(buf)-start))
	}
	return buf
}

// A sorter tells the metadata values that cannot cross as they are, and makes what crosses for them.
type sorter func(value any) (made any, apart bool)

func appendBatch(buf []byte, batch []Message, apart sorter) []byte {
	return appendArchive(buf, len(batch), func(buf []byte, i int) []byte { return batch[i].appendTo(buf, apart) })
}

func (m *Message) appendTo(buf []byte, apart sorter) []byte {
	mark, failure := " ", ""
	if m.Failure != nil {
		if mark, failure = rewrite.OwnMark, m.Failure.Text; m.Failure.Inherited {
			mark = rewrite.InheritedMark
		}
	}
	plain, raw := splitMeta(m.Meta, apart)
	header := []any{plain, nil, failure}
	if raw != nil {
		header[1] = raw
	}
	return append(append(appendJSON(append(buf, mark...), header), '\n'), m.Body...)
}

// appendJSON takes what splitMeta has made, which can all be encoded.
func appendJSON(buf []byte, value any) []byte {
	if encoded, ok := fastjson.Append(buf, value); ok {
		return encoded
	}
	text, _ := json.Marshal(value) // It is very deep.
	return append(buf, text...)
}

// splitMeta returns the values that can cross as they are, and what apart has made of the others, or nil.
func splitMeta(meta map[string]any, apart sorter) (plain, others map[string]any) {
	plain = make(map[string]any, len(meta))
	for key, value := range meta {
		if made, isApart := apart(value); !isApart {
			plain[key] = value
		} else if others == nil {
			others = map[string]any{key: made}
		} else {
			others[key] = made
		}
	}
	return plain, others
}

// spoiltByJSON returns as bytes a value that JSON cannot hold.
func spoiltByJSON(value any) (asBytes any, spoilt bool) {
	switch value := value.(type) {
	case []byte:
		return append([]byte{}, value...), true // Nil would become null.
	case string:
		if utf8.ValidString(value) {
			return nil, false
		}
		return []byte(value), true
	}
	if _, err := json.Marshal(value); err != nil {
		return fmt.Append(nil, value), true
	}
	return nil, false
}

// needsCare is spoiltByJSON for an output, and sets numbers apart too. The engine reads those as digits,
// which a connector's client library may not know what to do with, until it has done a sum with them.
func needsCare(value any) (made any, apart bool) {
	switch number := value.(type) {
	case int, int32, int64, uint32:
		return value, true
	case uint64:
		return value, number <= math.MaxInt64
	case float64:
		if !math.IsNaN(number) && !math.IsInf(number, 0) {
			return value, true
		}
	case json.Number:
		if _, err := number.Int64(); err == nil {
			return value, true
		}
		_, err := number.Float64()
		return value, err == nil && strings.ContainsAny(string(number), ".eE") // A larger integer would lose digits.
	}
	return spoiltByJSON(value)
}

var errGarbled = errors.New("the engine sent what the bridge cannot read")

// splitArchive returns the parts of an archive. No bytes at all are no parts.
func splitArchive(archive []byte) (parts [][]byte, err error) {
	if len(archive) == 0 {
		return nil, nil
	} else if len(archive) < 4 {
		return nil, errGarbled
	}
	count, rest := int(binary.BigEndian.Uint32(archive)), archive[4:]
	parts = make([][]byte, 0, min(count, len(rest)/4))
	for len(rest) >= 4 && int(binary.BigEndian.Uint32(rest)) <= len(rest)-4 {
		end := 4 + int(binary.BigEndian.Uint32(rest))
		parts, rest = append(parts, rest[4:end:end]), rest[end:]
	}
	if len(parts) != count || len(rest) > 0 {
		return nil, errGarbled
	}
	return parts, nil
}

func parseMessage(part []byte) (m Message, err error) {
	line, body, whole := bytes.Cut(part, []byte("\n"))
	var fields [5][]byte
	for i := range fields {
		fields[i], line, _ = bytes.Cut(line, []byte("\t"))
	}
	m.Body = body
	if m.Index, err = strconv.Atoi(string(fields[0])); err == nil && len(fields[1]) > 0 {
		m.Meta, err = parseMeta(fields[1], fields[2])
	}
	if err == nil && len(fields[3]) > 0 {
		m.Failure, err = parseFailure(string(fields[3]), string(fields[4]))
	}
	if err != nil || !whole || m.Index < 0 {
		return m, errGarbled // The cause could quote a payload.
	}
	return m, nil
}

func parseMeta(plain, spoilt []byte) (meta map[string]any, err error) {
	var raw map[string][]byte
	if err = decodeJSON(plain, &meta); len(spoilt) > 0 {
		err = errors.Join(err, json.Unmarshal(spoilt, &raw))
	}
	if err != nil || meta == nil {
		return nil, errGarbled
	}
	for key, value := range raw {
		meta[key] = string(value)
	}
	return meta, nil
}

// decodeJSON keeps the digits of numbers.
func decodeJSON(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

func parseFailure(quotedText, quotedPath string) (*Failure, error) {
	text, textErr := strconv.Unquote(quotedText)
	path, pathErr := strconv.Unquote(quotedPath)
	// A processor that fails anew may quote the error before.
	carried := strings.Contains(text, rewrite.Carried) && !listPath.MatchString(path) && !strings.Contains(path, "_resources")
	return &Failure{Text: rewrite.Uncarried(text), Path: path, Carried: carried}, errors.Join(textErr, pathErr)
}
