// Package msgpackdoc turns MessagePack into a document and back.
package msgpackdoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// maxDepth is that of encoding/json.
const maxDepth = 10_000

// Parse reads the first value of data. Keys have to be strings. Numbers are int64, float64, or uint64 if they need it.
func Parse(data []byte) (any, error) {
	return read(msgpack.NewDecoder(bytes.NewReader(data)), 0)
}

// read walks arrays and maps itself: the library allocates whatever length a header claims, and nests without end.
func read(d *msgpack.Decoder, depth int) (any, error) {
	code, err := d.PeekCode()
	switch {
	case err != nil:
		return nil, err
	case depth > maxDepth:
		return nil, errors.New("msgpack: nested too deeply")
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		return readArray(d, depth+1)
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		return readMap(d, depth+1)
	case msgpcode.IsBin(code):
		text, err := d.DecodeString()
		return []byte(text), err
	case code == msgpcode.Float:
		// Widened by its digits, so that 0.1 stays 0.1.
		f, err := d.DecodeFloat32()
		wide, _ := strconv.ParseFloat(strconv.FormatFloat(float64(f), 'g', -1, 32), 64)
		return wide, err
	}
	v, err := d.DecodeInterfaceLoose()
	if n, ok := v.(uint64); ok && n <= math.MaxInt64 {
		return int64(n), err
	}
	return v, err
}

func readArray(d *msgpack.Decoder, depth int) (any, error) {
	n, err := d.DecodeArrayLen()
	if err != nil {
		return nil, err
	}
	items := []any{}
	for range n {
		item, err := read(d, depth)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func readMap(d *msgpack.Decoder, depth int) (any, error) {
	n, err := d.DecodeMapLen()
	if err != nil {
		return nil, err
	}
	fields := map[string]any{}
	for range n {
		key, err := d.DecodeString()
		if err != nil {
			return nil, err
		}
		fields[key], err = read(d, depth)
		if err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// Format writes doc with its keys in order. A json.Number is written as the shortest integer that holds it, or a float.
func Format(doc any) ([]byte, error) {
	var out bytes.Buffer
	if err := write(msgpack.NewEncoder(&out), doc); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

func write(e *msgpack.Encoder, v any) error {
	switch v := v.(type) {
	case json.Number:
		return writeNumber(e, v)
	case []any:
		err := e.EncodeArrayLen(len(v))
		for _, item := range v {
			err = errors.Join(err, write(e, item))
		}
		return err
	case map[string]any:
		err := e.EncodeMapLen(len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			err = errors.Join(err, e.EncodeString(key), write(e, v[key]))
		}
		return err
	}
	return e.Encode(v)
}

func writeNumber(e *msgpack.Encoder, n json.Number) error {
	if i, err := n.Int64(); err == nil {
		return e.EncodeInt(i)
	}
	if u, err := strconv.ParseUint(string(n), 10, 64); err == nil {
		return e.EncodeUint(u)
	}
	f, err := n.Float64()
	if err != nil {
		return err
	}
	return e.EncodeFloat64(f)
}
