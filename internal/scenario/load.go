package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"go.yaml.in/yaml/v3"
)

// MaxSize is the size of the largest scenario file, in bytes.
const MaxSize = 4 << 20

// Options changes how a scenario is read. The zero value reads it as it is.
type Options struct {
	Set       []string                    // overrides, each PATH=VALUE
	LookupEnv func(string) (string, bool) // default: os.LookupEnv
	ImportPaths
}

// Load reads a scenario, or a plain Bento config, from a file. An error is a
// Problems that holds every error found, sorted by line.
func Load(path string, o Options) (*Scenario, error) {
	text, problems := readFile(path, scenarioFile)
	if problems != nil {
		return nil, problems
	}
	return Parse(path, text, o)
}

func readFile(path string, kind fileKind) ([]byte, Problems) {
	text, err := readBounded(path)
	if err != nil {
		hint := "check the path and the file's permissions"
		if errors.Is(err, syscall.EISDIR) {
			hint = "name a YAML file inside it"
		}
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return nil, Problems{{File: path, Text: fmt.Sprintf("cannot read the %s: %v", kind.noun, err), Hint: hint}}
	}
	return text, nil
}

func readBounded(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}

// Parse is Load for text that is already in memory; file names it in errors.
func Parse(file string, text []byte, o Options) (*Scenario, error) {
	if o.LookupEnv == nil {
		o.LookupEnv = os.LookupEnv
	}
	l := &loader{file: file, overridden: len(o.Set) > 0}
	var s *Scenario
	if root := l.document(text, scenarioFile, o.LookupEnv); root != nil {
		for _, override := range o.Set {
			l.override(root, override)
		}
		s = l.scenario(root)
	}
	l.addImports(s, o)
	if err := l.err(); err != nil {
		return nil, err
	}
	s.Warnings = l.problems.Warnings()
	return s, nil
}

var (
	scenarioKeys = []string{"gears", "wires", "racks", "meta"}
	engineKeys   = []string{
		"input", "pipeline", "output", "buffer", "http", "logger", "metrics", "tracer",
		"input_resources", "processor_resources", "output_resources", "cache_resources",
		"rate_limit_resources", "shutdown_delay", "shutdown_timeout",
	}
)

func hasAny(n *yaml.Node, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return value(n, key) != nil })
}

func (l *loader) scenario(root *yaml.Node) *Scenario {
	s := &Scenario{File: l.file, Name: strings.TrimSuffix(filepath.Base(l.file), filepath.Ext(l.file))}
	if !hasAny(root, scenarioKeys) && hasAny(root, engineKeys) {
		s.Plain = true
		s.Gears = []*Gear{l.plainGear(root)}
		return s
	}

	before := len(l.problems)
	l.refuseTypos(root, scenarioKeys, func(key string) string {
		switch {
		case key == "supervise":
			return "move it into the gear that it is for"
		case slices.Contains(engineKeys, key):
			return "move it under a gear's config.bento"
		}
		return ""
	})
	gears := l.list(field(root, "", "gears"))
	if len(gears) == 0 {
		if len(l.problems) == before {
			l.fail(root, "the scenario has no gears", "list them under gears, or write a Bento config with input, pipeline or output")
		}
		return s
	}
	if name := l.text(field(l.mapping(field(root, "", "meta")), "meta", "name")); name != "" {
		s.Name = name
	}

	t := &topology{loader: l, s: s, gears: make(map[string]*wiredGear, len(gears))}
	t.readRacks(field(root, "", "racks"))
	for _, item := range gears {
		t.addGear(item)
	}
	t.readWires(field(root, "", "wires"))
	return s
}

// plainGear wraps a Bento config, with the input and output that Bento assumes.
func (l *loader) plainGear(config *yaml.Node) *Gear {
	for _, end := range [][2]string{{"input", "stdin"}, {"output", "stdout"}} {
		if n := value(config, end[0]); absent(n) || n.Kind == yaml.MappingNode && len(n.Content) == 0 {
			put(config, end[0], newMap(newText(end[1]), newMap()))
		}
	}
	var supervise *yaml.Node
	for i := 0; i+1 < len(config.Content) && supervise == nil; i += 2 {
		if config.Content[i].Value == "supervise" {
			supervise = config.Content[i+1]
			config.Content = slices.Delete(config.Content, i, i+2)
		}
	}
	n := gearNode("main", string(Bento), newMap(newText("bento"), config), supervise)
	n.Line = config.Line
	return l.gear(n).Gear
}

func gearNode(name, gearType string, config, supervise *yaml.Node) *yaml.Node {
	n := newMap()
	put(n, "name", newText(name))
	put(n, "type", newText(gearType))
	put(n, "config", config)
	if supervise != nil {
		put(n, "supervise", supervise)
	}
	return n
}

// FromValues builds one gear from Go values, with the checks that a file gets
// but without expanding variables. It has no wires, so it has only the ports
// that config declares. An error is a Problems.
func FromValues(name, gearType string, config, supervise map[string]any) (*Gear, error) {
	configNode, configErr := toNode(config)
	superviseNode, superviseErr := toNode(supervise)
	if err := cmp.Or(configErr, superviseErr); err != nil {
		return nil, Problems{{Gear: name, Text: fmt.Sprint("cannot use the config: ", err),
			Hint: "build it from maps, slices, strings, numbers and booleans"}}
	}
	l := &loader{}
	g := l.gear(gearNode(name, gearType, configNode, superviseNode))
	if err := l.err(); err != nil {
		return nil, err
	}
	return g.Gear, nil
}
