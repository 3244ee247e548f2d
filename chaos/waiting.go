package main

import (
	"slices"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/chaos/shape"
)

// gap is a sort of scenario in which Gearbox is known to break a promise in one way. All other checks still apply to it.
type gap struct {
	shape  string
	breach promise.Breach
	reason string
	covers func(shape.Shape) bool
}

// waiting is the one list of what the generated run excuses. Whoever closes a gap deletes its entry.
var waiting []gap

// excuse returns the index of the entry that excuses a breach, or -1.
func excuse(s shape.Shape, breach promise.Breach) int {
	return slices.IndexFunc(waiting, func(g gap) bool { return g.breach == breach && g.covers(s) })
}
