package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// mappingFields are the fields that hold Bloblang statements.
var mappingFields = []string{
	"mapping", "mutation", "bloblang", "check", "request_map", "result_map",
	"args_mapping", "fields_mapping", "timestamp_mapping", "open_message_mapping", "skip_on",
}

// Code returns a mapping without its strings and comments, to search for what it uses.
// Imported files are not in the text, so a mapping that may have one gets a use of everything.
func Code(mapping string) string {
	code := blobl.Code(mapping)
	if words := strings.Fields(strings.ReplaceAll(code, ";", " ")); slices.Contains(words, "import") || slices.Contains(words, "from") {
		return code + "\nmeta = [this, @, content(), error()]"
	}
	return code
}

// SplitStatements is blobl.SplitStatements.
func SplitStatements(mapping string) string { return blobl.SplitStatements(mapping) }

// Unsplit is blobl.Unsplit.
func Unsplit(mapping string, line, column int) (int, int) {
	return blobl.Unsplit(mapping, line, column)
}

func endComment(mapping string) string { return blobl.EndComment(mapping) }

// EachMapping visits the Bloblang mappings in a tree.
func EachMapping(root *yaml.Node, visit func(mapping *yaml.Node)) {
	tree.EachEntry(root, func(key string, value *yaml.Node) {
		if value.Kind == yaml.ScalarNode && slices.Contains(mappingFields, key) {
			visit(value)
		}
	})
}

// eachText visits the scalars of a tree, and says of each whether its field is known to hold a mapping.
func eachText(root *yaml.Node, visit func(text *yaml.Node, isMapping bool)) {
	mappings := map[*yaml.Node]bool{}
	EachMapping(root, func(mapping *yaml.Node) { mappings[mapping] = true })
	tree.EachScalar(root, func(text *yaml.Node) { visit(text, mappings[text]) })
}

// anyBloblang reports whether holds is true of some Bloblang in a tree. A plugin may have that in any field.
func anyBloblang(root *yaml.Node, holds func(blobl.Facts) bool) (found bool) {
	eachText(root, func(text *yaml.Node, isMapping bool) {
		if isMapping {
			found = found || holds(blobl.Mapping(text.Value))
		} else {
			found = found || holds(blobl.AnyText(text.Value))
		}
	})
	return found
}

// hideHostPath makes error_source_path() give what it would without the host
// input, beneath which the pipeline's processors run.
func hideHostPath(root *yaml.Node) {
	editCalls(root, "error_source_path()", hostedPath.String(), "$1$2")
}

// editCalls has each call in a tree's Bloblang, such as "error()", give its text with a pattern replaced.
func editCalls(root *yaml.Node, call, pattern, replacement string) {
	function := strings.TrimSuffix(call, "()")
	methods := ".re_replace_all(" + strconv.Quote(pattern) + ", " + strconv.Quote(replacement) + ").catch(null)"
	eachText(root, func(text *yaml.Node, isMapping bool) {
		switch {
		case strings.Contains(text.Value, Carried+InheritedMark): // The worker's own Bloblang looks for the mark.
		case isMapping:
			text.Value = blobl.AfterCalls(text.Value, function, methods)
		default:
			text.Value = blobl.AfterInterpolatedCalls(text.Value, function, methods)
		}
	})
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

// asksForFailures reports whether a switch case's check calls errored(), other than to negate it.
func asksForFailures(check string) bool { return blobl.Mapping(check).AsksForFailures() }

// asksAfterErrors reports whether a check is known to ask if, why or where a message has failed.
func asksAfterErrors(check string) bool {
	facts := blobl.Mapping(check)
	return facts.Parsed() && facts.ReadsErrors()
}
