package scenario

import (
	"fmt"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Template is a template file: a component with fields of its own, and a mapping that makes plain config of them.
type Template struct {
	File string
	// Sort is the sort of component, such as "input".
	Name, Sort string
	Fields     []TemplateField
	Mapping    *yaml.Node
}

// TemplateField is a setting that a template takes.
type TemplateField struct {
	// Type is string, int, float, bool or unknown. Kind is scalar, list or map.
	Name, Type, Kind string
	// Default is nil for a field that is required.
	Default *yaml.Node
}

var (
	templateKeys      = []string{"name", "type", "status", "categories", "summary", "description", "fields", "mapping", "metrics_mapping", "tests"}
	templateFieldKeys = []string{"name", "description", "type", "kind", "default", "advanced"}
	templateSorts     = []string{"input", "processor", "output", "cache", "rate_limit"}
	templateTypes     = []string{"string", "int", "float", "bool", "unknown"}
	componentName     = regexp.MustCompile(`^[a-z0-9]+(_[a-z0-9]+)*$`)
)

func (l *loader) addTemplate(templates []Template, root *yaml.Node) []Template {
	l.refuseUnknown(root, "a template file", templateKeys, func(key string) string {
		if slices.Contains(ResourceSections, key) {
			return "a resource file is given with -r"
		}
		return ""
	})
	if len(l.problems) > 0 {
		return templates
	}
	t := Template{File: l.file}
	name := field(root, "", "name")
	if l.require(root, name, "add the name that configs are to call it by") && l.scalar(name) {
		t.Name = name.Value
		if !componentName.MatchString(t.Name) || slices.Contains([]string{"label", "processors", "type", "plugin"}, t.Name) {
			l.invalid(name, "use lower-case words and digits joined by _, other than label, processors, type and plugin")
		}
	}
	if sort := field(root, "", "type"); l.require(root, sort, "use "+oneOf(templateSorts)) {
		t.Sort = choice(l, sort, "", templateSorts...)
	}
	if mapping := field(root, "", "mapping"); l.require(root, mapping, "add Bloblang that makes a component's config of the fields") && l.scalar(mapping) {
		t.Mapping = mapping.Node
	}
	for _, item := range l.list(field(root, "", "fields")) {
		t.Fields = append(t.Fields, l.templateField(item))
	}
	if len(l.problems) > 0 {
		return templates
	}
	if metrics := field(root, "", "metrics_mapping"); l.text(metrics) != "" {
		l.warn(metrics.Node, "a template's metrics_mapping has no effect", "move it to metrics.mapping in the gear's config")
	}
	same := slices.IndexFunc(templates, func(other Template) bool { return other.Name == t.Name && other.Sort == t.Sort })
	if same >= 0 {
		l.warn(name.Node, fmt.Sprintf("the template %q replaces the one in %s", t.Name, templates[same].File), "rename one, or give only one of the files")
		templates = slices.Delete(templates, same, same+1)
	}
	return append(templates, t)
}

func (l *loader) templateField(n *yaml.Node) TemplateField {
	l.refuseUnknown(n, "a template's field", templateFieldKeys, nowhere)
	at := func(key string) setting { return setting{value(n, key), "a field's " + key} }
	f := TemplateField{Kind: choice(l, at("kind"), "scalar", "scalar", "list", "map")}
	if l.require(n, at("name"), "add one, as in name: url") {
		f.Name = l.text(at("name"))
	}
	if l.require(n, at("type"), "use "+oneOf(templateTypes)) {
		f.Type = choice(l, at("type"), "", templateTypes...)
	}
	if fallback := value(n, "default"); !absent(fallback) {
		f.Default = fallback
	}
	return f
}
