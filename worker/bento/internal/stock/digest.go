package stock

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
)

// A mapping that runs for each message costs the engine as much as a user's own. So where messages go side by
// side, their bodies cross bare, and all else about them in one piece: as heads on the way there, and as a digest back.

const (
	// indexKey holds a message's place in the batch that it came in.
	indexKey = "gearbox_index"
	number   = `meta ` + indexKey + ` = batch_index()`

	headsKey = "gearbox_heads"
	// takeHeads runs once for a request. It drops the HTTP headers, which each message would copy.
	takeHeads = `let end = content().index_of("\n")
let heads = content().slice(0, $end).parse_json(use_number: true)
meta = deleted()
meta ` + headsKey + ` = if $heads == null { deleted() } else if $heads.index(1) == null { $heads.index(0) } else {
  $heads.index(0).enumerated().map_each(head -> head.value.assign($heads.index(1).index(head.index).map_each(raw -> raw.value.decode("base64").string())))
}
root = content().slice($end + 1)`
	giveHead = `meta = if @` + headsKey + ` != null { @` + headsKey + `.index(batch_index()) }`
)

// appendHeads appends a line of JSON: the metadata of all messages, and that which JSON would spoil.
func appendHeads(buf []byte, messages []Message) []byte {
	if !slices.ContainsFunc(messages, func(m Message) bool { return len(m.Meta) > 0 }) {
		return append(buf, "null\n"...)
	}
	plain := make([]any, len(messages))
	var raw []any
	for i := range messages {
		var spoilt map[string]any
		plain[i], spoilt = splitMeta(messages[i].Meta, spoiltByJSON)
		if spoilt == nil {
			continue
		}
		if raw == nil {
			raw = slices.Repeat([]any{map[string]any{}}, len(messages))
		}
		raw[i] = spoilt
	}
	heads := []any{plain, nil}
	if raw != nil {
		heads[1] = raw
	}
	return append(appendJSON(buf, heads), '\n')
}

// A digest's lines are the indexes, the metadata and that which JSON would spoil, each a JSON array or empty, and then one for each failure.
const (
	digestIndexes = `${! metadata("` + indexKey + `").from_all().format_json(no_indent: true) }`
	digestMeta    = `${! metadata().from_all().(all -> all.format_json(no_indent: true).catch(
  all.map_each(meta -> meta.format_json().(json -> meta).catch(meta.map_each(m -> m.value.string()))).format_json(no_indent: true)
).(json -> "%s\n%s".format(json, if json.contains("\\ufffd") || all.any(meta -> meta.values().any(value -> value.type() == "bytes")) {
  all.map_each(meta -> meta.filter(m -> ["bytes", "string"].contains(m.value.type())).map_each(m -> m.value.encode("base64"))).format_json(no_indent: true)
} else { "" }))) }`
	digestFailures = `${! (if errored() { "%v\t%q\t%q\n".format(batch_index(), error(), error_source_path().or("")) } else { "" }).from_all().join("") }`
)

// digest returns the processor that puts a digest before a batch. Without numbered, a message's index is its place there.
func digest(numbered, withMeta bool) object {
	indexes, meta := "", "\n"
	if withMeta {
		meta = digestMeta // That has the indexes.
	} else if numbered {
		indexes = digestIndexes
	}
	return object{"insert_part": object{"index": 0, "content": indexes + "\n" + meta + "\n" + digestFailures}}
}

// parseDigested reads an archive of a digest and the bodies that it tells of. Its error quotes no payload.
func parseDigested(archive []byte) ([]Message, error) {
	parts, err := splitArchive(archive)
	if len(parts) == 0 {
		return nil, err
	}
	messages := make([]Message, len(parts)-1)
	for i := range messages {
		messages[i] = Message{Body: parts[i+1], Index: i}
	}
	lines := bytes.SplitN(parts[0], []byte("\n"), 4)
	if len(lines) < 4 || !readIndexes(messages, lines[0]) || !readMeta(messages, lines[1], lines[2]) || !readFailures(messages, lines[3]) {
		return nil, errGarbled
	}
	return messages, nil
}

func readIndexes(messages []Message, line []byte) (ok bool) {
	if len(line) == 0 {
		return true
	}
	var indexes []uint32
	if json.Unmarshal(line, &indexes) != nil || len(indexes) != len(messages) {
		return false
	}
	for i, index := range indexes {
		messages[i].Index = int(index)
	}
	return true
}

func readMeta(messages []Message, plain, spoilt []byte) (ok bool) {
	if len(plain) == 0 {
		return true
	}
	all, _ := fastjson.Decode(plain, func(string) bool { return true }).([]any)
	if all == nil && decodeJSON(plain, &all) != nil { // The quick decoder declines what is unusual.
		return false
	}
	var raw []map[string][]byte
	if len(all) != len(messages) || (len(spoilt) > 0 && (json.Unmarshal(spoilt, &raw) != nil || len(raw) != len(all))) {
		return false
	}
	for i := range all {
		meta, _ := all[i].(map[string]any)
		if meta == nil {
			return false
		}
		if index, numbered := meta[indexKey].(json.Number); numbered {
			place, err := strconv.ParseUint(string(index), 10, 31)
			if err != nil {
				return false
			}
			messages[i].Index = int(place)
			delete(meta, indexKey)
		}
		messages[i].Meta = meta
	}
	for i, values := range raw {
		for key, value := range values {
			messages[i].Meta[key] = string(value)
		}
	}
	return true
}

func readFailures(messages []Message, lines []byte) (ok bool) {
	for line := range bytes.Lines(lines) {
		fields := bytes.Split(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"))
		place, err := strconv.Atoi(string(fields[0]))
		if err != nil || len(fields) != 3 || place < 0 || place >= len(messages) {
			return false
		}
		if messages[place].Failure, err = parseFailure(string(fields[1]), string(fields[2])); err != nil {
			return false
		}
	}
	return true
}
