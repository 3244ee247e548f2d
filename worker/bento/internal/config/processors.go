package config

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// What is known of the engine's processors. One that no list names, such as a
// plugin, may read across a batch, split a message and reorder the parts.
var (
	mappers = []string{"bloblang", "mapping", "mutation"}
	// singles make each result of one message, unless Bloblang in their fields reads others.
	singles = append([]string{
		"cache", "command", "compress", "decompress", "grok", "http", "insert_part", "jmespath", "jq", "json_schema",
		"parse_log", "subprocess", "unarchive",
	}, mappers...)
	// passers hand messages on as they are, or not at all.
	passers = []string{
		"benchmark", "bounds_check", "crash", "dedupe", "group_by_value", "log", "metric", "noop", "rate_limit",
		"select_parts", "sleep", "split", "sync_response", Guard, Merge, Respond,
	}
	// isolators give their children one message at a time.
	isolators = []string{"cached", "catch", "for_each", "parallel", "retry", "try"}
	// branchers hide failures from their children, and pair the results with their messages by position.
	branchers = []string{"branch", "workflow"}
)

// knowledge answers what a processor may do.
type knowledge struct {
	// resources holds the processor resources by label.
	resources map[string]tree.Component
}

// resolve follows a reference to a resource. One that leads nowhere stays as it is.
func (k knowledge) resolve(c tree.Component) tree.Component {
	for range len(k.resources) {
		target, found := k.resources[tree.Text(c.Fields)]
		if c.Kind != "resource" || !found {
			break
		}
		c = target
	}
	return c
}

// inside returns the processors that c runs itself, resources included.
func (k knowledge) inside(c tree.Component) []tree.Component {
	children, _ := c.Children(tree.Processors)
	for _, field := range []string{"order", "branch_resources"} {
		if names := tree.Get(c.Fields, field); c.Kind == "workflow" && names != nil {
			tree.EachScalar(names, func(name *yaml.Node) {
				if target, found := k.resources[name.Value]; found {
					children = append(children, target)
				}
			})
		}
	}
	return children
}

// any reports whether holds is true of one of the processors or of what they run, other than beneath the opaque kinds.
func (k knowledge) any(processors []tree.Component, opaque []string, holds func(tree.Component) bool) bool {
	seen := map[*yaml.Node]bool{}
	for rest := slices.Clone(processors); len(rest) > 0; rest = rest[1:] {
		c := k.resolve(rest[0])
		if seen[c.Node] || slices.Contains(opaque, c.Kind) {
			continue
		}
		if holds(c) {
			return true
		}
		seen[c.Node], rest = true, append(rest, k.inside(c)...)
	}
	return false
}

func isKnown(c tree.Component) bool {
	_, isWrapper := tree.Processors[c.Kind]
	return isWrapper || c.Kind == "archive" || slices.Contains(singles, c.Kind) || slices.Contains(passers, c.Kind)
}

// mergesItself reports whether c, apart from the processors in it, may make a result of several messages.
func (k knowledge) mergesItself(c tree.Component) bool {
	switch {
	case c.Kind == "branch":
		return k.mapsAcross(c.Fields)
	case c.Kind == "workflow":
		return slices.ContainsFunc(tree.Find(c.Fields, "", "branches.*"), func(branch tree.Component) bool { return k.mapsAcross(branch.Node) })
	case slices.Contains(singles, c.Kind):
		return tree.Bool(c.Fields, "batch_as_multipart") || anyScalar(c.Fields, k.readsOthers)
	}
	return c.Kind == "archive" || !isKnown(c)
}

func (k knowledge) mapsAcross(branch *yaml.Node) bool {
	return k.readsOthers(tree.Text(branch, "request_map")) || k.readsOthers(tree.Text(branch, "result_map"))
}

// holdsMerge reports whether a batch that is given to the processors may be merged.
func (k knowledge) holdsMerge(processors ...tree.Component) bool {
	return k.any(processors, isolators, k.mergesItself)
}

// merges reports whether c is a step that has to be kept from a mix of good and failed messages.
func (k knowledge) merges(c tree.Component) bool {
	c = k.resolve(c)
	return k.mergesItself(c) || (slices.Contains(branchers, c.Kind) && k.holdsMerge(c))
}

func (k knowledge) maySplit(processors []tree.Component) bool {
	return k.any(processors, branchers, func(c tree.Component) bool {
		return c.Kind == "unarchive" || c.Kind == "insert_part" || !isKnown(c)
	})
}

