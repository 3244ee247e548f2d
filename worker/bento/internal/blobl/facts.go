// Package blobl parses Bloblang, to learn what it reads and to rewrite it. The engine evaluates it, and words its errors.
//
// Beyond the engine's grammar, a semicolon is a line break, and Bento's x[i] and x[a:b:c] are queries, which Lower turns into calls.
package blobl

import (
	"iter"
	"maps"
	"strings"
)

// Facts is what some Bloblang may do. Any doubt counts as doing it, and so text that cannot be
// parsed does everything. A call is taken for the built-in of its name. The zero Facts reads nothing.
type Facts struct {
	flags            flags
	fields, metaKeys set[string]
	calls            set[Call]
	caches           set[string]
}

type flags uint16

const (
	unparsed flags = 1 << iota
	readsBytes
	readsDocument
	wholeDocument
	usesMeta
	setsMeta
	wholeMeta
	readsOthers
	readsOthersErrors
	readsErrors
	usesBatch
	picksByPlace
	unordered
	asksForFailures
)

// unknown leaves out asksForFailures, which grants something.
var unknown = Facts{flags: ^asksForFailures}

// Call names a function or a method.
type Call struct {
	Name     string
	IsMethod bool
}

// Mapping returns the facts of a mapping or of a single query, such as a check.
// The empty text is a field that is not set, and does nothing.
func Mapping(text string) Facts { return MappingWith(text, ReadFile) }

// MappingWith is Mapping with another source of imported files.
func MappingWith(text string, read Reader) Facts {
	if text == "" {
		return Facts{}
	}
	return factsOf(parseMapping(text), read)
}

// Interpolation returns the facts of the queries in an interpolated string.
func Interpolation(text string) Facts {
	if !strings.Contains(text, queryOpener) {
		return Facts{}
	}
	groups, ok := parseInterpolation(text)
	if !ok {
		return unknown
	}
	return factsOf(&node{kind: kindArray, kids: groups}, nil)
}

// AnyText returns the facts of a field that may be a mapping, an interpolated string, or no Bloblang at all.
func AnyText(text string) Facts {
	interpolated, tree := Interpolation(text), parseMapping(text)
	switch {
	case tree == nil:
		return interpolated
	case !interpolated.Parsed():
		return factsOf(tree, ReadFile)
	}
	return interpolated.With(factsOf(tree, ReadFile))
}

// With returns the facts of both, run one after the other. A field that the first only moves keeps its name for the second.
func (f Facts) With(other Facts) Facts {
	return Facts{
		f.flags | other.flags, f.fields.with(other.fields), f.metaKeys.with(other.metaKeys), f.calls.with(other.calls), f.caches.with(other.caches),
	}
}

func (f Facts) has(some flags) bool { return f.flags&some != 0 }

// Parsed reports whether the text, and all that it imports, could be read. The engine may still refuse it.
func (f Facts) Parsed() bool { return !f.has(unparsed) }

// Calls returns the functions and methods that are called, even by a map that nothing applies. It is whole only if Parsed.
func (f Facts) Calls() iter.Seq[Call] { return maps.Keys(f.calls) }

// Caches returns the labels that are given as literals to cache_get and its like, wherever Calls finds those.
func (f Facts) Caches() iter.Seq[string] { return maps.Keys(f.caches) }

// ReadsBytes reports whether content() is called.
func (f Facts) ReadsBytes() bool { return f.has(readsBytes) }

// ReadsDocument reports whether the input is read as JSON. A mutation does that too, whatever its text.
func (f Facts) ReadsDocument() bool { return f.has(readsDocument) }

// SeesField reports whether a top-level field of the input may be looked into or assigned beneath.
// One that is not seen is at most dropped, replaced, or left in the result under its own name.
func (f Facts) SeesField(key string) bool { return f.has(wholeDocument|readsBytes) || f.fields[key] }

// UsesMeta reports whether metadata is read or set.
func (f Facts) UsesMeta() bool { return f.has(usesMeta) }

// SetsMeta reports whether metadata is set or deleted.
func (f Facts) SetsMeta() bool { return f.has(setsMeta) }

// WholeMeta reports whether all keys are used, or a computed key, or one of Gearbox's own.
func (f Facts) WholeMeta() bool { return f.has(wholeMeta) }

// SeesMeta reports whether a key may be read, set or deleted.
func (f Facts) SeesMeta(key string) bool { return f.has(wholeMeta) || f.metaKeys[key] }

// ReadsOthers reports whether more is read of another message of the batch than whether it has failed.
func (f Facts) ReadsOthers() bool { return f.has(readsOthers) }

// ReadsOthersErrors reports whether it is asked if, or why, another message of the batch has failed.
func (f Facts) ReadsOthersErrors() bool { return f.has(readsOthersErrors) }

// ReadsErrors reports whether it is asked if, why or where a message has failed.
func (f Facts) ReadsErrors() bool { return f.has(readsErrors) }

// UsesBatch reports whether batch_index, batch_size, from or from_all is called.
func (f Facts) UsesBatch() bool { return f.has(usesBatch) }

// PicksByPlace reports whether batch_index is called.
func (f Facts) PicksByPlace() bool { return f.has(picksByPlace) }

// Unordered reports whether an object's entries are listed in an order that may differ the next time.
func (f Facts) Unordered() bool { return f.has(unordered) }

// AsksForFailures reports whether errored() is called other than to negate it.
// It is false of text that cannot be parsed, as whoever asks is given failed messages.
func (f Facts) AsksForFailures() bool { return f.has(asksForFailures) }

// set is never changed once it is in a Facts that has been returned.
type set[T comparable] map[T]bool

func (s *set[T]) add(member T) {
	if *s == nil {
		*s = set[T]{}
	}
	(*s)[member] = true
}

func (s set[T]) with(other set[T]) set[T] {
	switch {
	case len(s) == 0:
		return other
	case len(other) == 0:
		return s
	}
	both := maps.Clone(s)
	maps.Copy(both, other)
	return both
}
