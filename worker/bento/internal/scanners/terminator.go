package scanners

import (
	"cmp"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"
)

// Terminator returns the text that ends each record of the scanner that FromParsed returns, or "" if none is known to.
func Terminator(conf *service.ParsedConfig) string {
	if conf.Contains("codec") {
		name, _ := conf.FieldString("codec") // FromParsed reports what is wrong.
		switch kind, argument, _ := strings.Cut(name, ":"); {
		case strings.Contains(name, "/"):
		case kind == "delim":
			return argument
		case kind == "lines" || kind == "csv" || kind == "csv-safe":
			return "\n"
		}
		return ""
	}
	value, _ := conf.FieldAny("scanner")
	var scanner struct {
		Lines *struct {
			Delimiter string `yaml:"custom_delimiter"`
		}
		CSV *struct{}
	}
	node, isNode := value.(interface{ Decode(any) error }) // The engine has a YAML package of its own.
	if !isNode {
		plain := new(yaml.Node)
		_ = plain.Encode(value)
		node = plain
	}
	_ = node.Decode(&scanner)
	switch {
	case scanner.Lines != nil:
		return cmp.Or(scanner.Lines.Delimiter, "\n")
	case scanner.CSV != nil:
		return "\n"
	}
	return ""
}
