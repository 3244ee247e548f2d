package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
)

// CSVInput is the field of the csv scanner that makes it read for a csv input. It holds that input's batch_count.
const CSVInput = "gearbox_input"

// respell writes the components that have several spellings in the one that
// the rest of the plan knows, so that each is planned and run by the same code.
func (p *Plan) respell() {
	all := survey(p.root)
	// A member gets a plan of its own, and is listed as the user wrote it.
	isMember := func(c component) bool {
		return slices.ContainsFunc(slices.Concat(all.inputs, all.outputs), func(outer component) bool {
			return outer.kind == "dynamic" && strings.HasPrefix(c.path, outer.path+".dynamic.")
		})
	}
	p.csvInputs = map[string]bool{}
	for _, c := range all.inputs {
		if !isMember(c) || readsStdin(c) {
			p.respellInput(c)
		}
	}
	for _, c := range all.outputs {
		if c.kind == "file" && !isMember(c) && paths.IsStdout(Text(c.fields, "path")) {
			remove(c.fields, "path")
			c.rename("stdout")
		}
	}
}

func (p *Plan) respellInput(c component) {
	if c.kind == "csv" && c.fields != nil && p.scansCSVItself(c) {
		set(c.fields, "scanner", object("csv", takeCSVFields(c.fields)))
		c.rename("file")
		p.csvInputs[c.path] = true
	}
	respellCSVCodec(c.scannerFields())
	// The supervisor splits lines itself, so that no crash loses one.
	if c.kind == "file" && len(items(c.fields, "paths")) == 1 && readsStdin(c) && ReadsLines(c.fields) {
		remove(c.fields, "paths")
		remove(c.fields, "delete_on_finish")
		c.rename("stdin")
	}
}

// scansCSVItself reports whether the worker knows all the fields of a csv input.
func (g Gear) scansCSVItself(c component) bool {
	return g.scansItself(object("scanner", object("csv", c.fields)))
}

// rename changes the component's type, and keeps its fields and its line.
func (c *component) rename(kind string) {
	remove(c.node, "type")
	c.node.Content[keyIndex(c.node, c.kind)].Value, c.kind = kind, kind
}

// takeCSVFields moves the fields of a csv input that a file input lacks to those of a scanner.
func takeCSVFields(input *yaml.Node) (scanner *yaml.Node) {
	move := func(to *yaml.Node, from, name string) {
		if value := remove(input, from); value != nil {
			set(to, name, value)
		}
	}
	rest := object("batch_count", literal("1"))
	move(rest, "batch_count", "batch_count")
	scanner = object(CSVInput, rest)
	move(scanner, "delimiter", "custom_delimiter")
	move(scanner, "parse_header_row", "parse_header_row")
	move(scanner, "lazy_quotes", "lazy_quotes")
	return scanner
}

var csvCodec = regexp.MustCompile(`^(p?gzip/)?(?:skipbom/)?csv(?:(-gzip)|(-safe)?(?::(?s:(.)))?)$`)

// scannerFields returns the fields among which a built-in input has its scanner or codec, or nil.
func (c component) scannerFields() *yaml.Node {
	switch c.kind {
	case "file", "stdin", "socket", "socket_server":
		return c.fields
	case "http_client":
		return Get(c.fields, "stream")
	}
	return nil
}

// checkCSVCodec refuses a chain of codecs that has CSV in it and no scanner to stand for it.
func (p *Plan) checkCSVCodec(c component) {
	codec := Text(c.scannerFields(), "codec")
	if strings.Contains("/"+codec, "/csv") && !csvCodec.MatchString(codec) {
		p.fail(c.path, fmt.Sprintf("the codec %q would read CSV without checking it", codec),
			"use scanner: {csv: {}}; for batches, add a batch policy, and for an archive, unpack it first")
	}
}

// IsCSVInput reports whether the fields of a file input were written as a csv input.
func IsCSVInput(fields *yaml.Node) bool { return Get(fields, "scanner", "csv", CSVInput) != nil }

// respellCSVCodec puts the scanner in the place of the older field, whose CSV the engine would read by itself.
func respellCSVCodec(fields *yaml.Node) {
	match := csvCodec.FindStringSubmatch(Text(fields, "codec"))
	if match == nil {
		return
	}
	zipped, safe, delimiter := match[1]+match[2] != "", match[3] != "", match[4]
	csv := object("custom_delimiter", delimiter)
	if safe {
		set(csv, "continue_on_error", literal("true"))
	}
	scanner := object("csv", csv)
	if zipped {
		scanner = object("decompress", object("algorithm", "gzip", "into", scanner))
	}
	remove(fields, "codec")
	set(fields, "scanner", scanner)
}

// readsStdin reports whether c is an input that reads standard input, by any name.
func readsStdin(c component) bool {
	if c.kind != "file" && c.kind != "csv" {
		return c.kind == "stdin"
	}
	return slices.ContainsFunc(items(c.fields, "paths"), func(path *yaml.Node) bool { return paths.IsStdin(path.Value) })
}

var mayBeDevice = regexp.MustCompile(`^(?:/|/dev/.*|/proc/.*)?\$\{!`)

// mayNameStdout reports whether c is a file output whose path may come out as a name for standard output.
func mayNameStdout(c component) bool {
	return c.kind == "file" && mayBeDevice.MatchString(Text(c.fields, "path"))
}

// writesItself reports whether c is a file output that needs no engine binary, which would not follow its path.
func writesItself(c component, parses func(mapping string) bool) bool {
	return c.kind == "file" && !slices.ContainsFunc(interpolation.FindAllString(Text(c.fields, "path"), -1),
		func(query string) bool { return !parses(query[len("${!") : len(query)-1]) })
}
