// Package posted reads and checks the config that a caller posts for a member.
package posted

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// maxDepth bounds how a posted config nests. Rendering it takes time and room by the square of that.
const maxDepth = 100

// A Checker gives posted configs the check that a scenario gets.
type Checker struct {
	Gear analyse.Gear
	// Text is the gear's config as the user wrote it, whose resources a member may name.
	Text  string
	Check func(engine.Request) engine.Verdict
}

// Read returns the member in a request's body, tidied.
func (c Checker) Read(sort analyse.Sort, body []byte) (member *yaml.Node, warnings string, err error) {
	if member, err = parse(body); err != nil {
		return nil, "", err
	}
	gearConfig, err := tree.Parse(c.Text)
	if err != nil {
		return nil, "", err
	}
	trial, err := c.Gear.Posted(sort, member, gearConfig)
	if err != nil {
		return nil, "", err
	}
	spec := &scenario.Gear{Name: c.Gear.Name, Inputs: c.Gear.Inputs, Outputs: c.Gear.Outputs, Bento: trial}
	problems := c.Check(engine.Request{Gear: spec}).Problems
	if failures := problems.Errors(); len(failures) > 0 {
		return nil, "", errors.New(strings.TrimSpace(describe(failures, "")))
	}
	// One with no line is about the rest of the trial.
	problems = slices.DeleteFunc(problems, func(p scenario.Problem) bool { return p.Line == 0 })
	return tree.Get(analyse.Tidy(trial), string(sort)), describe(problems, "warning: "), nil
}

func describe(problems scenario.Problems, prefix string) string {
	var text strings.Builder
	for _, p := range problems {
		text.WriteString(prefix)
		if p.Line > 0 {
			fmt.Fprintf(&text, "line %d: ", p.Line)
		}
		text.WriteString(hint.Join(p.Text, p.Hint) + "\n")
	}
	return text.String()
}

// parse reads JSON or YAML, whatever the request calls it: curl -d calls anything a form.
func parse(body []byte) (*yaml.Node, error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	node, err := parseOneDocument(body)
	if err != nil && json.Valid(body) {
		// The YAML parser knows neither a leading tab nor a surrogate pair.
		var value any
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.UseNumber()
		if decoder.Decode(&value) == nil {
			plain, _ := json.Marshal(value) // It came of JSON.
			node, err = parseOneDocument(plain)
		}
	}
	if err != nil {
		cure := "send one JSON or YAML document"
		if !bytes.ContainsRune(body, '\n') && !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
			cure = "curl -d takes the line breaks out of a file; send YAML with --data-binary"
		}
		return nil, hint.New("the body is not JSON or YAML: "+strings.TrimPrefix(err.Error(), "yaml: "), cure)
	}
	if node == nil || node.Kind != yaml.MappingNode || len(node.Content) == 0 {
		return nil, hint.New("the body is not the config of a component", `send one such as {"file": {"path": "data.txt"}}`)
	}
	return node, checkPlain(node, 0)
}

// parseOneDocument returns nil for an empty text.
func parseOneDocument(text []byte) (only *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return only, nil
		} else if err != nil {
			return nil, err
		}
		if node := tree.Get(document.Content[0]); node != nil && only != nil {
			return nil, fmt.Errorf("line %d: a second document", node.Line)
		} else if node != nil {
			only = node
		}
	}
}

// checkPlain refuses what JSON could not say, as the config is to be shown as JSON.
func checkPlain(node *yaml.Node, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("line %d: the config nests more than %d deep", node.Line, maxDepth)
	} else if node.Kind == yaml.AliasNode {
		return hint.Wrap(fmt.Errorf("line %d: a posted config cannot have an alias", node.Line), "write the value out")
	}
	seen := map[string]bool{}
	for i, element := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			if element.Kind != yaml.ScalarNode || element.ShortTag() == "!!merge" {
				return fmt.Errorf("line %d: a key must be a name", element.Line)
			} else if seen[element.Value] {
				return fmt.Errorf("line %d: the key %q is there twice", element.Line, element.Value)
			}
			seen[element.Value] = true
		}
		if err := checkPlain(element, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// JSON returns a config as a value that encoding/json can always encode.
func JSON(node *yaml.Node) any {
	switch node.Kind {
	case yaml.MappingNode:
		object := map[string]any{}
		for pair := range slices.Chunk(node.Content, 2) {
			object[pair[0].Value] = JSON(pair[1])
		}
		return object
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		for i, element := range node.Content {
			list[i] = JSON(element)
		}
		return list
	}
	var value any
	if !slices.Contains([]string{"!!null", "!!bool", "!!int", "!!float"}, node.ShortTag()) || node.Decode(&value) != nil {
		return node.Value
	}
	if number, ok := value.(float64); ok && (math.IsNaN(number) || math.IsInf(number, 0)) {
		return node.Value
	}
	return value
}

// Digest does not depend on how a config is laid out. It is "" for nil. Saved states and stored notes have it.
func Digest(member *yaml.Node) string {
	if member == nil {
		return ""
	}
	text, _ := json.Marshal(JSON(member))
	return fmt.Sprintf("%x", sha256.Sum256(text))
}