// unorderedCall matches the methods that list an object's entries in any order.
var unorderedCall = regexp.MustCompile(`\b(key_)?values\(`)

// mayReorder reports whether the parts of one payload may come out in other places the next time.
func (k knowledge) mayReorder(processors []tree.Component) bool {
	return k.any(processors, nil, func(c tree.Component) bool {
		return slices.Contains([]string{"dedupe", "group_by", "group_by_value"}, c.Kind) || k.mergesItself(c) ||
			(c.Kind == "unarchive" && tree.Text(c.Fields, "format") == "json_map") || anyScalar(c.Fields, unorderedCall.MatchString)
	})
}

var (
	fromCall = regexp.MustCompile(`\.(?:\s|#.*)*from(?:_all)?\(`)
	// flagsOnly asks which messages have failed, and reads nothing else of them.
	flagsOnly  = regexp.MustCompile(`(^|[^.\w])errored\(\s*\)\.from(?:_all)?\(`)
	importLine = regexp.MustCompile(`(?m)^\s*(?:import|from)\s+("(?:[^"\\\n]|\\.)*")`)
	errorCall  = regexp.MustCompile(`\berror\w*\(`)
)

// readsOthers reports whether Bloblang in a text may read another message of the batch.
func (k knowledge) readsOthers(text string) bool {
	return k.inBloblang(text, func(text string) bool { return fromCall.MatchString(flagsOnly.ReplaceAllString(text, "$1(")) })
}

// readsOthersErrors reports whether Bloblang in a text asks if, or why, another message of the batch has failed.
func (k knowledge) readsOthersErrors(text string) bool {
	return k.inBloblang(text, func(text string) bool {
		return slices.ContainsFunc(fromCall.FindAllStringIndex(text, -1), func(call []int) bool {
			return errorCall.MatchString(lastOperand(Code(text[:call[0]])))
		})
	})
}

// lastOperand returns the chain of calls and brackets that code ends with.
func lastOperand(code string) string {
	depth := 0
	for i := len(code) - 1; i >= 0; i-- {
		switch c := rune(code[i]); {
		case strings.ContainsRune(")]}", c):
			depth++
		case strings.ContainsRune("([{", c) && depth > 0:
			depth--
		case depth == 0 && strings.ContainsRune("([{,:=<>!&|+-*/%", c):
			return code[i+1:]
		case depth == 0 && unicode.IsSpace(c) && !strings.HasSuffix(strings.TrimSpace(code[:i]), "."):
			return code[i+1:]
		}
	}
	return code
}

// picksByPlace reports whether anything in a config may keep or drop a message for its place in a batch.
func (k knowledge) picksByPlace(root *yaml.Node, processors []tree.Component) bool {
	return tree.HasKind(processors, "select_parts") || anyScalar(root, func(text string) bool {
		return k.inBloblang(text, func(text string) bool { return strings.Contains(text, "batch_index(") })
	})
}

// ofOneMessage returns a mapping with pure methods in the places of from and from_all, to judge the rest of it by.
func ofOneMessage(mapping string) string {
	return fromCall.ReplaceAllStringFunc(mapping, func(call string) string {
		if strings.HasSuffix(call, "_all(") {
			return ".string("
		}
		return ".index("
	})
}

// inBloblang reports whether holds may be true of a text or of what it imports.
func (k knowledge) inBloblang(text string, holds func(string) bool) bool {
	const deepest = 16
	return inBloblang(text, "", deepest, holds)
}

func inBloblang(text, dir string, depth int, holds func(string) bool) bool {
	if depth == 0 || holds(text) {
		return true
	}
	return slices.ContainsFunc(importLine.FindAllStringSubmatch(text, -1), func(match []string) bool {
		path := importedPath(match[1], dir)
		imported, err := os.ReadFile(path)
		return err != nil || inBloblang(string(imported), filepath.Dir(path), depth-1, holds)
	})
}

func importedPath(quoted, dir string) string {
	name, _ := strconv.Unquote(quoted) // Without a name there is no file to read.
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

func anyScalar(node *yaml.Node, holds func(text string) bool) (found bool) {
	if node != nil {
		tree.EachScalar(node, func(text *yaml.Node) { found = found || holds(text.Value) })
	}
	return found
}
