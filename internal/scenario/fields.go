package scenario

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"
)

// loader reads typed values from a tree and collects what is wrong with them.
// A reader that fails reports it and returns a stand-in, so checking goes on.
type loader struct {
	file       string
	gearName   string // of the gear being read
	overridden bool   // so a node without a line came from -s
	problems   Problems
}

func (l *loader) failAt(line int, text, hint string) {
	l.problems = append(l.problems, Problem{File: l.file, Line: line, Gear: l.gearName, Text: text, Hint: hint})
}

func (l *loader) fail(n *yaml.Node, text, hint string) {
	if n.Tag == tagUnset {
		return
	}
	if n.Line == 0 && l.overridden {
		text += " (set with -s)"
	}
	l.failAt(n.Line, text, hint)
}

func (l *loader) warn(n *yaml.Node, text, hint string) {
	l.failAt(n.Line, text, hint)
	l.problems[len(l.problems)-1].Warning = true
}

func (l *loader) err() error {
	l.problems.Sort()
	if errs := l.problems.Errors(); len(errs) > 0 {
		return errs
	}
	return nil
}

// setting is a value, nil if missing, with the dotted path that errors call it by.
type setting struct {
	*yaml.Node
	path string
}

func field(parent *yaml.Node, parentPath, key string) setting {
	return setting{value(parent, key), strings.TrimPrefix(parentPath+"."+key, ".")}
}

func kindOf(n *yaml.Node) string {
	switch {
	case absent(n):
		return "empty"
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	}
	return "a single value"
}

// is reports whether a setting is there and of the right kind.
func (l *loader) is(s setting, kind yaml.Kind, hint string) bool {
	if absent(s.Node) {
		return false
	}
	if s.Kind != kind {
		want := kindOf(&yaml.Node{Kind: kind, Tag: tagString})
		l.fail(s.Node, fmt.Sprintf("%s must be %s, not %s", s.path, want, kindOf(s.Node)), hint)
	}
	return s.Kind == kind
}

func (l *loader) mapping(s setting) *yaml.Node {
	if !l.is(s, yaml.MappingNode, `write "key: value" lines, indented below it, with a space after each colon`) {
		return nil
	}
	return s.Node
}

func (l *loader) list(s setting) []*yaml.Node {
	if !l.is(s, yaml.SequenceNode, `write [a, b], or start each item with "- "`) {
		return nil
	}
	return s.Content
}

func (l *loader) scalar(s setting) bool {
	return l.is(s, yaml.ScalarNode, `write one value, in quotes if it holds ": " or starts with a bracket`)
}

// text returns a scalar as it was typed, be it a number or a boolean.
func (l *loader) text(s setting) string {
	if !l.scalar(s) {
		return ""
	}
	if strings.ContainsRune(s.Value, 0) {
		l.fail(s.Node, s.path+" holds a NUL character", "remove it: no command, path or name can carry one")
	}
	return s.Value
}

// word is text for an argument or a variable, where "null" and "~" are words too.
func (l *loader) word(s setting) string {
	if absent(s.Node) {
		return s.Value
	}
	return l.text(s)
}

// require reports a setting that is missing from parent, or empty.
func (l *loader) require(parent *yaml.Node, s setting, hint string) bool {
	if !absent(s.Node) && (s.Kind != yaml.ScalarNode || s.Value != "") {
		return true
	}
	l.fail(cmp.Or(s.Node, parent), s.path+" is missing", hint)
	return false
}

func (l *loader) invalid(s setting, hint string) {
	l.fail(s.Node, fmt.Sprintf("%s cannot be %q", s.path, shorten(s.Value)), hint)
}

func shorten(s string) string {
	const most = 120
	if len(s) > most {
		return strings.ToValidUTF8(s[:most], "") + "..."
	}
	return s
}

var namePattern = regexp.MustCompile(`^[a-z0-9_-]{1,100}$`)

const nameRule = "a name is up to 100 lower-case letters, digits, _ and -"

func (l *loader) name(s setting) string {
	if !l.scalar(s) {
		return ""
	}
	if !namePattern.MatchString(s.Value) {
		l.invalid(s, nameRule)
	}
	return shorten(s.Value)
}

func choice[T ~string](l *loader, s setting, fallback T, known ...T) T {
	if !l.scalar(s) {
		return fallback
	}
	if !slices.Contains(known, T(s.Value)) {
		l.invalid(s, suggest(s.Value, known))
	}
	return T(s.Value)
}

func (l *loader) count(s setting, fallback, most int) int {
	if !l.scalar(s) {
		return fallback
	}
	n, err := strconv.Atoi(s.Value)
	if err != nil || n < 1 || n > most {
		l.invalid(s, fmt.Sprintf("use a whole number from 1 to %d", most))
	}
	return n
}

func (l *loader) duration(s setting, fallback time.Duration) time.Duration {
	const year = 365 * 24 * time.Hour
	if !l.scalar(s) {
		return fallback
	}
	d, err := time.ParseDuration(s.Value)
	if n, numberErr := strconv.ParseFloat(s.Value, 64); numberErr == nil && n > 0 {
		l.fail(s.Node, s.path+" has no unit", fmt.Sprintf("write %[1]vs for seconds or %[1]vms for milliseconds", n))
	} else if err != nil || d < time.Millisecond || d > year {
		l.invalid(s, "use a duration from 1ms to 8760h, such as 500ms, 30s or 1h30m")
	}
	return d
}

func (l *loader) size(s setting, fallback, least, most int64) int64 {
	if !l.scalar(s) {
		return fallback
	}
	// The library drops commas, which would turn 1,5GiB into 15GiB.
	n, err := humanize.ParseBytes(shorten(s.Value))
	if err != nil || strings.Contains(s.Value, ",") || n < uint64(least) || n > uint64(most) {
		l.invalid(s, fmt.Sprintf("use a size from %s to %s, with a unit as in 16MiB",
			humanize.IBytes(uint64(least)), humanize.IBytes(uint64(most))))
		return fallback
	}
	return int64(n)
}

// refuseTypos lets unknown keys by, as fluxrig's files carry many, but not
// those that look like a known key or for which misplaced has a cure.
func (l *loader) refuseTypos(m *yaml.Node, known []string, misplaced func(key string) string) {
	for key := range pairs(m) {
		if slices.Contains(known, key.Value) {
			continue
		}
		if hint := misplaced(key.Value); hint != "" {
			l.fail(key, fmt.Sprintf("%q does not belong here", key.Value), hint)
		} else if nearest(key.Value, known) != "" {
			l.fail(key, fmt.Sprintf("unknown key %q", key.Value), suggest(key.Value, known))
		}
	}
}

// refuseUnknown reports every key that is not known.
func (l *loader) refuseUnknown(m *yaml.Node, path string, known []string, misplaced func(key string) string) {
	for key := range pairs(m) {
		if !slices.Contains(known, key.Value) {
			l.fail(key, fmt.Sprintf("unknown key %q in %s", shorten(key.Value), path),
				cmp.Or(misplaced(key.Value), suggest(key.Value, known)))
		}
	}
}

func nowhere(string) string { return "" }

// IsName reports whether a gear, port or rack may be called name.
func IsName(name string) bool { return namePattern.MatchString(name) }
