package flow

import "slices"

// mayGrowWindow reports whether a worker of the gear may hold more than size messages.
//
// Each gear of a chain fills the next one's queue before it has to wait. So it is not enough
// to look one step on: the windows before a slow gear would multiply from step to step.
func (g *Gear) mayGrowWindow(size int) bool {
	if g.BlockedOn() != "" {
		return false
	}
	reached := append(make([]*Gear, 0, 16), g)
	for i := 0; i < len(reached); i++ {
		for to := range reached[i].routes {
			if to.queue.isBehind() && size >= to.queue.capacity/2 {
				return false
			}
			if next := to.queue.gear; next != nil && !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
	return true
}

// isBehind reports whether the queue is more full than not.
func (q *Queue) isBehind() bool {
	count, _ := q.unbuffered()
	return count > q.capacity/2
}
