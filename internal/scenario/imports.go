package scenario

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"
)

// ImportPaths names the files that add to a scenario's bento gears. Each is a path or a glob.
type ImportPaths struct {
	Resources, Templates []string
}

// Imports is what those files hold. A gear's check works them into its config, since a template is Bloblang.
type Imports struct {
	Resources []Resource
	Templates []Template
	// Whole is set for a plain Bento config, which gets all of the resources, and not only those that it names.
	Whole bool
}

// Resource is one entry of a resource file.
type Resource struct {
	File string
	// Section is one of ResourceSections.
	Section, Label string
	Node           *yaml.Node
}

// ResourceSections are the keys of a config that list resources.
var ResourceSections = []string{"input_resources", "processor_resources", "output_resources", "cache_resources", "rate_limit_resources"}

// WithConfig returns the gear as it is once its imports have been worked into config.
func (g *Gear) WithConfig(config *yaml.Node) *Gear {
	whole := *g
	whole.Bento, whole.Imports = config, nil
	return &whole
}

// addImports reads the files, and gives them to each bento gear of s, which is nil if the scenario is beyond reading.
func (l *loader) addImports(s *Scenario, o Options) {
	imports := &Imports{Whole: s != nil && s.Plain}
	l.eachImport(o.Resources, resourceFile, o.LookupEnv, func(file *loader, root *yaml.Node) {
		imports.Resources = file.addResources(imports.Resources, root)
	})
	// As in Bento, a template's ${...} is text for its mapping to pass on.
	l.eachImport(o.Templates, templateFile, nil, func(file *loader, root *yaml.Node) {
		imports.Templates = file.addTemplate(imports.Templates, root)
	})
	if s == nil || len(imports.Resources)+len(imports.Templates) == 0 {
		return
	}
	for _, g := range s.Gears {
		if g.Bento != nil {
			g.Imports = imports
			l.refuseClashes(g)
		}
	}
}

// eachImport calls read once for each file that the patterns name, with a loader for that file.
func (l *loader) eachImport(patterns []string, kind fileKind, lookup func(string) (string, bool), read func(file *loader, root *yaml.Node)) {
	seen := map[string]bool{}
	for _, pattern := range patterns {
		for _, path := range l.glob(pattern, kind) {
			// Two patterns may match one file, and a mounted ConfigMap has each under several names.
			target, _ := filepath.EvalSymlinks(path)
			target, _ = filepath.Abs(cmp.Or(target, path))
			if seen[target] {
				continue
			}
			seen[target] = true
			text, problems := readFile(path, kind)
			file := &loader{file: path, problems: problems}
			if problems == nil {
				if root := file.document(text, kind, lookup); root != nil {
					read(file, root)
				}
			}
			l.problems = append(l.problems, file.problems...)
		}
	}
}

func (l *loader) glob(pattern string, kind fileKind) []string {
	if _, err := os.Lstat(pattern); err == nil || !isGlob(pattern) {
		return []string{pattern}
	}
	paths, err := doublestar.FilepathGlob(pattern, doublestar.WithFilesOnly(), doublestar.WithNoFollow(), doublestar.WithFailOnIOErrors())
	if err != nil {
		l.problems = append(l.problems, Problem{File: pattern, Text: fmt.Sprintf("cannot list the %ss: %v", kind.noun, err),
			Hint: "check the pattern's brackets, and the permissions of the folders in it"})
	} else if len(paths) == 0 {
		l.problems = append(l.problems, Problem{File: pattern, Text: fmt.Sprintf("no %s matches the pattern", kind.noun),
			Hint: "relative paths start at the working directory", Warning: true})
	}
	slices.Sort(paths)
	return paths
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

var globEscapes = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`)

// From returns paths that mean anywhere what these mean in dir.
func (p ImportPaths) From(dir string) ImportPaths {
	anchor := func(patterns []string) (anchored []string) {
		for _, pattern := range patterns {
			switch {
			case filepath.IsAbs(pattern):
			case isGlob(pattern):
				pattern = filepath.Join(globEscapes.Replace(dir), pattern)
			default:
				pattern = filepath.Join(dir, pattern)
			}
			anchored = append(anchored, pattern)
		}
		return anchored
	}
	return ImportPaths{Resources: anchor(p.Resources), Templates: anchor(p.Templates)}
}

func (l *loader) addResources(resources []Resource, root *yaml.Node) []Resource {
	l.refuseUnknown(root, "a resource file", append(slices.Clone(ResourceSections), "tests"), func(key string) string {
		if slices.Contains(templateKeys, key) {
			return "a template file is given with -t"
		} else if slices.Contains(engineKeys, key) || slices.Contains(scenarioKeys, key) {
			return "move it to the scenario; a resource file has only " + oneOf(ResourceSections)
		}
		return ""
	})
	for _, section := range ResourceSections {
		for _, item := range l.list(field(root, "", section)) {
			label := setting{value(item, "label"), "a resource's label"}
			if !l.require(item, label, "add one, as in label: sessions") || !l.scalar(label) {
				continue
			}
			if first := findResource(resources, label.Value); first != nil {
				l.fail(label.Node, first.clash(), "rename one, or give only one of the files")
				continue
			}
			resources = append(resources, Resource{File: l.file, Section: section, Label: label.Value, Node: item})
		}
	}
	return resources
}

func findResource(resources []Resource, label string) *Resource {
	if i := slices.IndexFunc(resources, func(r Resource) bool { return r.Label == label }); i >= 0 {
		return &resources[i]
	}
	return nil
}

func (r *Resource) clash() string {
	return fmt.Sprintf("the label %q is also that of the resource at %s:%d", shorten(r.Label), r.File, r.Node.Line)
}

// refuseClashes reports the gear's own resources that have the label of an imported one.
func (l *loader) refuseClashes(g *Gear) {
	l.gearName = g.Name
	defer func() { l.gearName = "" }()
	for _, section := range ResourceSections {
		for _, item := range cmp.Or(value(g.Bento, section), newList()).Content {
			if label := value(item, "label"); label != nil {
				if imported := findResource(g.Imports.Resources, label.Value); imported != nil {
					l.fail(label, imported.clash(), "rename or remove one")
				}
			}
		}
	}
}
