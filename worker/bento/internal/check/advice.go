package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// commonFields belong to no one component.
var commonFields = []string{
	"input", "buffer", "pipeline", "output", "processors", "threads", "label", "logger", "metrics", "tracer", "http",
	"input_resources", "output_resources", "processor_resources", "cache_resources", "rate_limit_resources",
}

type walker func(visit func(name string, view *service.ConfigView))

func walkers(env *service.Environment) map[string]walker {
	return map[string]walker{
		"input": env.WalkInputs, "output": env.WalkOutputs, "processor": env.WalkProcessors, "cache": env.WalkCaches,
		"buffer": env.WalkBuffers, "rate_limit": env.WalkRateLimits, "scanner": env.WalkScanners,
	}
}

// advise words a lint about the rendered config, and gives its cure.
func (c *checker) advise(env *service.Environment, lint service.Lint, rendered string) (text, hint string) {
	// That has one key to a line, where the scenario may have many, or keys with no line at all.
	linted, _ := tree.Parse(rendered)
	keys := tree.KeysAround(linted, lint.Line)
	if match := benthos.UnknownField.FindStringSubmatch(lint.What); match != nil {
		if match[1] == "error_handling" {
			return lint.What, "only Bento has that; here supervise.on_error says what becomes of a failed message, on any engine"
		} else if isBentoField(match[1], keys) {
			return lint.What, c.onlyBento()
		}
		return lint.What, suggest(match[1], fieldsOf(env, keys), "check its spelling and its indentation")
	}
	if bentoWords.MatchString(lint.What) || (c.spec.Supervise.Engine != "" && addedWords.MatchString(lint.What)) {
		return lint.What, c.onlyBento()
	}
	component := mappingOn(linted, lint.Line)
	if component == nil || !benthos.UnknownType.MatchString(lint.What) {
		return lint.What, "correct it; the engine's documentation lists what each field takes"
	}
	return c.adviseUnknown(env, sortWithin(keys[1:]), component)
}

// mappingOn returns the mapping whose first key is on a line.
func mappingOn(node *yaml.Node, line int) *yaml.Node {
	if node.Kind == yaml.MappingNode && len(node.Content) > 0 && node.Content[0].Line == line {
		return node
	}
	for _, element := range node.Content {
		if found := mappingOn(element, line); found != nil {
			return found
		}
	}
	return nil
}

// typeOf returns the name of a component's type, or "" if it has none.
func typeOf(component *yaml.Node) string {
	if name := tree.Text(component, "type"); name != "" {
		return name
	}
	for pair := range slices.Chunk(component.Content, 2) {
		if key := pair[0].Value; !slices.Contains([]string{"label", "processors", "type", "plugin"}, key) {
			return key
		}
	}
	return ""
}

func (c *checker) adviseUnknown(env *service.Environment, sort string, component *yaml.Node) (text, hint string) {
	var known []string
	if walk := walkers(env)[sort]; walk != nil {
		walk(func(candidate string, _ *service.ConfigView) {
			if !strings.HasPrefix(candidate, "gearbox_") {
				known = append(known, candidate)
			}
		})
	}
	name, noun := typeOf(component), strings.ReplaceAll(sort, "_", " ")
	if name == "" {
		return fmt.Sprintf("the %s has no type", noun), "add a key that names one: " + strings.Join(known, ", ")
	}
	text = fmt.Sprintf("there is no %s called %q", noun, name)
	if slices.Contains(bentoComponents[sort], name) {
		return text, c.onlyBento()
	} else if binary := c.spec.Supervise.Engine; binary != "" {
		return text, suggest(name, known, binary+" list shows what that engine has")
	}
	return text, suggest(name, known, "the built-in engine has "+cmp.Or(strings.Join(known, ", "), "none of that name")+
		"; for a template, pass its file with -t; for Bento's connectors, "+engineCure)
}

// sortWithin returns the sort of a component, from the keys around it, innermost first.
func sortWithin(keys []string) string {
	for i, key := range keys {
		if i+2 < len(keys) && keys[i+2] == "dynamic" && (keys[i+1] == "inputs" || keys[i+1] == "outputs") {
			continue // A member's id may be any word.
		}
		for _, sort := range []string{"processor", "input", "output", "scanner", "buffer"} {
			if key == sort || key == sort+"s" {
				return sort
			}
		}
		if sort, ok := strings.CutSuffix(key, "_resources"); ok {
			return sort
		}
	}
	return "component"
}

// suggest returns a hint that names the closest of known, or otherwise.
func suggest(name string, known []string, otherwise string) string {
	if slices.Contains(known, name) {
		return otherwise // It is spelled well, and stands in the wrong place.
	}
	best := min(2, len(name)/3) + 1
	for _, candidate := range known {
		distance := levenshtein.ComputeDistance(name, candidate)
		if strings.HasPrefix(name, "flux_") && strings.HasPrefix(candidate, "flux_") {
			distance = 0 // A gear has one such plugin each way.
		}
		if distance < best {
			best, otherwise = distance, fmt.Sprintf("did you mean %q?", candidate)
		}
	}
	return otherwise
}

type fieldSpec struct {
	Name     string
	Children []fieldSpec
}

func (f fieldSpec) names() (names []string) {
	for _, child := range f.Children {
		names = append(append(names, child.Name), child.names()...)
	}
	return names
}

// fieldsOf returns the names of the fields, at any depth, of the components that keys name.
func fieldsOf(env *service.Environment, keys []string) []string {
	fields := slices.Clone(commonFields)
	for sort, walk := range walkers(env) {
		walk(func(name string, view *service.ConfigView) {
			if !slices.Contains(keys, name) || sortWithin(keys[slices.Index(keys, name)+1:]) != sort {
				return
			}
			var spec struct{ Config fieldSpec }
			if text, err := view.FormatJSON(); err == nil && json.Unmarshal(text, &spec) == nil {
				fields = append(fields, spec.Config.names()...)
			}
		})
	}
	slices.Sort(fields)
	return fields
}

func (c *checker) adviseConstructor(err error) string {
	if match := benthos.Dangling.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Sprintf("add one with that label to %s_resources, or pass its file with -r", strings.ReplaceAll(match[1], " ", "_"))
	}
	if c.spec.Supervise.Engine != "" {
		return "correct that field; " + workersShare
	} else if bentoWords.MatchString(err.Error()) {
		return c.onlyBento()
	}
	return "correct that field; the engine's documentation lists what it takes"
}

func (c *checker) adviseBloblang(complaint, statement string, column int) string {
	if bentoWords.MatchString(complaint) {
		return c.onlyBento()
	}
	return fmt.Sprintf("look at column %d of: %s", column, strings.TrimSpace(statement))
}
