package proto

import (
	"encoding/binary"
	"maps"
	"math"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

// The three frames that carry traffic are laid out here by hand, so that a body
// is copied once and no reflection runs for each message. All else goes through
// the CBOR library.

// CBOR major types, and the simple values that the batch frames use.
const (
	majorUint     = 0 << 5
	majorNegative = 1 << 5
	majorBytes    = 2 << 5
	majorText     = 3 << 5
	majorArray    = 4 << 5
	majorMap      = 5 << 5
	cborTrue      = 0xf5
	cborNull      = 0xf6
)

var encMode = must(cbor.EncOptions{
	Sort:          cbor.SortCoreDeterministic,
	NilContainers: cbor.NilContainerAsEmpty,
}.EncMode())

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// AppendFrame appends f as it travels: a 4-byte big-endian length, then one CBOR item.
func AppendFrame(dst []byte, f Frame) ([]byte, error) {
	start := len(dst)
	dst = appendText(append(dst, 0, 0, 0, 0, majorArray|2), f.Kind())
	switch f := f.(type) {
	case *Deliver:
		dst = appendItems(dst, f.ID, f.Items, nil, f.Refusable)
	case *Emit:
		dst = appendItems(dst, f.ID, f.Items, f.Keep, false)
	case *Result:
		dst = appendResult(dst, f)
	default:
		fields, err := encMode.Marshal(f)
		if err != nil {
			return dst[:start], err
		}
		dst = append(dst, fields...)
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst, nil
}

func appendItems(dst []byte, id uint64, items []Item, keep map[string][]byte, refusable bool) []byte {
	hasIDs := false
	for i := 0; i < len(items) && !hasIDs; i++ {
		hasIDs = !items[i].ID.IsZero()
	}
	dst = appendHead(dst, majorMap, 2+count(hasIDs)+count(len(keep) > 0)+count(refusable))
	dst = appendHead(appendText(dst, "id"), majorUint, id)
	if hasIDs {
		dst = appendHead(appendText(dst, "flux_ids"), majorBytes, uint64(len(items)*len(UUID{})))
		for i := range items {
			dst = append(dst, items[i].ID[:]...)
		}
	}
	if refusable {
		dst = append(appendText(dst, "refusable"), cborTrue)
	}
	if len(keep) > 0 {
		dst = appendValue(appendText(dst, "keep"), keep)
	}
	dst = appendHead(appendText(dst, "messages"), majorArray, uint64(len(items)))
	for i := range items {
		item := &items[i]
		if i > 0 && item.isBareAfter(&items[i-1]) {
			dst = appendBytes(dst, item.Body)
			continue
		}
		dst = appendHead(dst, majorMap, 2+count(len(item.Meta) > 0)+count(item.Note != "")+count(item.Joins)+
			count(item.Again)+count(item.Progress != nil)+count(item.Failure != nil)+count(item.CameAsData()))
		dst = appendBytes(appendText(dst, "body"), item.Body)
		dst = appendText(appendText(dst, "port"), item.Port)
		if len(item.Meta) > 0 {
			dst = appendMeta(dst, item.Meta)
		}
		if item.Note != "" {
			dst = append(appendHead(appendText(dst, "note"), majorBytes, uint64(len(item.Note))), item.Note...)
		}
		if item.Joins {
			dst = append(appendText(dst, "joins"), cborTrue)
		}
		if item.CameAsData() {
			dst = appendText(appendText(dst, "bytes"), item.ByteFields())
		}
		if item.Again {
			dst = append(appendText(dst, "again"), cborTrue)
		}
		if item.Failure != nil {
			dst = appendValue(appendText(dst, "failure"), item.Failure)
		}
		if item.Progress != nil {
			dst = appendBytes(appendText(dst, "progress"), item.Progress)
		}
	}
	return dst
}

// isBareAfter reports whether the item has only a body and what the short form inherits.
func (i *Item) isBareAfter(before *Item) bool {
	return i.Failure == nil && !i.Again && !i.Joins && i.Progress == nil && !i.CameAsData() &&
		i.Port == before.Port && i.Note == before.Note && SameMeta(i.Meta, before.Meta)
}

func appendResult(dst []byte, r *Result) []byte {
	port := PortOut
	for i := range r.Answers {
		if outputs := r.Answers[i].Outputs; len(outputs) > 0 {
			port = outputs[0].Port
			break
		}
	}
	dst = appendHead(dst, majorMap, 2+count(port != PortOut))
	dst = appendHead(appendText(dst, "id"), majorUint, r.ID)
	if port != PortOut {
		dst = appendText(appendText(dst, "port"), port)
	}
	dst = appendHead(appendText(dst, "answers"), majorArray, uint64(len(r.Answers)))
	for i := range r.Answers {
		switch a := &r.Answers[i]; {
		case a.Failure != nil:
			dst = appendHead(dst, majorMap, 1+count(len(a.Outputs) > 0))
			dst = appendValue(appendText(dst, "failure"), a.Failure)
			if len(a.Outputs) > 0 {
				dst = appendOutputs(appendText(dst, "outputs"), a.Outputs, port)
			}
		case len(a.Outputs) == 1 && a.Outputs[0].isBare(port):
			dst = appendOutput(dst, &a.Outputs[0], port)
		default:
			dst = appendOutputs(dst, a.Outputs, port)
		}
	}
	return dst
}

func (o *Output) isBare(framePort string) bool {
	return o.Meta == nil && o.ByteFields == "" && o.Port == framePort
}

func appendOutputs(dst []byte, outputs []Output, framePort string) []byte {
	dst = appendHead(dst, majorArray, uint64(len(outputs)))
	for i := range outputs {
		dst = appendOutput(dst, &outputs[i], framePort)
	}
	return dst
}

func appendOutput(dst []byte, o *Output, framePort string) []byte {
	if o.isBare(framePort) {
		if o.Unchanged {
			return append(dst, cborNull)
		}
		return appendBytes(dst, o.Body)
	}
	dst = appendHead(dst, majorMap, count(!o.Unchanged)+count(o.Port != framePort)+count(o.Meta != nil)+count(o.ByteFields != ""))
	if !o.Unchanged {
		dst = appendBytes(appendText(dst, "body"), o.Body)
	}
	if o.Port != framePort {
		dst = appendText(appendText(dst, "port"), o.Port)
	}
	if o.Meta != nil {
		dst = appendMeta(dst, o.Meta)
	}
	if o.ByteFields != "" {
		dst = appendText(appendText(dst, "bytes"), o.ByteFields)
	}
	return dst
}

func appendMeta(dst []byte, meta map[string]string) []byte {
	return appendTextMap(appendText(dst, "meta"), textMeta(meta))
}

// SameMeta reports whether two messages have equal metadata. It is at once true
// of neighbours that share one map, as most do.
func SameMeta(a, b map[string]string) bool {
	return len(a) == len(b) &&
		(len(a) == 0 || reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer() || maps.Equal(a, b))
}

// appendValue is for types of this package, which always encode.
func appendValue(dst []byte, v any) []byte { return append(dst, must(encMode.Marshal(v))...) }

func appendBytes(dst, b []byte) []byte {
	return append(appendHead(dst, majorBytes, uint64(len(b))), b...)
}

func appendText(dst []byte, s string) []byte {
	return append(appendHead(dst, majorText, uint64(len(s))), s...)
}

func appendHead(dst []byte, major byte, n uint64) []byte {
	switch {
	case n < 24:
		return append(dst, major|byte(n))
	case n <= math.MaxUint8:
		return append(dst, major|24, byte(n))
	case n <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(dst, major|25), uint16(n))
	case n <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(dst, major|26), uint32(n))
	}
	return binary.BigEndian.AppendUint64(append(dst, major|27), n)
}

func count(present bool) uint64 {
	if present {
		return 1
	}
	return 0
}
