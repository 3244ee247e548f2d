package config

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Pipe starts the name of the inproc output that stands in the place of a dynamic one.
const Pipe = "gearbox_dynamic_pipe"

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

	around place
}

// DynamicBase returns the URL path of the list of a dynamic component with the given prefix.
func DynamicBase(prefix string, sort Sort) string { return path.Join("/", prefix, string(sort)+"s") }

// MemberPath returns the steps to a member in the config.
func (d *Dynamic) MemberPath(id string) []string {
	return append(strings.Split(d.Path, "."), "dynamic", string(d.Sort)+"s", id)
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

// inDynamic reports whether c is part of a member, which has a plan of its own.
func (p *Plan) inDynamic(c tree.Component) bool {
	return slices.ContainsFunc(p.Dynamics, func(d *Dynamic) bool { return d.holds(c) })
}

// divertDynamic has a dynamic output hand its batches to the worker. No output
// plugin could take them in order and yet answer them out of order.
func (p *Plan) divertDynamic(c tree.Component, at place) {
	for _, d := range p.Dynamics {
		if d.Path == c.Path && !p.dry {
			d.around = at
			replace(c, "inproc")
			tree.Set(c.Node, "inproc", tree.Scalar(Pipe+d.Base))
		}
	}
}

// PipeReader returns the input that reads what a dynamic output is given.
func (d *Dynamic) PipeReader() *yaml.Node { return tree.Object("inproc", Pipe+d.Base) }

// Responds reports whether the config has a sync_response.
func (p *Plan) Responds() bool {
	return tree.HasKind(slices.Concat(p.all.outputs, p.all.processors), "sync_response")
}

// Member is the plan of one member of a dynamic component.
type Member struct {
	*Plan
	// Node is the member as the engine is to run it.
	Node *yaml.Node
	// Shared holds the prefixes of its servers that are on the supervisor's address, and Paths what they serve.
	Shared, Paths []string
	// Own holds its other servers, by prefix.
	Own map[string]Server
}

// sharedAddress marks a member's server that has none of its own.
const sharedAddress = "shared"

// NewMember rewrites a member as Stream would in the dynamic component's place.
// nextServer gives out the index for ServerPrefix, as no two servers may ever have the same.
func (p *Plan) NewMember(d *Dynamic, member *yaml.Node, nextServer func(count int) int) *Member {
	m := &Member{Node: tree.Clone(member), Own: map[string]Server{}}
	root := tree.Object("output", m.Node)
	if d.Sort == Input {
		root = tree.Object("input", tree.Object("broker", tree.Object("inputs", tree.List(m.Node))))
	}
	all := survey(root)
	for _, c := range all.inputs {
		if c.Kind == "http_server" && tree.Text(c.Fields, "address") == "" {
			m.Paths = append(m.Paths, pathField(c.Fields, "path", "/post"))
			tree.Set(c.EditFields(), "address", tree.Scalar(sharedAddress))
		}
	}
	for _, c := range all.outputs {
		if c.Kind != "http_server" || tree.Text(c.Fields, "address") != "" {
			continue
		}
		prefix := ServerPrefix(nextServer(1))
		m.Shared, m.Paths = append(m.Shared, prefix), append(m.Paths, pathField(c.Fields, "path", "/get"))
		for key, fallback := range map[string]string{"path": "/get", "stream_path": "/get/stream", "ws_path": "/get/ws"} {
			if path := pathField(c.Fields, key, fallback); path != "" {
				tree.Set(c.EditFields(), key, tree.Scalar(prefix+path))
			}
		}
	}
	m.Plan = New(root, p.Gear)
	m.EnginePorts, m.around, m.firstServer = nil, d.around, nextServer(len(m.Servers))
	for i, server := range m.Servers {
		if prefix := ServerPrefix(m.firstServer + i); server.Address == sharedAddress {
			m.Shared = append(m.Shared, prefix)
		} else {
			m.Own[prefix] = server
		}
	}
	if d.Sort == Output {
		m.DirectPort, m.DirectFile = "", ""
	}
	m.Stream(Run{})
	m.placeGuards(d)
	labelScaffolding(m.Node)
	return m
}

// placeGuards gives a member's guards the paths that the gear's own plan knows.
func (m *Member) placeGuards(d *Dynamic) {
	for _, c := range m.all.outputs {
		// The scenario may have exempted the resource, not knowing of this use of it.
		if c.Kind == "resource" && !m.exemptResources[tree.Text(c.Fields)] {
			m.addGuard(c.Node, GuardEarly, c.Path)
		}
	}
	tree.EachEntry(m.Node, func(key string, guard *yaml.Node) {
		if at := tree.Get(guard, "path"); key != Guard || at == nil {
			return
		} else if tree.Text(guard, "mode") == string(GuardLeaf) && m.IsOwnOutput(at.Value) {
			at.Value = d.Path
		} else {
			at.Value = d.Path + ".dynamic" + strings.TrimPrefix(at.Value, "output")
		}
	})
}

// Posted readies a posted member: it accepts file.path, and refuses what only a scenario can have.
// The config that it returns has the member beside the resources of the gear's, for a dry run.
func (g Gear) Posted(sort Sort, member, gearConfig *yaml.Node) (trial *yaml.Node, err error) {
	trial = tree.Object("output", tree.Object("drop", tree.Object()))
	tree.Set(trial, string(sort), member)
	all := survey(trial)
	for _, c := range slices.Concat(all.inputs, all.outputs, all.processors) {
		line := "line " + strconv.Itoa(c.Node.Line)
		switch {
		case readsStdin(c):
			return nil, hint.Wrap(fmt.Errorf("%s: the supervisor owns stdin, so a posted input cannot read it", line), "put the stdin input in the scenario")
		case c.Kind == g.InputPlugin():
			return nil, hint.Wrap(fmt.Errorf("%s: a posted input cannot read a port", line), "leave it out: a gear reads its ports anyway")
		case c.Kind == "dynamic":
			return nil, hint.Wrap(fmt.Errorf("%s: a dynamic %s cannot be inside another", line, sort), "post its members one by one")
		case tree.Bool(c.Fields, "delete_on_finish") && slices.ContainsFunc(all.inputs, isJoin):
			return nil, hint.Wrap(fmt.Errorf("%s: a posted sharded_join can be stopped while it holds rows, so no file is known to be delivered", line),
				"remove delete_on_finish")
		case strings.HasPrefix(c.Kind, "gearbox_"):
			return nil, fmt.Errorf("%s: there is no component called %q", line, c.Kind)
		}
	}
	for _, c := range all.inputs {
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
