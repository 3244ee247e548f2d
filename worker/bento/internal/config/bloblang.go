package config

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// mappingFields are the fields that hold Bloblang statements.
var mappingFields = []string{
	"mapping", "mutation", "bloblang", "check", "request_map", "result_map",
	"args_mapping", "fields_mapping", "timestamp_mapping",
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

var semicolon = regexp.MustCompile(`;[ \t]*\n?`)

// SplitStatements turns each semicolon between statements into a line break.
// fluxrig's documentation writes them, and the engine does not know them.
func SplitStatements(mapping string) string {
	if !strings.Contains(mapping, ";") {
		return mapping
	}
	return editCode(mapping, func(code string) string { return semicolon.ReplaceAllString(code, "\n") })
}

// EachMapping visits the Bloblang mappings in a tree.
func EachMapping(root *yaml.Node, visit func(mapping *yaml.Node)) {
	eachEntry(root, func(key string, value *yaml.Node) {
		if value.Kind == yaml.ScalarNode && slices.Contains(mappingFields, key) {
			visit(value)
		}
	})
}

// hideHostPath makes error_source_path() give what it would without the host
// input, beneath which the pipeline's processors run.
func hideHostPath(mapping string) string {
	const call = "error_source_path()"
	if !strings.Contains(mapping, call) {
		return mapping
	}
	return editCode(mapping, func(code string) string {
		return strings.ReplaceAll(code, call, call+`.re_replace_all("^input\\.(pipeline|input)\\b", "$1").catch(null)`)
	})
}

var hostedPath = regexp.MustCompile(`^(?:root\.)?(?:input\.(pipeline|input)\b)?`)

// UserPath turns a component's path in the stream into its path in the user's config.
func UserPath(path string) string { return hostedPath.ReplaceAllString(path, "$1") }

var pathNoise = regexp.MustCompile(`[a-z_]+\.?`)

// SamePath reports whether a path from this package and one from the engine's
// log are of the same processor. They agree on the section and on every index,
// but not always on the names between.
func SamePath(ours, engines string) bool {
	section, _, _ := strings.Cut(ours, ".")
	return strings.HasPrefix(engines, section) && pathNoise.ReplaceAllString(ours, "") == pathNoise.ReplaceAllString(engines, "")
}

var erroredCall = regexp.MustCompile(`(^|[^!\w\s])\s*\berrored\(\)|\b(if|else)\s+errored\(\)`)

// asksForFailures reports whether a switch case's check calls errored(), other than to negate it.
func asksForFailures(check string) bool { return erroredCall.MatchString(Code(check)) }
