package source

import (
	"context"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// SurveyMember is Survey for a member of a dynamic input in the config root. Each route
// has what rename makes of its Name, which is "" only if the member adds no step to it.
func SurveyMember(root *yaml.Node, member tree.Component, portPlugin string, stdinIsLines bool, rename func(string) string) Layout {
	// Other members may come to name a resource, so all are left to the engine.
	shared := resources{byLabel: resourcesOf(root).byLabel}
	s := newSurveyor(shared, portPlugin, stdinIsLines)
	s.top = s.open(member, []tree.Component{{}})
	s.rename(rename)
	return s.Layout
}

// AwaitSettled waits, after Run, until all that its leaves have emitted is settled, and reports whether any of it was refused.
func (s *Set) AwaitSettled(ctx context.Context) (refused bool, err error) {
	s.eachNode(func(n *node) {
		if n.feed != nil && err == nil {
			var ofLeaf bool
			ofLeaf, err = n.feed.AwaitSettled(ctx)
			refused = refused || ofLeaf
		}
	})
	return refused, err
}

// Discard closes the leaves of a set that is not to be run.
func (s *Set) Discard() {
	s.eachNode(func(n *node) {
		if leaf, isEngine := n.leaf.(*EngineLeaf); isEngine {
			leaf.Discard()
			if s.env.Ended != nil {
				s.env.Ended(leaf.path)
			}
		}
	})
}

func (s *Set) eachNode(visit func(*node)) {
	if s.top != nil {
		s.top.each(visit)
	}
}
