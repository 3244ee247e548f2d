package analyse

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"

	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Sort is "input" or "output".
type Sort string

// The sorts of dynamic component.
const (
	Input  Sort = "input"
	Output Sort = "output"
)

// Dynamic is a dynamic input or output. The worker runs its members itself, configured and posted alike.
type Dynamic struct {
	Sort Sort
	// Path is its place in the config, and Base the URL path of its list.
	Path, Base string
	// Configured holds the members that the scenario gives it, by id.
	Configured map[string]*yaml.Node
	// Fixed names those of them that read stdin or a port, which the supervisor counts on.
	Fixed []string
}

// DynamicBase returns the URL path of the list of a dynamic component with the given prefix.
func DynamicBase(prefix string, sort Sort) string { return path.Join("/", prefix, string(sort)+"s") }

// MemberPath returns a member's place in the config.
func (d *Dynamic) MemberPath(id string) string {
	return d.Path + ".dynamic." + string(d.Sort) + "s." + id
}

// NewMember plans a member of d, as the only input or output of a config. It takes over member.
func (p *Plan) NewMember(d *Dynamic, member *yaml.Node) *Plan {
	m := NewWithin(tree.Object(string(d.Sort), member), p.Gear, p)
	if d.Sort == Output {
		m.reordersEarly = m.reordersEarly || p.reorders
	}
	if slices.Contains(p.ExemptOutputs, d.Path) {
		m.ExemptOutputs = append(m.ExemptOutputs, "output")
	}
	return m
}

// isCutOff reports whether c is inside an input that the engine runs, and so comes before the supervisor has a message.
func (p *Plan) isCutOff(c tree.Component) bool {
	return p.inSharedResource(c) || slices.ContainsFunc(p.All.Inputs, func(outer tree.Component) bool {
		_, isConnector := linked.Inputs[outer.Kind] // It runs its own batch policy.
		return (outer.Kind == "read_until" || IsJoin(outer) || (isConnector && !p.Delegates)) && c.IsWithin(outer.Path+"."+outer.Kind)
	})
}

func (d *Dynamic) holds(c tree.Component) bool { return strings.HasPrefix(c.Path, d.Path+".dynamic.") }

func (p *Plan) planDynamic(c tree.Component, sort Sort) {
	d := &Dynamic{Sort: sort, Path: c.Path, Base: DynamicBase(tree.Text(c.Fields, "prefix"), sort), Configured: map[string]*yaml.Node{}}
	for _, other := range p.Dynamics {
		if other.holds(c) {
			p.fail(c.Path, fmt.Sprintf("a dynamic %s cannot be inside another", sort), "put the two in a broker, each with a prefix")
		} else if other.Base == d.Base {
			p.fail(c.Path, fmt.Sprintf("two dynamic %ss are served at %s", sort, d.Base), "give each a prefix of its own")
		}
	}
	if sort == Input && p.isCutOff(c) {
		p.fail(c.Path, "a dynamic input cannot be read in a read_until, a sharded_join or a resource that is named twice",
			"make it the gear's input, or put it in a broker; a member may be a read_until")
	}
	if p.Delegates {
		p.fail(c.Path, fmt.Sprintf("a dynamic %s runs on the built-in engine only, and the gear has supervise.engine", sort),
			"move it to a gear of its own, and wire the two")
	}
	if strings.ContainsAny(d.Base, "{}") {
		p.fail(c.Path+".dynamic.prefix", "a prefix cannot have a path variable", "remove the braces")
	}
	if members := tree.Get(c.Fields, string(sort)+"s"); members != nil && members.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(members.Content, 2) {
			d.Configured[pair[0].Value] = tree.Clone(pair[1])
			inputs := tree.Flatten(tree.Find(pair[1], "", ""), tree.Inputs)
			if sort == Input && (tree.HasKind(inputs, p.InputPlugin()) || slices.ContainsFunc(inputs, readsStdin)) {
				d.Fixed = append(d.Fixed, pair[0].Value)
			}
		}
	}
	p.Dynamics, p.InMemory = append(p.Dynamics, d), "a dynamic "+string(sort)
	p.Endpoints = append(p.Endpoints, engine.Endpoint{Path: d.Base, Guarded: true}, engine.Endpoint{Path: d.Base + "/", Guarded: true})
}

// InDynamic reports whether c is part of a member, which has a plan of its own.
func (p *Plan) InDynamic(c tree.Component) bool {
	return slices.ContainsFunc(p.Dynamics, func(d *Dynamic) bool { return d.holds(c) })
}

// Responds reports whether the config has a sync_response.
func (p *Plan) Responds() bool {
	return tree.HasKind(slices.Concat(p.All.Outputs, p.All.Processors), "sync_response")
}

// Posted readies a posted member: it accepts file.path, and refuses what only a scenario can have.
// The config that it returns has the member beside the resources of the gear's, for a dry run.
func (g Gear) Posted(sort Sort, member, gearConfig *yaml.Node) (trial *yaml.Node, err error) {
	trial = tree.Object("output", tree.Object("drop", tree.Object()))
	tree.Set(trial, string(sort), member)
	all := Survey(trial)
	for _, c := range slices.Concat(all.Inputs, all.Outputs, all.Processors) {
		line := "line " + strconv.Itoa(c.Node.Line)
		switch {
		case readsStdin(c):
			return nil, hint.Wrap(fmt.Errorf("%s: the supervisor owns stdin, so a posted input cannot read it", line), "put the stdin input in the scenario")
		case c.Kind == g.InputPlugin():
			return nil, hint.Wrap(fmt.Errorf("%s: a posted input cannot read a port", line), "leave it out: a gear reads its ports anyway")
		case c.Kind == "dynamic":
			return nil, hint.Wrap(fmt.Errorf("%s: a dynamic %s cannot be inside another", line, sort), "post its members one by one")
		case tree.Bool(c.Fields, "delete_on_finish") && slices.ContainsFunc(all.Inputs, IsJoin):
			return nil, hint.Wrap(fmt.Errorf("%s: a posted sharded_join can be stopped while it holds rows, so no file is known to be delivered", line),
				"remove delete_on_finish")
		case strings.HasPrefix(c.Kind, "gearbox_"):
			return nil, fmt.Errorf("%s: there is no component called %q", line, c.Kind)
		}
	}
	for _, c := range all.Inputs {
		// The field's name in the engine's early releases.
		if c.Kind == "file" && tree.Get(c.Fields, "path") != nil && tree.Get(c.Fields, "paths") == nil {
			i := tree.KeyIndex(c.Fields, "path")
			c.Fields.Content[i].Value, c.Fields.Content[i+1] = "paths", tree.List(c.Fields.Content[i+1])
		}
	}
	for pair := range slices.Chunk(tree.Clone(gearConfig).Content, 2) {
		if strings.HasSuffix(pair[0].Value, "_resources") {
			forgetLines(pair[1])
			tree.Set(trial, pair[0].Value, pair[1])
		}
	}
	return trial, nil
}

func forgetLines(node *yaml.Node) {
	node.Line = 0
	for _, element := range node.Content {
		forgetLines(element)
	}
}

// PlainFiles returns the path patterns of a member that is a file or csv input and nothing more.
func PlainFiles(member *yaml.Node) (patterns []string) {
	if c := tree.At(member, ""); (c.Kind == "file" || c.Kind == "csv") && len(tree.Items(member, "processors")) == 0 {
		for _, pattern := range tree.Items(c.Fields, "paths") {
			patterns = append(patterns, pattern.Value)
		}
	}
	return patterns
}
