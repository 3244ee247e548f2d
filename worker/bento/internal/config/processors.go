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
	resources map[string]component
}

// resolve follows a reference to a resource. One that leads nowhere stays as it is.
func (k knowledge) resolve(c component) component {
	for range len(k.resources) {
		target, found := k.resources[Text(c.fields)]
		if c.kind != "resource" || !found {
			break
		}
		c = target
	}
	return c
}

// inside returns the processors that c runs itself, resources included.
func (k knowledge) inside(c component) []component {
	children, _ := c.children(processorChildren)
	for _, field := range []string{"order", "branch_resources"} {
		if names := Get(c.fields, field); c.kind == "workflow" && names != nil {
			eachScalar(names, func(name *yaml.Node) {
				if target, found := k.resources[name.Value]; found {
					children = append(children, target)
				}
			})
		}
	}
	return children
}

// any reports whether holds is true of one of the processors or of what they run, other than beneath the opaque kinds.
func (k knowledge) any(processors []component, opaque []string, holds func(component) bool) bool {
	seen := map[*yaml.Node]bool{}
	for rest := slices.Clone(processors); len(rest) > 0; rest = rest[1:] {
		c := k.resolve(rest[0])
		if seen[c.node] || slices.Contains(opaque, c.kind) {
			continue
		}
		if holds(c) {
			return true
		}
		seen[c.node], rest = true, append(rest, k.inside(c)...)
	}
	return false
}

func isKnown(c component) bool {
	_, isWrapper := processorChildren[c.kind]
	return isWrapper || c.kind == "archive" || slices.Contains(singles, c.kind) || slices.Contains(passers, c.kind)
}

// mergesItself reports whether c, apart from the processors in it, may make a result of several messages.
func (k knowledge) mergesItself(c component) bool {
	switch {
	case c.kind == "branch":
		return k.mapsAcross(c.fields)
	case c.kind == "workflow":
		return slices.ContainsFunc(find(c.fields, "", "branches.*"), func(branch component) bool { return k.mapsAcross(branch.node) })
	case slices.Contains(singles, c.kind):
		return flag(c.fields, "batch_as_multipart") || anyScalar(c.fields, k.readsOthers)
	}
	return c.kind == "archive" || !isKnown(c)
}

func (k knowledge) mapsAcross(branch *yaml.Node) bool {
	return k.readsOthers(Text(branch, "request_map")) || k.readsOthers(Text(branch, "result_map"))
}

// holdsMerge reports whether a batch that is given to the processors may be merged.
func (k knowledge) holdsMerge(processors ...component) bool {
	return k.any(processors, isolators, k.mergesItself)
}

// merges reports whether c is a step that has to be kept from a mix of good and failed messages.
func (k knowledge) merges(c component) bool {
	c = k.resolve(c)
	return k.mergesItself(c) || (slices.Contains(branchers, c.kind) && k.holdsMerge(c))
}

func (k knowledge) maySplit(processors []component) bool {
	return k.any(processors, branchers, func(c component) bool {
		return c.kind == "unarchive" || c.kind == "insert_part" || !isKnown(c)
	})
}

// unorderedCall matches the methods that list an object's entries in any order.
var unorderedCall = regexp.MustCompile(`\b(key_)?values\(`)

// mayReorder reports whether the parts of one payload may come out in other places the next time.
func (k knowledge) mayReorder(processors []component) bool {
	return k.any(processors, nil, func(c component) bool {
		return slices.Contains([]string{"dedupe", "group_by", "group_by_value"}, c.kind) || k.mergesItself(c) ||
			(c.kind == "unarchive" && Text(c.fields, "format") == "json_map") || anyScalar(c.fields, unorderedCall.MatchString)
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
func (k knowledge) picksByPlace(root *yaml.Node, processors []component) bool {
	return hasKind(processors, "select_parts") || anyScalar(root, func(text string) bool {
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
		eachScalar(node, func(text *yaml.Node) { found = found || holds(text.Value) })
	}
	return found
}

func (c component) isWithin(path string) bool { return strings.HasPrefix(c.path, path+".") }
