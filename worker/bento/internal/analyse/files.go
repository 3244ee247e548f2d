package analyse

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// CSVInput is the field of the csv scanner that makes it read for a csv input. It holds that input's batch_count.
const CSVInput = "gearbox_input"

// respell writes the components that have several spellings in the one that
// the rest of the plan knows, so that each is planned and run by the same code.
func (p *Plan) respell() {
	all := Survey(p.Root)
	// A member gets a plan of its own, and is listed as the user wrote it.
	isMember := func(c tree.Component) bool {
		return slices.ContainsFunc(slices.Concat(all.Inputs, all.Outputs), func(outer tree.Component) bool {
			return outer.Kind == "dynamic" && strings.HasPrefix(c.Path, outer.Path+".dynamic.")
		})
	}
	p.csvInputs = map[string]bool{}
	for _, c := range all.Inputs {
		if !isMember(c) || readsStdin(c) {
			p.respellInput(c)
		}
	}
	for _, c := range all.Outputs {
		if c.Kind == "file" && !isMember(c) && paths.IsStdout(tree.Text(c.Fields, "path")) {
			tree.Remove(c.Fields, "path")
			rename(&c, "stdout")
		}
	}
}

func (p *Plan) respellInput(c tree.Component) {
	if c.Kind == "csv" && c.Fields != nil && p.scansCSVItself(c) {
		tree.Set(c.Fields, "scanner", tree.Object("csv", takeCSVFields(c.Fields)))
		rename(&c, "file")
		p.csvInputs[c.Path] = true
	}
	respellCSVCodec(scannerFields(c))
	// The supervisor splits lines itself, so that no crash loses one.
	if c.Kind == "file" && len(tree.Items(c.Fields, "paths")) == 1 && readsStdin(c) && ReadsLines(c.Fields) {
		tree.Remove(c.Fields, "paths")
		tree.Remove(c.Fields, "delete_on_finish")
		rename(&c, "stdin")
	}
}

// scansCSVItself reports whether the worker knows all the fields of a csv input.
func (g Gear) scansCSVItself(c tree.Component) bool {
	return g.ScansItself(tree.Object("scanner", tree.Object("csv", c.Fields)))
}

// rename changes the component's type, and keeps its fields and its line.
func rename(c *tree.Component, kind string) {
	tree.Remove(c.Node, "type")
	c.Node.Content[tree.KeyIndex(c.Node, c.Kind)].Value, c.Kind = kind, kind
}

// takeCSVFields moves the fields of a csv input that a file input lacks to those of a scanner.
func takeCSVFields(input *yaml.Node) (scanner *yaml.Node) {
	move := func(to *yaml.Node, from, name string) {
		if value := tree.Remove(input, from); value != nil {
			tree.Set(to, name, value)
		}
	}
	rest := tree.Object("batch_count", tree.Literal("1"))
	move(rest, "batch_count", "batch_count")
	scanner = tree.Object(CSVInput, rest)
	move(scanner, "delimiter", "custom_delimiter")
	move(scanner, "parse_header_row", "parse_header_row")
	move(scanner, "lazy_quotes", "lazy_quotes")
	move(scanner, "expected_headers", "expected_headers")
	move(scanner, "expected_number_of_fields", "expected_number_of_fields")
	return scanner
}

var csvCodec = regexp.MustCompile(`^(p?gzip/)?(?:skipbom/)?csv(?:(-gzip)|(-safe)?(?::(?s:(.)))?)$`)

// scannerFields returns the fields among which a built-in input has its scanner or codec, or nil.
func scannerFields(c tree.Component) *yaml.Node {
	switch c.Kind {
	case "file", "stdin", "socket", "socket_server":
		return c.Fields
	case "http_client":
		return tree.Get(c.Fields, "stream")
	}
	return nil
}

