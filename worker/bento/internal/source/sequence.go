package source

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// readInTurn reads a sequence from the child whose turn it is, which has been built.
func (s *Set) readInTurn(n *node) (finished bool) {
	first := s.turnOf(n)
	for _, child := range n.children[:first] {
		s.tidyAfterEarlier(child)
	}
	for turn := first; turn < len(n.children); turn++ {
		child := n.children[turn]
		if turn > 0 && n.children[turn-1].holdsBack() {
			s.awaitSettled(n.children[turn-1])
		}
		if turn > first && !s.buildNext(child) {
			return false
		}
		if !s.read(child) {
			return false
		}
		s.env.keep(map[string][]byte{n.key: fmt.Append(nil, identityOf(n.at), turn+1)})
	}
	return true
}

// awaitSettled waits until the batches of a part that has ended have gone on, so that the next part's messages come after them.
func (s *Set) awaitSettled(n *node) {
	reading := s.env.reading() // Its end stops the next part too.
	_ = s.env.Session.AwaitInherited(reading)
	n.each(func(inner *node) {
		if inner.feed != nil {
			_, _ = inner.feed.AwaitSettled(reading)
		}
	})
}

// buildNext reports whether there is a child to read. One that cannot be built is reported, and ends the sequence.
func (s *Set) buildNext(child *node) (ok bool) {
	if s.env.reading().Err() != nil {
		return false
	}
	err := s.build(child)
	if err == nil {
		return true
	}
	s.env.Session.Report(fmt.Errorf("the rest of the sequence was not read: %w", err), proto.Fault{})
	child.each(func(inner *node) {
		if leaf, isEngine := inner.leaf.(*EngineLeaf); isEngine {
			leaf.Discard()
		}
	})
	return false
}

// turnOf returns how many children of a sequence earlier workers have finished.
func (s *Set) turnOf(n *node) int {
	count, isSame := strings.CutPrefix(string(s.env.kept()[n.key]), identityOf(n.at))
	if !isSame {
		return 0
	}
	turn, _ := strconv.Atoi(count) // We wrote it.
	return turn
}

// identityOf stands for an input's config, which a reload may change.
func identityOf(c tree.Component) string {
	text, _ := tree.Render(tree.Object(c.Kind, cmp.Or(c.Fields, tree.Object()))) // It was parsed from YAML.
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x:", sum[:8])
}
