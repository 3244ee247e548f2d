package sink

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/gammazero/deque"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/redact"
)

// dropOn takes a refusal for a write: any, or one that matches a pattern.
func (e *Env) dropOn(path string, anyError bool, patterns []*regexp.Regexp, to Sink) Sink {
	return Func(func(batch service.MessageBatch, done Done) {
		to.Write(batch, func(refusals []error) {
			g, logged := NewGather(len(batch), done), false
			for i, refusal := range refusals {
				switch {
				case refusal == nil:
				case !anyError && !slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(refusal.Error()) }):
					g.Refuse(i, refusal)
				case !logged:
					logged = true
					e.Log.Warn().Str("path", path).Msg("dropped a write that was refused" + redact.Cause(refusal.Error()))
				}
			}
			g.End()
		})
	})
}

// impatient gives its output one write at a time, and refuses one that takes too long, and all others until that has ended.
type impatient struct {
	env      *Env
	to       Sink
	patience time.Duration

	waiting          deque.Deque[write]
	writing, overdue bool
}

type write struct {
	batch service.MessageBatch
	done  Done
}

func (p *impatient) Write(batch service.MessageBatch, done Done) {
	p.waiting.PushBack(write{batch, done})
	p.advance()
}

func (p *impatient) advance() {
	for p.overdue && p.waiting.Len() > 0 {
		p.refuse(p.waiting.PopFront())
	}
	if p.writing || p.waiting.Len() == 0 {
		return
	}
	w := p.waiting.PopFront()
	p.writing = true
	timer := p.env.Loop.After(p.patience, func() {
		p.overdue = true
		p.refuse(w)
		p.advance()
	})
	p.to.Write(w.batch, func(refusals []error) {
		timer.Stop()
		if !p.overdue {
			w.done(refusals)
		}
		p.writing, p.overdue = false, false
		p.env.Loop.Defer(p.advance)
	})
}

func (p *impatient) refuse(w write) {
	w.done(All(len(w.batch), fmt.Errorf("experienced back pressure beyond: %v", p.patience)))
}
