package sink

import (
	"cmp"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// switcher is the switch output.
type switcher struct {
	env   *Env
	path  string
	cases []switchCase
	// refuses is set where a batch with a message that matches no case is refused, for the output around it to deal with.
	refuses bool
}

type switchCase struct {
	// check is nil for a case that takes everything.
	check     *check
	continues bool
	to        Sink
}

var errNoCase = job.Final(errors.New("no switch output cases were met by message"))

func (s *switcher) Write(batch service.MessageBatch, done Done) {
	first := 0
	if len(batch) == 1 {
		first = s.match(batch, 0, 0)
		if first < len(s.cases) && !s.cases[first].continues {
			s.cases[first].to.Write(batch, done)
			return
		}
	}
	shares := make([]share, len(s.cases))
	var unmatched service.MessageBatch
	for i, msg := range batch {
		if len(batch) > 1 {
			first = s.match(batch, i, 0)
		}
		if first == len(s.cases) {
			unmatched = append(unmatched, msg)
		}
		for at := first; at < len(s.cases); at = s.match(batch, i, at+1) {
			shares[at].add(i, msg.Copy())
			if !s.cases[at].continues {
				break
			}
		}
	}
	if unmatched != nil && s.refuses {
		done(All(len(batch), errNoCase))
		return
	}
	s.fail(unmatched)
	g := NewGather(len(batch), done)
	for at, of := range shares {
		g.write(s.cases[at].to, of)
	}
	g.End()
}

// match returns the first case from the given one on that takes a message, or the number of cases.
func (s *switcher) match(batch service.MessageBatch, index, from int) int {
	for from < len(s.cases) && s.cases[from].check != nil && !s.cases[from].check.holds(batch, index) {
		from++
	}
	return from
}

// fail keeps a switch from dropping what matches no case.
func (s *switcher) fail(unmatched service.MessageBatch) {
	for _, msg := range unmatched {
		noCase := &proto.Failure{At: proto.Text(s.path), Reason: proto.Text(hint.Join("it matched no case of the switch", "add a last case with no check"))}
		s.env.Emitter.Divert(msg, cmp.Or(s.env.Rules.Stops(msg), s.env.Rules.Failure(msg), noCase))
	}
}

// check is a Bloblang query about one message of a batch.
type check struct {
	env       *Env
	path      string
	query     *bloblang.Executor
	usesBatch bool
}

// holds is false too where the query fails, or gives no boolean.
func (c *check) holds(batch service.MessageBatch, index int) bool {
	if !c.usesBatch {
		batch, index = batch[index:index+1], 0
	}
	result, err := batch.BloblangExecutor(c.query).Query(index)
	var value any
	if err == nil && result != nil {
		value, _ = result.AsStructured()
	}
	holds, isBool := value.(bool)
	if !isBool {
		c.env.Log.Error().Str("path", c.path).Msg("the check failed on a message, or gave no boolean, and counts as false")
	}
	return holds
}
