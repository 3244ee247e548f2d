package scenario

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// fileKind words what is wrong with a file as a whole.
type fileKind struct{ noun, emptyCure, shapeCure string }

var (
	scenarioFile = fileKind{"scenario", `"gearbox init" writes a scenario to start from`, `start with "gears:", or write a Bento config with input, pipeline or output`}
	resourceFile = fileKind{"resource file", "list resources in it, or leave it out of -r", `start with a key such as "processor_resources:"`}
	templateFile = fileKind{"template file", "write a template in it, or leave it out of -t", `give it the keys "name", "type" and "mapping"`}
)

// document turns a file into a plain tree, or nil if it is beyond checking. With no lookup, it has no variables.
func (l *loader) document(raw []byte, kind fileKind, lookup func(string) (string, bool)) *yaml.Node {
	if len(raw) > MaxSize {
		l.failAt(0, "the "+kind.noun+" is larger than 4 MiB", "move long mappings and tables into files of their own")
		return nil
	}
	if bytes.HasPrefix(raw, []byte("\xff\xfe")) || bytes.HasPrefix(raw, []byte("\xfe\xff")) || bytes.IndexByte(raw[:min(2, len(raw))], 0) >= 0 {
		l.failAt(1, "the file is UTF-16, or not text", "save it as UTF-8")
		return nil
	}
	vars := newVariables(lookup)
	text := lineEnds.Replace(strings.TrimPrefix(string(raw), "\ufeff"))
	if lookup != nil {
		text = vars.hide(text)
	}
	docs, err := parseDocuments(text)
	switch {
	case err != nil:
		l.syntaxError(text, err)
	case len(docs) == 0:
		l.failAt(1, "the file is empty", kind.emptyCure)
	case len(docs) > 1:
		l.fail(docs[1], "the file holds more than one YAML document", `remove the "---" above this line, or move what follows to a `+kind.noun+" of its own")
	case docs[0].Kind != yaml.MappingNode:
		l.fail(docs[0], "the file holds "+kindOf(docs[0])+", not a "+kind.noun, kind.shapeCure)
	default:
		return l.resolve(docs[0], vars)
	}
	return nil
}

// parseDocuments returns the first two documents that hold anything.
func parseDocuments(text string) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); len(docs) < 2; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(doc.Content) > 0 && !absent(doc.Content[0]) {
			docs = append(docs, doc.Content[0])
		}
	}
	return docs, nil
}

var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// syntaxCures maps a part of the parser's message to its usual cure.
var syntaxCures = [][2]string{
	{"UTF-8", "save the file as UTF-8"},
	{"Unicode", "save the file as UTF-8"},
	{"control characters", `remove the character, or write it as an escape such as "\e" in double quotes`},
	{"mapping values", `check the indentation, and quote a value that holds ": " or put it in a "|" block`},
	{"anchor", `define the anchor above its first use, or quote a value that starts with "*"`},
	{"alphabetic or numeric", `quote a value that starts with "*" or "&"`},
	{"cannot start any token", "quote a value that starts with @, ` or %"},
	{"escape", "use single quotes, or double the backslash"},
	{"end of stream", "close the quote"},
	{"expected ','", "close the bracket, or quote a value that holds brackets or commas"},
	{"expected ':'", `write "key: value", with a space after the colon`},
	{"max depth", "nest it less deeply"},
}

func (l *loader) syntaxError(text string, err error) {
	parts := yamlError.FindStringSubmatch(err.Error())
	lines := strings.SplitAfter(text, "\n")
	line, _ := strconv.Atoi(parts[1])
	line = min(max(line, 1), len(lines))

	// The parser names the line where the enclosing block began, or none. The
	// shortest start of the file that fails alike ends on the guilty line.
	const searchable = 256 << 10
	if len(text) <= searchable {
		line = 1 + sort.Search(len(lines)-1, func(i int) bool {
			_, partErr := parseDocuments(strings.Join(lines[:i+1], ""))
			return partErr != nil && partErr.Error() == err.Error()
		})
	}

	hint := "check the indentation and the quotes here and on the line above"
	for _, cure := range syntaxCures {
		if strings.Contains(parts[2], cure[0]) {
			hint = cure[1]
			break
		}
	}
	if strings.HasPrefix(strings.TrimLeft(lines[line-1], " -"), "\t") {
		parts[2], hint = "a tab is used to indent", "indent with spaces"
	}
	// Pasted from a web page. The parser may notice only on the next line.
	for i := max(line-2, 0); i < line; i++ {
		if strings.HasPrefix(strings.TrimLeft(lines[i], " -"), "\u00a0") || strings.Contains(lines[i], ":\u00a0") {
			line, parts[2], hint = i+1, "a no-break space stands for a space", "retype the spaces on this line"
		}
	}
	l.failAt(line, "invalid YAML: "+parts[2], hint)
}
