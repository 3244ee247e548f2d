// Package benthos holds all that leans on the stream engine's wording or
// internals. Each use has a contract test, which fails if an upgrade breaks it.
package benthos

import (
	"errors"
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A Builder makes single components that share the resources, log and metrics of a running stream.
// Each is made at a dotted path, which its errors, log lines and metrics then carry.
type Builder struct {
	env       *service.Environment
	resources *service.Resources

	mu sync.Mutex
	// host is the config of a plugin in that stream. The engine builds only what it finds there.
	host *service.ParsedConfig
}

// Resources returns those of the stream.
func (b *Builder) Resources() *service.Resources { return b.resources }

// Environment returns the stream's components.
func (b *Builder) Environment() *service.Environment { return b.env }

// Input makes an input, which begins to read at once.
func (b *Builder) Input(path string, node *yaml.Node) (*service.OwnedInput, error) {
	return build(b, path, node, service.NewInputField(""), b.host.FieldInput)
}

// Processors makes a list of processors.
func (b *Builder) Processors(path string, list *yaml.Node) ([]*service.OwnedProcessor, error) {
	return build(b, path, list, service.NewProcessorListField(""), b.host.FieldProcessorList)
}

// Fields parses node by a spec's fields, for a component that the worker runs itself. Scanners and
// processors among them can be built from the result.
func (b *Builder) Fields(path string, node *yaml.Node, fields ...*service.ConfigField) (*service.ParsedConfig, error) {
	if node == nil {
		node = tree.Object()
	}
	return build(b, path, node, service.NewObjectField("", fields...), func(steps ...string) (*service.ParsedConfig, error) {
		last := len(steps) - 1
		siblings, err := b.host.FieldObjectMap(steps[:last]...) // Unlike a namespace, these do not look into the host again.
		return siblings[steps[last]], err
	})
}

func build[T any](b *Builder, path string, node *yaml.Node, field *service.ConfigField, construct func(...string) (T, error)) (made T, err error) {
	text, err := tree.Render(node)
	if err != nil {
		return made, err
	}
	parsed, err := service.NewConfigSpec().Field(field).ParseYAML(text, b.env)
	if err != nil {
		return made, err
	}
	value, valueErr := parsed.FieldAny()
	b.mu.Lock()
	defer b.mu.Unlock()
	fields, err := b.host.FieldAny()
	if err := errors.Join(valueErr, err); err != nil {
		return made, err
	}
	steps := strings.Split(path, ".")
	parent := fields.(map[string]any)
	defer delete(parent, steps[0])
	for _, step := range steps[:len(steps)-1] {
		next := map[string]any{}
		parent[step], parent = next, next
	}
	parent[steps[len(steps)-1]] = value
	return construct(steps...)
}
