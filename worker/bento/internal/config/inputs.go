package config

import (
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/proto"
)

// Server is an http_server input's own listener. The worker opens it in the
// engine's place, because the engine does not report a failure to.
type Server struct {
	Address, CertFile, KeyFile string
	// Origins are those allowed by CORS; nil turns it off.
	Origins []string
}

func (p *Plan) planInputs() {
	top := componentAt(Get(p.root, "input"), "input")
	p.File = top.kind == "file" && !readsBatches(top.fields) && p.scansItself(top.fields) && !readsStdin(top)
	plainStdin := top.kind == "stdin" && ReadsLines(top.fields)
	p.OmitBlankStdin = plainStdin && OmitsEmpty(top.fields)
	p.FileFields = top.fields
	p.EngineInput = top.node != nil && !p.File && !plainStdin
	for _, c := range p.all.inputs {
		_, isWrapper := c.children(inputChildren)
		p.OwnInput = p.OwnInput || c.kind == "dynamic" || (!isWrapper && c.kind != "resource" && c.kind != p.InputPlugin())
		p.Lines = p.Lines || slices.Contains([]string{"file", "stdin", "socket", "socket_server", "subprocess", "dynamic"}, c.kind)
		p.checkCSVCodec(c)
		switch c.kind {
		case p.InputPlugin():
			p.checkPort(c, "input", p.Inputs)
			if p.inTurn(c) {
				p.fail(c.path, "a port stays open as long as the gear runs, so it cannot be read in a sequence or a read_until",
					"move it to a broker, or leave it out: a gear reads its ports anyway")
			}
			p.EnginePorts = append(p.EnginePorts, p.PortName(Text(c.fields, "name"), p.Inputs, proto.PortIn))
		case "stdin":
			p.planStdin(c)
		case "file", "csv":
			p.planFiles(c)
		case "http_server":
			p.planServedInput(c)
		case "dynamic":
			p.planDynamic(c, Input)
		}
	}
}

func (p *Plan) isPort(c component) bool {
	return c.kind == p.InputPlugin() || (c.kind == "stdin" && p.Stdin == engine.StdinLines)
}

// holdsPort reports whether c reads a port, or names a resource that does.
func (p *Plan) holdsPort(c component) bool {
	return slices.ContainsFunc(flatten([]component{c}, inputChildren), func(inner component) bool {
		return p.isPort(inner) || slices.ContainsFunc(flatten(p.resourceOf(inner), inputChildren), p.isPort)
	})
}

// resourceOf returns the input resource that c names, if it names one.
func (p *Plan) resourceOf(c component) []component {
	return slices.DeleteFunc(find(p.root, "", "input_resources.*"), func(resource component) bool {
		return c.kind != "resource" || Text(resource.node, "label") != Text(c.fields)
	})
}

// inTurn reports whether c is inside an input that waits for its end, or cuts it short.
func (p *Plan) inTurn(c component) bool {
	return slices.ContainsFunc(p.all.inputs, func(outer component) bool {
		return (outer.kind == "sequence" || outer.kind == "read_until") && strings.HasPrefix(c.path, outer.path+".")
	})
}

func isJoin(c component) bool {
	return c.kind == "sequence" && !slices.Contains([]string{"", "none"}, Text(c.fields, "sharded_join", "type"))
}

// Joins reports whether an input is a sequence with a sharded_join.
func (p *Plan) Joins() bool { return slices.ContainsFunc(p.all.inputs, isJoin) }

// isJoinThatMayBeCut reports whether c is a join that another input may stop, and then end as if all had been read.
func (p *Plan) isJoinThatMayBeCut(c component) bool {
	return isJoin(c) && (p.inDynamic(c) || slices.ContainsFunc(p.all.inputs, func(outer component) bool {
		return outer.kind == "read_until" && (strings.HasPrefix(c.path, outer.path+".") || strings.HasPrefix(c.path, "input_resources."))
	}))
}

func (p *Plan) planFiles(c component) {
	switch {
	case len(items(c.fields, "paths")) == 0:
		p.fail(c.path, "the file input has no paths", "name the files to read, as in paths: [orders.jsonl]")
	case c.kind == "csv" && !p.scansCSVItself(c) && flag(c.fields, "delete_on_finish"):
		p.fail(c.path, "the engine binary would run this input, and delete each file before its rows are delivered",
			"use a file input with the csv scanner, which has the same fields")
	case flag(c.fields, "delete_on_finish") && slices.ContainsFunc(p.all.inputs, p.isJoinThatMayBeCut):
		p.fail(c.path, "a read_until or a dynamic input can stop the sharded_join while it holds rows, so no file is known to be delivered",
			"remove delete_on_finish, or move the sequence out of that input")
	case !readsStdin(c):
	case c.kind == "file" && p.scansItself(c.fields):
		p.planStdin(c)
	default:
		p.fail(c.path, "the engine binary would run this input, and it cannot read stdin", "name a file, or use a scanner and fields that are built in")
	}
}

