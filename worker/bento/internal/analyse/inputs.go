package analyse

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Server is an http_server input's own listener. The worker opens it in the
// engine's place, because the engine does not report a failure to.
type Server struct {
	Address, CertFile, KeyFile string
	// Origins are those allowed by CORS; nil turns it off.
	Origins []string
}

func (p *Plan) planInputs() {
	for _, c := range p.All.Inputs {
		_, isWrapper := c.Children(tree.Inputs)
		p.OwnInput = p.OwnInput || c.Kind == "dynamic" || (!isWrapper && c.Kind != "resource" && c.Kind != p.InputPlugin())
		p.Lines = p.Lines || slices.Contains([]string{"file", "file_tail", "stdin", "socket", "socket_server", "subprocess", "dynamic"}, c.Kind)
		p.checkCSVCodec(c)
		switch c.Kind {
		case p.InputPlugin():
			p.checkPort(c, "input", p.Inputs)
			if p.inTurn(c) {
				p.fail(c.Path, "a port stays open as long as the gear runs, so it cannot be read in a sequence or a read_until",
					"move it to a broker, or leave it out: a gear reads its ports anyway")
			}
			if p.inSharedResource(c) {
				p.fail(c.Path, "a port cannot be read in a resource that is named twice", "name the resource once")
			}
		case "stdin":
			p.planStdin(c)
		case "file", "csv":
			p.planFiles(c)
		case "file_tail":
			p.planTail(c)
		case "http_server":
			p.planServedInput(c)
		case "dynamic":
			p.planDynamic(c, Input)
		}
	}
}

// inTurn reports whether c is inside an input that waits for its end, or cuts it short.
func (p *Plan) inTurn(c tree.Component) bool {
	return slices.ContainsFunc(p.All.Inputs, func(outer tree.Component) bool {
		return (outer.Kind == "sequence" || outer.Kind == "read_until") && strings.HasPrefix(c.Path, outer.Path+".")
	})
}

// IsJoin reports whether c is a sequence with a sharded_join.
func IsJoin(c tree.Component) bool {
	return c.Kind == "sequence" && !slices.Contains([]string{"", "none"}, tree.Text(c.Fields, "sharded_join", "type"))
}

// isJoinThatMayBeCut reports whether c is a join that another input may stop, and then end as if all had been read.
func (p *Plan) isJoinThatMayBeCut(c tree.Component) bool {
	return IsJoin(c) && (p.InDynamic(c) || slices.ContainsFunc(p.All.Inputs, func(outer tree.Component) bool {
		return outer.Kind == "read_until" && (strings.HasPrefix(c.Path, outer.Path+".") || strings.HasPrefix(c.Path, "input_resources."))
	}))
}

func (p *Plan) planFiles(c tree.Component) {
	switch {
	case len(tree.Items(c.Fields, "paths")) == 0:
		p.fail(c.Path, "the file input has no paths", "name the files to read, as in paths: [orders.jsonl]")
	case c.Kind == "csv" && !p.scansCSVItself(c) && tree.Bool(c.Fields, "delete_on_finish"):
		p.fail(c.Path, "the engine binary would run this input, and delete each file before its rows are delivered",
			"use a file input with the csv scanner, which has the same fields")
	case tree.Bool(c.Fields, "delete_on_finish") && slices.ContainsFunc(p.All.Inputs, p.isJoinThatMayBeCut):
		p.fail(c.Path, "a read_until or a dynamic input can stop the sharded_join while it holds rows, so no file is known to be delivered",
			"remove delete_on_finish, or move the sequence out of that input")
	case !readsStdin(c):
	case c.Kind == "file" && p.ScansItself(c.Fields):
		p.planStdin(c)
	default:
		p.fail(c.Path, "the engine binary would run this input, and it cannot read stdin", "name a file, or use a scanner and fields that are built in")
	}
}

func (p *Plan) planStdin(c tree.Component) {
	if p.Stdin != engine.NoStdin {
		p.fail(c.Path, "stdin is read twice", "keep one stdin input")
	}
	p.Stdin = engine.StdinRaw
	if c.Kind != "stdin" || !ReadsLines(c.Fields) || p.inTurn(c) || p.inSharedResource(c) {
		return
	}
	p.Stdin = engine.StdinLines
}

// ReadsLines reports whether an input's fields ask for plain lines and no more.
func ReadsLines(fields *yaml.Node) bool {
	if codec := tree.Text(fields, "codec"); codec != "" {
		return codec == "lines"
	}
	scanner := tree.At(tree.Get(fields, "scanner"), "")
	return scanner.Kind == "" || (scanner.Kind == "lines" && tree.Text(scanner.Fields, "custom_delimiter") == "")
}

