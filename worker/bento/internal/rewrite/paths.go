package rewrite

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// addedSteps matches what the worker adds to the path of a component.
var addedSteps = regexp.MustCompile(`^input\.` + benthos.Host + `\.|\.` + Across + `\.processors\.0|\.processors\.0\.` + Inside)

// UserPath turns a component's path in the stream into its path in the user's config.
func UserPath(path string) string {
	return addedSteps.ReplaceAllString(strings.TrimPrefix(path, "root."), "")
}

// WrittenPath is UserPath, also for what stands round a processor that an engine binary runs.
func (cfg *Config) WrittenPath(path string) string {
	path = UserPath(path)
	for _, pair := range cfg.wrapped {
		if rest, ok := strings.CutPrefix(path+".", pair[0]+"."); ok {
			path = strings.TrimSuffix(pair[1]+"."+rest, ".")
		}
	}
	return path
}

// hidePaths makes error_source_path() give what it would in the plain engine.
func hidePaths(root *yaml.Node) { editCalls(root, "error_source_path", addedSteps.String(), "") }

// editCalls has each call of a function in a tree's Bloblang give its text with a pattern replaced.
func editCalls(root *yaml.Node, function, pattern, replacement string) {
	methods := ".re_replace_all(" + strconv.Quote(pattern) + ", " + strconv.Quote(replacement) + ").catch(null)"
	analyse.EachText(root, func(text *yaml.Node, isMapping bool) {
		switch {
		case !strings.Contains(text.Value, function):
		case strings.Contains(text.Value, Carried+InheritedMark): // The worker's own Bloblang looks for the mark.
		case isMapping:
			text.Value = blobl.AfterCalls(text.Value, function, methods)
		default:
			text.Value = blobl.AfterInterpolatedCalls(text.Value, function, methods)
		}
	})
}

// noteWrapper has the metrics and logs of a processor go by its own path, now that another stands round it.
func (cfg *Config) noteWrapper(step tree.Component) {
	within := map[string]string{"processors": "processors.1", "switch": "switch.0.processors.0"}[tree.At(step.Node, "").Kind]
	if within != "" {
		cfg.wrapped = append(cfg.wrapped, [2]string{step.Path + "." + within, step.Path})
	}
	tree.Set(step.Node, "label", tree.Scalar(benthos.Scaffolding)) // Both would count each message.
}

// Explain returns an error of the engine's constructors in the terms of the user's config, and the path that it is about.
func Explain(err error) (path, text string) {
	if path, text = benthos.SplitBuildError(err); path == "" {
		return "", text
	}
	return UserPath(path), UserPath(path) + ": " + text
}