func (p *Plan) planStdin(c component) {
	if p.Stdin != engine.NoStdin {
		p.fail(c.path, "stdin is read twice", "keep one stdin input")
	}
	p.Stdin = engine.StdinRaw
	if c.kind != "stdin" || !ReadsLines(c.fields) || p.inTurn(c) {
		return
	}
	if p.Stdin = engine.StdinLines; p.EngineInput {
		p.EnginePorts = append(p.EnginePorts, proto.PortStdin)
	}
}

// ReadsLines reports whether an input's fields ask for plain lines and no more.
func ReadsLines(fields *yaml.Node) bool {
	if codec := Text(fields, "codec"); codec != "" {
		return codec == "lines"
	}
	scanner := componentAt(Get(fields, "scanner"), "")
	return scanner.kind == "" || (scanner.kind == "lines" && Text(scanner.fields, "custom_delimiter") == "")
}

// OmitsEmpty reports whether an input's fields ask to leave out blank lines.
func OmitsEmpty(fields *yaml.Node) bool { return flag(fields, "scanner", "lines", "omit_empty") }

// ReadsText reports whether an input's scanner takes text, and yet does not know a byte order mark.
func ReadsText(fields *yaml.Node) bool {
	return slices.Contains([]string{"json_array", "json_documents", "re_match"}, componentAt(Get(fields, "scanner"), "").kind)
}

// readsBatches reports whether an input's records must reach its processors together.
func readsBatches(fields *yaml.Node) bool {
	return path.Base(Text(fields, "codec")) == "multipart" || number(fields, "scanner", "csv", CSVInput, "batch_count") > 1
}

func (p *Plan) planServedInput(c component) {
	address := Text(c.fields, "address")
	if address == "" {
		p.serve(c.fields, "path", "/post")
		p.serve(c.fields, "ws_path", "/post/ws")
		return
	}
	server := Server{Address: address, CertFile: Text(c.fields, "cert_file"), KeyFile: Text(c.fields, "key_file")}
	if flag(c.fields, "cors", "enabled") {
		for _, origin := range items(c.fields, "cors", "allowed_origins") {
			server.Origins = append(server.Origins, origin.Value)
		}
		if server.Origins == nil {
			p.fail(c.path+".http_server.cors", "CORS is enabled for no origin", "list them in allowed_origins")
		}
	}
	if !p.inDynamic(c) {
		p.Servers = append(p.Servers, server)
	}
	p.Addresses = append(p.Addresses, address)
}

func (p *Plan) planServedOutput(c component) {
	if address := Text(c.fields, "address"); address != "" {
		p.Addresses = append(p.Addresses, address)
		return
	}
	p.serve(c.fields, "path", "/get")
	p.serve(c.fields, "stream_path", "/get/stream")
	p.serve(c.fields, "ws_path", "/get/ws")
}

func (p *Plan) serve(fields *yaml.Node, key, fallback string) {
	if path := pathField(fields, key, fallback); path != "" {
		p.Endpoints = append(p.Endpoints, engine.Endpoint{Path: path})
	}
}

func pathField(fields *yaml.Node, key, fallback string) string {
	if Get(fields, key) == nil {
		return fallback
	}
	return Text(fields, key)
}

// Files returns the path patterns of every input of the given kinds, by the path of their field.
func (p *Plan) Files(kinds ...string) map[string][]string {
	files := map[string][]string{}
	for _, c := range p.all.inputs {
		if !slices.Contains(kinds, c.kind) {
			continue
		}
		field := c.path + "." + c.kind + ".paths"
		if p.csvInputs[c.path] {
			field = c.path + ".csv.paths"
		}
		for _, pattern := range items(c.fields, "paths") {
			files[field] = append(files[field], pattern.Value)
		}
	}
	return files
}

// Commands returns the program of every component that starts one, by the path of its field.
func (p *Plan) Commands() map[string]string {
	commands := map[string]string{}
	for _, c := range slices.Concat(p.all.inputs, p.all.outputs, p.all.processors) {
		if c.kind == "subprocess" || c.kind == "command" {
			commands[c.path+"."+c.kind+".name"] = Text(c.fields, "name")
		}
	}
	return commands
}

// Labels returns the labels of a section of resources.
func (p *Plan) Labels(section string) (labels []string) {
	for _, resource := range items(p.root, section) {
		labels = append(labels, Text(resource, "label"))
	}
	return labels
}
