package analyse

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

func (p *Plan) planOutputs() {
	for _, c := range p.All.Outputs {
		switch c.Kind {
		case "stdout":
			p.Stdout = true
		case p.OutputPlugin():
			p.checkPort(c, "output", append(slices.Clone(p.Outputs), proto.PortError))
		case "file":
			p.Stdout = p.Stdout || mayNameStdout(c)
		case "sync_response":
			p.Awaited = true
			if p.All.Buffer.Kind == "memory" {
				p.fail(c.Path, "a memory buffer answers the caller before a message gets to this sync_response",
					"remove the buffer, or respond with a sync_response among the input's processors")
			}
		case "http_server":
			p.planServedOutput(c)
		case "dynamic":
			p.Stdout = true // An output that is posted later may be one.
			p.planDynamic(c, Output)
		}
		if _, isWrapper := c.Children(tree.Outputs); !isWrapper {
			p.Concurrency = max(p.Concurrency, tree.Int(c.Fields, "max_in_flight"), usualInFlight[c.Kind])
		}
		if _, isConnector := linked.Outputs[c.Kind]; isConnector && !p.Delegates {
			p.Concurrency = max(p.Concurrency, InFlight(c))
		}
	}
	top := tree.At(tree.Get(p.Root, "output"), "output")
	p.planTopOutput(top)
	p.findExempt(top, false)
}

// usualInFlight has the default max_in_flight of the built-in outputs that the engine runs.
var usualInFlight = map[string]int{"cache": 64, "http_client": 64, "http_server": 1, "inproc": 1, "socket": 1, "subprocess": 1, "websocket": 1}

// InFlight returns how many writes an output may make at once. For a plugin that does not say, that is a guess.
func InFlight(c tree.Component) int {
	const usual = 64
	return max(1, cmp.Or(tree.Int(c.Fields, "max_in_flight"), usualInFlight[c.Kind], usual))
}

func (p *Plan) planTopOutput(top tree.Component) {
	switch {
	case top.Node == nil:
		ports := slices.DeleteFunc(slices.Clone(p.Outputs), func(port string) bool { return port == proto.PortError })
		if len(ports) > 1 {
			p.fail("", fmt.Sprintf("the gear has the output ports %s and no output section to choose between them", strings.Join(ports, ", ")),
				fmt.Sprintf("add an output with a switch whose cases name them, as in %s: {name: %s}", p.OutputPlugin(), ports[0]))
		}
		p.PassTo = p.PortName("", p.Outputs, proto.PortOut)
	case top.Kind == p.OutputPlugin():
		p.PassTo = p.PortOf(top)
	case top.Kind == "stdout" && slices.Contains([]string{"", "lines"}, tree.Text(top.Fields, "codec")):
		p.PassTo = proto.PortStdout
	case len(p.Outputs) > 0 && !slices.Equal(p.Outputs, []string{proto.PortError}) &&
		!tree.HasKind(p.All.Outputs, p.OutputPlugin(), "dynamic"):
		p.warn("output", "the gear has output ports, but its output section sends nothing to them",
			fmt.Sprintf("name %s in that section, or remove the section", p.OutputPlugin()))
	}
}

// PortOf returns the port that an output writes to, or "" if it is not the gear's plugin.
func (g Gear) PortOf(c tree.Component) string {
	if c.Kind != g.OutputPlugin() {
		return ""
	}
	return g.PortName(tree.Text(c.Fields, "name"), g.Outputs, proto.PortOut)
}

// AsksForFailures reports whether the index-th of a wrapper's outputs is meant to get failed messages.
func AsksForFailures(wrapper tree.Component, index int) bool {
	switch children, _ := wrapper.Children(tree.Outputs); wrapper.Kind {
	case "switch":
		return blobl.Mapping(tree.Text(wrapper.Fields, "cases", strconv.Itoa(index), "check")).AsksForFailures()
	case "fallback":
		return tree.HasKind(children[:index], "reject_errored")
	}
	return false
}

func (p *Plan) findExempt(c tree.Component, exempt bool) {
	exempt = exempt || p.PortOf(c) == proto.PortError
	if exempt && slices.Contains(p.ExemptOutputs, c.Path) {
		return
	}
	children, _ := c.Children(tree.Outputs)
	if resource, found := p.OutputResources[tree.Text(c.Fields)]; c.Kind == "resource" && found && (exempt || !p.visited[resource.Path]) {
		p.visited[resource.Path], children = true, []tree.Component{resource}
	}
	if exempt {
		p.ExemptOutputs = append(p.ExemptOutputs, c.Path)
	}
	for i, child := range children {
		p.findExempt(child, exempt || AsksForFailures(c, i))
	}
}

// OutputTakesFailures reports whether the output may yet deal with a message that comes to it failed.
func (p *Plan) OutputTakesFailures() bool {
	return len(p.ExemptOutputs) > 0 || tree.HasKind(p.All.Outputs, "dynamic") ||
		slices.ContainsFunc(p.All.Processors, func(c tree.Component) bool { return strings.HasPrefix(c.Path, "output") })
}

// LooksAtFailures reports whether anything that follows a delivery may treat a failed message otherwise than by failing it.
func (p *Plan) LooksAtFailures() bool {
	looks := func(c tree.Component) bool {
		return !p.isCutOff(c) && (c.Kind == "catch" || AnyBloblang(c.Node, blobl.Facts.ReadsErrors))
	}
	return len(p.ExemptOutputs) > 0 || slices.ContainsFunc(slices.Concat(p.All.Processors, p.All.Outputs), looks)
}

// ServesOutput reports whether callers fetch the gear's output over HTTP.
func (p *Plan) ServesOutput() bool { return tree.HasKind(p.All.Outputs, "http_server") }
