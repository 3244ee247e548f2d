package blobl

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// edit puts text in the place of a span.
type edit struct {
	span
	text string
}

// rewrite makes the edits that change asks for at the nodes of a text's trees. They must not overlap.
// A nil tree has none, which leaves a text that cannot be parsed for the engine to refuse as it was written.
func rewrite(text string, change func(*node) (edit, bool), trees ...*node) string {
	var edits []edit
	for _, tree := range trees {
		if tree == nil {
			continue
		}
		tree.each(func(n *node) {
			if e, wanted := change(n); wanted {
				edits = append(edits, e)
			}
		})
	}
	return withEdits(text, inOrder(edits))
}

func inOrder(edits []edit) []edit {
	slices.SortFunc(edits, func(a, b edit) int { return a.from - b.from })
	return edits
}

func withEdits(text string, edits []edit) string {
	var edited strings.Builder
	at := 0
	for _, e := range edits {
		edited.WriteString(text[at:e.from])
		edited.WriteString(e.text)
		at = e.to
	}
	return edited.String() + text[at:]
}

// AfterCalls returns a mapping with methods, such as ".trim()", after each call of a function.
func AfterCalls(mapping, function, methods string) string {
	if !strings.Contains(mapping, function) {
		return mapping
	}
	return rewrite(mapping, afterCall(function, methods), parseMapping(mapping))
}

// AfterInterpolatedCalls is AfterCalls for an interpolated string.
func AfterInterpolatedCalls(text, function, methods string) string {
	if !strings.Contains(text, function) {
		return text
	}
	groups, _ := parseInterpolation(text)
	return rewrite(text, afterCall(function, methods), groups...)
}

func afterCall(function, methods string) func(*node) (edit, bool) {
	return func(n *node) (edit, bool) { return edit{span{n.to, n.to}, methods}, n.is(kindFunction, function) }
}

// OfOneMessage returns a mapping with pure methods in the places of from and from_all, to judge the rest of it by.
func OfOneMessage(mapping string) string {
	return rewrite(mapping, func(n *node) (edit, bool) {
		if n.is(kindMethod, "from_all") {
			return edit{n.nameSpan, "string"}, true
		}
		return edit{n.nameSpan, "index"}, n.is(kindMethod, "from")
	}, parseMapping(mapping))
}

// AsStatements returns a mapping in a form that more statements may follow, on a new line.
// A single query becomes an assignment, and a mapping that is all in a file becomes that file's text.
func AsStatements(mapping string, read Reader) string {
	tree := parseMapping(mapping)
	switch {
	case tree == nil || tree.kind == kindBlock:
		return mapping
	case tree.kind != kindFrom:
		return mapping[:tree.from] + "root = " + mapping[tree.from:]
	}
	text, err := read(tree.name)
	file := parseMapping(string(text))
	if err != nil || file == nil || file.kind != kindBlock {
		return mapping // The engine's error names the file.
	}
	return rewrite(string(text), func(n *node) (edit, bool) {
		if n.kind != kindImport {
			return edit{}, false
		}
		return edit{n.nameSpan, strconv.Quote(resolve(n.name, filepath.Dir(tree.name)))}, true
	}, file)
}

// Queries returns the queries of an interpolated string and the text before the first, or false if it cannot be parsed.
func Queries(text string) (before string, queries []string, ok bool) {
	groups, ok := parseInterpolation(text)
	if len(groups) == 0 {
		return text, nil, ok
	}
	for _, group := range groups {
		queries = append(queries, text[group.kids[0].from:group.kids[0].to])
	}
	return text[:groups[0].from], queries, true
}
