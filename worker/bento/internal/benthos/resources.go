package benthos

import (
	"context"
	"fmt"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// BuildResources constructs each resource in the given sections of root now. Left to their first
// use, a bad one would fail every message, and two threads could each build their own.
func BuildResources(resources *service.Resources, root *yaml.Node, sections ...string) error {
	for _, section := range sections {
		for i, resource := range tree.Items(root, section) {
			if err := buildResource(resources, section, tree.Text(resource, "label")); err != nil {
				// The engine's own path into a resource leaves out its index.
				at := fmt.Sprintf("path root.%s.%d", section, i)
				return fmt.Errorf("%s: %s", at, strings.ReplaceAll(err.Error(), "path root."+section, at))
			}
		}
	}
	return nil
}

// StartInput constructs an input resource now, unless that has been done. Two inputs that name it could each build their own.
func (b *Builder) StartInput(label string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return buildResource(b.resources, "input_resources", label)
}

func buildResource(resources *service.Resources, section, label string) error {
	ctx := context.Background()
	switch section {
	case "cache_resources":
		return resources.AccessCache(ctx, label, func(service.Cache) {})
	case "rate_limit_resources":
		return resources.AccessRateLimit(ctx, label, func(service.RateLimit) {})
	case "input_resources":
		return resources.AccessInput(ctx, label, func(*service.ResourceInput) {})
	case "output_resources":
		return resources.AccessOutput(ctx, label, func(*service.ResourceOutput) {})
	}
	// The one call that Bento lacks. It builds these at its start, so there this could do nothing.
	return resources.AccessProcessor(ctx, label, func(*service.ResourceProcessor) {})
}
