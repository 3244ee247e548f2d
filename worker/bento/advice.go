package bento

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

var (
	unknownType  = regexp.MustCompile(`unable to infer \w+ type(?:: | from candidates: \[)([^\s\]]+)`)
	unknownField = regexp.MustCompile(`field (\S+) (?:not recognised|is invalid when)`)
	dangling     = regexp.MustCompile(`(cache|input|output|processor|rate limit) (?:resource|named) .* not found`)
	brackets     = regexp.MustCompile(`^\[[^\]]*\]`)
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
	tree, _ := config.Parse(rendered)
	keys := config.KeysAround(tree, lint.Line)
	if match := unknownField.FindStringSubmatch(lint.What); match != nil {
		if match[1] == "error_handling" {
			return lint.What, "only Bento has that; here supervise.on_error says what becomes of a failed message, on any engine"
		} else if isBentoField(match[1], keys) {
			return lint.What, c.onlyBento()
		}
		return lint.What, suggest(match[1], fieldsOf(env, keys), "check its spelling and its indentation")
	}
	if bentoWords.MatchString(lint.What) {
		return lint.What, c.onlyBento()
	}
	match := unknownType.FindStringSubmatch(lint.What)
	if match == nil {
		return lint.What, "correct it; the engine's documentation lists what each field takes"
	}
	name := match[1]
	sort := sortAt(keys, name)
	var known []string
	if walk := walkers(env)[sort]; walk != nil {
		walk(func(candidate string, _ *service.ConfigView) {
			if !strings.HasPrefix(candidate, "gearbox_") {
				known = append(known, candidate)
			}
		})
	}
	text = fmt.Sprintf("there is no %s called %q", strings.ReplaceAll(sort, "_", " "), name)
	if slices.Contains(bentoComponents[sort], name) {
		return text, c.onlyBento()
	} else if binary := c.spec.Supervise.Engine; binary != "" {
		return text, suggest(name, known, binary+" list shows what that engine has")
	}
	return text, suggest(name, known, "the built-in engine has "+cmp.Or(strings.Join(known, ", "), "none of that name")+
		"; for Bento's connectors, "+engineCure)
}

// sortAt returns the sort of the component called name, from the keys around it, innermost first.
func sortAt(keys []string, name string) string {
	for _, key := range keys[slices.Index(keys, name)+1:] {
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
			if !slices.Contains(keys, name) || sortAt(keys, name) != sort {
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
	if match := dangling.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Sprintf("add one with that label to %s_resources", strings.ReplaceAll(match[1], " ", "_"))
	}
	if c.spec.Supervise.Engine != "" {
		return "correct that field; " + workersShare
	} else if bentoWords.MatchString(err.Error()) {
		return c.onlyBento()
	}
	return "correct that field; the engine's documentation lists what it takes"
}

func (c *checker) adviseBloblang(complaint, statement string, column int) string {
	characters := []rune(statement)
	if brackets.MatchString(string(characters[min(max(column, 1)-1, len(characters)):])) {
		return "only Bento indexes with brackets, and the built-in engine is Benthos; use .index(i) or .slice(a, b), or " + engineCure
	}
	if bentoWords.MatchString(complaint) {
		return c.onlyBento()
	}
	return fmt.Sprintf("look at column %d of: %s", column, strings.TrimSpace(statement))
}
