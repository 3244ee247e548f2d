package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// mappingFields are the fields that hold Bloblang statements.
var mappingFields = []string{
	"mapping", "mutation", "bloblang", "check", "request_map", "result_map",
	"args_mapping", "fields_mapping", "timestamp_mapping", "open_message_mapping", "skip_on",
}

// notCode matches Bloblang's strings and comments.
var notCode = regexp.MustCompile(`(?s)""".*?"""|"(?:[^"\\\n]|\\.)*"|#[^\n]*`)

// editCode applies edit to the parts of a mapping that are neither string nor comment.
func editCode(mapping string, edit func(code string) string) string {
	var edited strings.Builder
	from := 0
	for _, span := range notCode.FindAllStringIndex(mapping, -1) {
		edited.WriteString(edit(mapping[from:span[0]]))
		edited.WriteString(mapping[span[0]:span[1]])
		from = span[1]
	}
	edited.WriteString(edit(mapping[from:]))
	return edited.String()
}

// Code returns a mapping without its strings and comments.
func Code(mapping string) string { return notCode.ReplaceAllString(mapping, `""`) }

// SplitStatements turns each semicolon between statements into a line break.
// fluxrig's documentation writes them, and the engine does not know them.
// Every other character keeps its offset.
func SplitStatements(mapping string) string {
	if !strings.Contains(mapping, ";") {
		return mapping
	}
	return editCode(mapping, func(code string) string { return strings.ReplaceAll(code, ";", "\n") })
}

// endComment adds the line break without which the engine refuses a comment after the last statement.
func endComment(mapping string) string {
	if spans := notCode.FindAllStringIndex(mapping, -1); spans != nil {
		if last := spans[len(spans)-1]; last[1] == len(mapping) && mapping[last[0]] == '#' {
			return mapping + "\n"
		}
	}
	return mapping
}

// Unsplit takes a line and a column, from 1, of what SplitStatements made of a
// mapping, and returns them for the mapping itself.
func Unsplit(mapping string, line, column int) (int, int) {
	split, offset := SplitStatements(mapping), 0
	for ; line > 1; line-- {
		offset += strings.IndexByte(split[offset:], '\n') + 1
	}
	before := mapping[:offset]
	return 1 + strings.Count(before, "\n"), column + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
}

// EachMapping visits the Bloblang mappings in a tree.
func EachMapping(root *yaml.Node, visit func(mapping *yaml.Node)) {
	tree.EachEntry(root, func(key string, value *yaml.Node) {
		if value.Kind == yaml.ScalarNode && slices.Contains(mappingFields, key) {
			visit(value)
		}
	})
}

var interpolation = regexp.MustCompile(`\$\{![^}]*\}`)

// hideHostPath makes error_source_path() give what it would without the host
// input, beneath which the pipeline's processors run.
func hideHostPath(root *yaml.Node) {
	editCalls(root, "error_source_path()", hostedPath.String(), "$1$2")
}

// editCalls has each call in a tree's Bloblang give its text with a pattern replaced.
func editCalls(root *yaml.Node, call, pattern, replacement string) {
	calls := regexp.MustCompile(`\b` + regexp.QuoteMeta(call))
	hide := func(mapping string) string {
		return editCode(mapping, func(code string) string {
			return calls.ReplaceAllLiteralString(code, call+".re_replace_all("+strconv.Quote(pattern)+", "+strconv.Quote(replacement)+").catch(null)")
		})
	}
	EachMapping(root, func(mapping *yaml.Node) {
		if mapping.Value != failMerged {
			mapping.Value = hide(mapping.Value)
		}
	})
	tree.EachScalar(root, func(text *yaml.Node) { text.Value = interpolation.ReplaceAllStringFunc(text.Value, hide) })
}

var (
	hostedPath = regexp.MustCompile(`^input\.` + Host + `\.(pipeline|input|output)|^(input)\.` + Host)
	policyPath = regexp.MustCompile(`(?:\.outputs\.0)?\.processors\.0(?:\.` + Policy + `)+`)
)

// UserPath turns a component's path in the stream into its path in the user's config.
func UserPath(path string) string {
	path = wrapperPath.ReplaceAllString(path, "")
	return policyPath.ReplaceAllString(hostedPath.ReplaceAllString(strings.TrimPrefix(path, "root."), "$1$2"), ".batching.processors")
}

var (
	erroredCall = regexp.MustCompile(`\berrored\(\s*\)`)
	notErrored  = regexp.MustCompile(`![\s(]*errored\(\s*\)|\berrored\(\s*\)\s*(\.not\(\)|==\s*false|!=\s*true)`)
)

// asksForFailures reports whether a switch case's check calls errored(), other than to negate it.
func asksForFailures(check string) bool {
	return erroredCall.MatchString(notErrored.ReplaceAllString(Code(check), ""))
}
