package source

import (
	"fmt"
	"path/filepath"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/tail"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// plantTail gives a file_tail a key that goes by its path, so that it keeps its place when inputs are added or moved.
func (s *Set) plantTail(n *node) {
	key := cursor.TailKeyOf(filepath.Clean(tree.Text(n.at.Fields, "path")), s.tails)
	n.key, s.tails = string(key), append(s.tails, key)
}

func (s *Set) newTail(n *node) (Leaf, error) {
	down := func(isDown bool) {
		if s.env.Down != nil {
			s.env.Down(n.at.Path, isDown)
		}
	}
	leaf, err := tail.NewLeaf(tail.Env{Builder: s.env.Builder, Feed: n.feed, Log: s.env.Log, Key: cursor.TailKey(n.key), Down: down}, n.at)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", n.at.Path, err)
	}
	return leaf, nil
}

func (s *Set) forgetOtherTails() {
	if change := cursor.ForgetOtherTails(s.env.kept(), s.tails); len(change) > 0 {
		s.env.keep(change)
	}
}
