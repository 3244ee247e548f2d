package run

import (
	"errors"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// Where a chain's only step with effects is a lookup that coalesces, the messages that are waiting share one round trip.
// With a second such step they could not: one message's first would come before an earlier message's second.

const (
	mostTogether = 512
	// togetherTime is about the longest that a round trip is to take, so that slow lookups still answer as they go.
	togetherTime = 100 * time.Millisecond
)

func (c *Chain) coalesces() bool {
	isImpure := func(step Step) bool { return !step.Pure }
	return c.head < len(c.Steps) && c.Steps[c.head].Coalesces && c.Retries == nil && !slices.ContainsFunc(c.Steps[c.head+1:], isImpure)
}

// runTogether takes the index-th pass through the rest of its chain, and with it some of those that follow.
func (e *Env) runTogether(w *workspace, s series, index int) {
	c := s.passAt(index).chain
	var group []*pass
	var all service.MessageBatch
	for most := max(1, int(c.together.Load())); len(all) < most && index < s.size(); index++ {
		s.begin(w, index)
		p := s.passAt(index)
		if p == nil || p.chain != c || p.phase != begun || p.err != nil {
			break
		}
		group = append(group, p)
		for _, batch := range p.results {
			all = append(all, batch...)
		}
	}
	began, count := time.Now(), len(all)
	made, err := c.execute(e.Rules.View, c.Steps[c.head:c.head+1], asBatches(all), w)
	all = slices.Concat(made...)
	if err == nil && len(all) != count {
		err = errors.New("the processor did not give one result for each message")
	}
	if took := time.Since(began); count >= int(c.together.Load()) || took > togetherTime {
		c.together.Store(int64(min(int(togetherTime*time.Duration(count)/max(1, took)), 4*count, mostTogether)))
	}
	for _, p := range group {
		p.phase, p.err = processed, err
		if err != nil {
			continue
		}
		for i, batch := range p.results {
			p.results[i], all = slices.Clip(all[:len(batch)]), all[len(batch):]
		}
		p.results, p.err = c.execute(e.Rules.View, c.Steps[c.head+1:], p.results, w)
	}
}

func asBatches(batch service.MessageBatch) []service.MessageBatch {
	if len(batch) == 0 {
		return nil
	}
	return []service.MessageBatch{batch}
}