// OmitsEmpty reports whether an input's fields ask to leave out blank lines.
func OmitsEmpty(fields *yaml.Node) bool { return tree.Bool(fields, "scanner", "lines", "omit_empty") }

func (p *Plan) planServedInput(c tree.Component) {
	address := tree.Text(c.Fields, "address")
	if address == "" {
		p.serve(c.Fields, "path", "/post")
		p.serve(c.Fields, "ws_path", "/post/ws")
		return
	}
	server := Server{Address: address, CertFile: tree.Text(c.Fields, "cert_file"), KeyFile: tree.Text(c.Fields, "key_file")}
	if tree.Bool(c.Fields, "cors", "enabled") {
		for _, origin := range tree.Items(c.Fields, "cors", "allowed_origins") {
			server.Origins = append(server.Origins, origin.Value)
		}
		if server.Origins == nil {
			p.fail(c.Path+".http_server.cors", "CORS is enabled for no origin", "list them in allowed_origins")
		}
	}
	if !p.InDynamic(c) {
		p.Servers = append(p.Servers, server)
	}
	p.Addresses = append(p.Addresses, address)
}

func (p *Plan) planServedOutput(c tree.Component) {
	if address := tree.Text(c.Fields, "address"); address != "" {
		p.Addresses = append(p.Addresses, address)
		return
	}
	p.serve(c.Fields, "path", "/get")
	p.serve(c.Fields, "stream_path", "/get/stream")
	p.serve(c.Fields, "ws_path", "/get/ws")
}

func (p *Plan) serve(fields *yaml.Node, key, fallback string) {
	if path := PathField(fields, key, fallback); path != "" {
		p.Endpoints = append(p.Endpoints, engine.Endpoint{Path: path})
	}
}

// PathField returns the URL path in a field of a server.
func PathField(fields *yaml.Node, key, fallback string) string {
	if tree.Get(fields, key) == nil {
		return fallback
	}
	return tree.Text(fields, key)
}

// Files returns the path patterns of every input of the given kinds, by the path of their field.
func (p *Plan) Files(kinds ...string) map[string][]string {
	files := map[string][]string{}
	for _, c := range p.All.Inputs {
		if !slices.Contains(kinds, c.Kind) {
			continue
		}
		field := c.Path + "." + c.Kind + ".paths"
		if p.csvInputs[c.Path] {
			field = c.Path + ".csv.paths"
		}
		for _, pattern := range tree.Items(c.Fields, "paths") {
			files[field] = append(files[field], pattern.Value)
		}
	}
	return files
}

// Commands returns the program of every component that starts one, by the path of its field.
func (p *Plan) Commands() map[string]string {
	commands := map[string]string{}
	for _, c := range slices.Concat(p.All.Inputs, p.All.Outputs, p.All.Processors) {
		if c.Kind == "subprocess" || c.Kind == "command" {
			commands[c.Path+"."+c.Kind+".name"] = tree.Text(c.Fields, "name")
		}
	}
	return commands
}

// inSharedResource reports whether c is part of an input resource that several inputs name, and so is the engine's to run.
func (p *Plan) inSharedResource(c tree.Component) bool {
	for label, resource := range byLabel(p.Root, "input_resources") {
		naming := slices.DeleteFunc(slices.Clone(p.All.Inputs), func(other tree.Component) bool {
			return other.Kind != "resource" || tree.Text(other.Fields) != label
		})
		if len(naming) > 1 && (c.Path == resource.Path || c.IsWithin(resource.Path)) {
			return true
		}
	}
	return false
}

// FirstInputs returns the fewest of the engine's inputs that connect when the gear starts to read.
func (p *Plan) FirstInputs() int { return p.firstInputs(tree.At(tree.Get(p.Root, "input"), "")) }

func (p *Plan) firstInputs(c tree.Component) (count int) {
	children, isWrapper := c.Children(tree.Inputs)
	switch {
	case slices.Contains([]string{"", "dynamic", "file", "file_tail", "generate", "http_server", "inproc", "resource", "stdin", p.InputPlugin()}, c.Kind):
		return 0
	case !isWrapper:
		return 1
	}
	for i, child := range children {
		if n := p.firstInputs(child); c.Kind != "sequence" {
			count += n
		} else if i == 0 || n < count {
			count = n // A worker may start at any of them.
		}
	}
	return count
}

// ReadsText reports whether an input's scanner takes text, and yet does not know a byte order mark.
func ReadsText(fields *yaml.Node) bool {
	return slices.Contains([]string{"json_array", "json_documents", "re_match"}, tree.At(tree.Get(fields, "scanner"), "").Kind)
}

// readsBatches reports whether an input's records must reach its processors together.
