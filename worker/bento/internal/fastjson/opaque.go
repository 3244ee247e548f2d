package fastjson

import (
	"slices"
	"strings"
)

// opaque is the valid text of an object or array that nothing is going to look
// into. Building and copying its maps would be most of a mapping's work, so it
// stays text, and Append rewrites that text as if they had been built.
type opaque string

// MarshalJSON lets any other encoder write it as Append would.
func (o opaque) MarshalJSON() ([]byte, error) { return (&decoder{text: string(o)}).rewrite(nil), nil }

// pass moves past a value, and reports whether it is valid.
func (d *decoder) pass(depth int) bool {
	switch d.peek() {
	case '"':
		_, ok := d.string()
		return ok
	case '{', '[':
		return depth < maxDepth && d.passContainer(depth+1)
	case 't':
		return d.word("true")
	case 'f':
		return d.word("false")
	case 'n':
		return d.word("null")
	}
	n := numberLength(d.text[d.at:])
	d.at += n
	return n > 0
}

func (d *decoder) passContainer(depth int) bool {
	isObject, end := d.text[d.at] == '{', d.text[d.at]+2 // '}' follows '{' by two, as ']' does '['.
	d.at++
	for more := !d.skip(end); more; {
		if isObject && (d.peek() != '"' || !d.pass(depth) || !d.skip(':')) {
			return false
		}
		ok := d.pass(depth)
		if more = d.skip(','); !ok || (!more && !d.skip(end)) {
			return false
		}
	}
	return true
}

// rewrite appends the next value, which is known to be valid, as Append would write it.
func (d *decoder) rewrite(dst []byte) []byte {
	switch d.peek() {
	case '"':
		dst, _ = d.rewriteString(dst)
		return dst
	case '{':
		return d.rewriteObject(dst)
	case '[':
		d.at++
		dst = append(dst, '[')
		for more := !d.skip(']'); more; {
			dst = d.rewrite(dst)
			if more = d.skip(','); more {
				dst = append(dst, ',')
			} else {
				d.skip(']')
			}
		}
		return append(dst, ']')
	}
	start := d.at
	for c := d.text[d.at]; c > ' ' && c != ',' && c != '}' && c != ']'; c = d.text[d.at] {
		d.at++
	}
	return append(dst, d.text[start:d.at]...)
}

func (d *decoder) rewriteString(dst []byte) (_ []byte, value string) {
	start := d.at
	if end := start + 1 + plainLength(d.text[start+1:]); d.text[end] == '"' {
		d.at = end + 1
		return append(dst, d.text[start:d.at]...), d.text[start+1 : end]
	}
	value, _ = d.string()
	return appendString(dst, value), value
}

// placed is where a member stands in the output, with its comma.
type placed struct {
	key      string
	from, to int
}

func (d *decoder) rewriteObject(dst []byte) []byte {
	d.at++
	if dst = append(dst, '{'); d.skip('}') {
		return append(dst, '}')
	}
	members, first, sorted := make([]placed, 0, 12), len(dst), true
	for more := true; more; more = d.skip(',') {
		m := placed{from: len(dst)}
		d.peek()
		dst, m.key = d.rewriteString(dst)
		d.skip(':')
		dst = append(d.rewrite(append(dst, ':')), ',')
		m.to, sorted = len(dst), sorted && (len(members) == 0 || isBefore(members[len(members)-1].key, m.key))
		members = append(members, m)
	}
	if d.skip('}'); !sorted {
		slices.SortStableFunc(members, func(a, b placed) int { return strings.Compare(a.key, b.key) })
		end := len(dst)
		for i, m := range members {
			if i+1 == len(members) || members[i+1].key != m.key { // Of equal keys, the last stands.
				dst = append(dst, dst[m.from:m.to]...)
			}
		}
		dst = append(dst[:first], dst[end:]...)
	}
	dst[len(dst)-1] = '}'
	return dst
}
