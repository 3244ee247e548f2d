package sql

import (
	"slices"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A group is within both of these, unless it is one call. MySQL takes 65,535 parameters, and may take no packet over 4 MiB.
const mostGroupBytes, mostGroupArgs = 1 << 20, 1<<16 - 1

// runInOrder makes the calls in as few groups as it can, and sets each one's err. A group that is rolled back is split
// until the call at fault runs alone, so no call fails for the company that it was in. It stops at an outage.
func runInOrder(calls []*call, run func(group []*call) (failedAt int, err error), faultOf func(error) fault, dynamic bool) (outage error) {
	plan := splitter{window: len(calls), streak: len(calls)}
	for len(calls) > 0 {
		group := groupOf(calls[:min(plan.next(), len(calls))])
		for _, c := range group {
			c.err = nil
		}
		failedAt, err := run(group)
		switch {
		case err == nil:
			plan.passed(len(group))
		case len(group) > 1 && faultOf(err) != ofConnection:
			plan.rolledBack(len(group), failedAt)
			continue
		default:
			plan.failed()
			setErr(group, err)
		}
		for _, c := range group {
			if c.err != nil {
				c.err = faultOf(c.err).mark(c.err, dynamic)
			}
		}
		calls = calls[len(group):]
		if i := slices.IndexFunc(group, metOutage); i >= 0 {
			setErr(calls, group[i].err)
			return group[i].err
		}
	}
	return nil
}

func metOutage(c *call) bool { return c.err != nil && connector.IsOutage(c.err) }

func setErr(calls []*call, err error) {
	for _, c := range calls {
		c.err = err
	}
}

// groupOf returns those at the start of calls that may be sent together.
func groupOf(calls []*call) []*call {
	bytes, args := 0, 0
	for i, c := range calls {
		bytes, args = bytes+c.size(), args+len(c.args)
		if i > 0 && (c.kind == solitary || c.kind != calls[0].kind || bytes > mostGroupBytes || args > mostGroupArgs) {
			return calls[:i]
		}
	}
	return calls
}

// A splitter says how many calls to send next.
type splitter struct {
	// window follows the distance between failures, so that where they are many, few calls are sent in vain.
	window int
	// streak counts the calls since the last failure.
	streak int
	// suspects is how many of the next calls hold a failure. If placed, it is the last of them.
	suspects int
	placed   bool
}

func (s *splitter) next() int {
	switch {
	case s.suspects == 0:
		return s.window
	case s.placed:
		return max(1, s.suspects-1)
	}
	return max(1, s.suspects/2)
}

func (s *splitter) passed(count int) {
	s.streak += count
	s.suspects = max(0, s.suspects-count)
	s.window = max(s.window, 2*count)
}

func (s *splitter) rolledBack(count, failedAt int) {
	s.window, s.suspects, s.placed = 1, count, failedAt != nowhere
	if s.placed {
		s.suspects = failedAt + 1
	}
}

func (s *splitter) failed() {
	s.window, s.streak, s.suspects = max(1, s.streak), 0, 0
}