// checkCSVCodec refuses a chain of codecs that has CSV in it and no scanner to stand for it.
func (p *Plan) checkCSVCodec(c tree.Component) {
	codec := tree.Text(scannerFields(c), "codec")
	if strings.Contains("/"+codec, "/csv") && !csvCodec.MatchString(codec) {
		p.fail(c.Path, fmt.Sprintf("the codec %q would read CSV without checking it", codec),
			"use scanner: {csv: {}}; for batches, add a batch policy, and for an archive, unpack it first")
	}
}

// IsCSVInput reports whether the fields of a file input were written as a csv input.
func IsCSVInput(fields *yaml.Node) bool { return tree.Get(fields, "scanner", "csv", CSVInput) != nil }

// respellCSVCodec puts the scanner in the place of the older field, whose CSV the engine would read by itself.
func respellCSVCodec(fields *yaml.Node) {
	match := csvCodec.FindStringSubmatch(tree.Text(fields, "codec"))
	if match == nil {
		return
	}
	zipped, safe, delimiter := match[1]+match[2] != "", match[3] != "", match[4]
	csv := tree.Object("custom_delimiter", delimiter)
	if safe {
		tree.Set(csv, "continue_on_error", tree.Literal("true"))
	}
	scanner := tree.Object("csv", csv)
	if zipped {
		scanner = tree.Object("decompress", tree.Object("algorithm", "gzip", "into", scanner))
	}
	tree.Remove(fields, "codec")
	tree.Set(fields, "scanner", scanner)
}

func (p *Plan) planTail(c tree.Component) {
	path := tree.Text(c.Fields, "path")
	info, err := os.Stat(path)
	switch {
	case p.isLeftToTheEngine(c, 0):
		p.fail(c.Path, "a file_tail cannot keep its place in a read_until, a sharded_join, or a resource that is named twice or by a dynamic input's member",
			"make it the gear's input, or put it in a broker; to read a file as far as it goes and stop, use a file input")
	case path == "":
		p.fail(c.Path, "the file_tail input has no path", "name the file to follow, as in path: app.log")
	case paths.IsStdin(path):
		p.fail(c.Path, "a file_tail cannot follow stdin", "use a stdin input")
	case err == nil && !info.Mode().IsRegular():
		p.fail(c.Path, fmt.Sprintf("%q is not a regular file", path), "name one file; a file input can read a pipe or a device")
	case err != nil && strings.ContainsAny(path, "*?"):
		p.warn(c.Path, fmt.Sprintf("a file_tail takes no pattern, and will wait for a file that is called %q", path), "put one for each file in a broker")
	}
}

// isLeftToTheEngine is isCutOff for an input, by way of the resources that it is in. depth counts those, which may name each other.
func (p *Plan) isLeftToTheEngine(c tree.Component, depth int) bool {
	resources := byLabel(p.Root, "input_resources")
	return p.isCutOff(c) || (depth < len(resources) && slices.ContainsFunc(p.All.Inputs, func(naming tree.Component) bool {
		resource, known := resources[tree.Text(naming.Fields)]
		namesIt := naming.Kind == "resource" && known && (c.Path == resource.Path || c.IsWithin(resource.Path))
		return namesIt && (p.InDynamic(naming) || p.isLeftToTheEngine(naming, depth+1))
	}))
}

// readsStdin reports whether c is an input that reads standard input, by any name.
func readsStdin(c tree.Component) bool {
	if c.Kind != "file" && c.Kind != "csv" {
		return c.Kind == "stdin"
	}
	return slices.ContainsFunc(tree.Items(c.Fields, "paths"), func(path *yaml.Node) bool { return paths.IsStdin(path.Value) })
}

// mayNameStdout reports whether c is a file output whose path may come out as a name for standard output.
func mayNameStdout(c tree.Component) bool {
	start, queries, _ := blobl.Queries(tree.Text(c.Fields, "path"))
	mayBeDevice := start == "" || start == "/" || strings.HasPrefix(start, "/dev/") || strings.HasPrefix(start, "/proc/")
	return c.Kind == "file" && len(queries) > 0 && mayBeDevice
}
