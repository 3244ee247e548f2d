package generate

import (
	"context"
	"fmt"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
)

// mostToRepeat bounds the messages that an input with no count makes again to get its state back, which is some seconds' work.
const mostToRepeat = 4 << 20

// progress counts the batches that an input has tried to make, and the messages that came of them.
type progress struct{ rounds, made int64 }

// keepsState reports whether what a mapping gives may depend on how often it has run.
func keepsState(facts blobl.Facts) bool {
	for call := range facts.Calls() {
		if slices.Contains([]string{"count", "counter", "random_int"}, call.Name) {
			return true
		}
	}
	return !facts.Parsed()
}

// toKeep returns nil where to start over is the same as to go on.
func (l *Leaf) toKeep() map[string][]byte {
	if l.count <= 0 && !l.keepsState {
		return nil
	}
	return map[string][]byte{l.key: fmt.Appendf(nil, "%s %d %d", l.identity, l.rounds, l.made)}
}

// resume goes on after the last message that the supervisor took from an earlier worker.
func (l *Leaf) resume(ctx context.Context) {
	var identity string
	var earlier progress
	_, err := fmt.Sscan(string(l.feed.Member.Kept(l.feed.Session)[l.key]), &identity, &earlier.rounds, &earlier.made)
	switch {
	case err != nil || identity != l.identity:
		return
	case l.count <= 0 && earlier.made > mostToRepeat:
		l.log.Info().Msg("the generate input has made too many messages to be brought back to where it was; it starts over")
		return
	}
	var batch service.MessageBatch
	hasMore := l.count <= 0 || earlier.made < int64(l.count)
	for l.keepsState && hasMore && l.rounds < earlier.rounds && ctx.Err() == nil {
		batch, _ = l.round(batch[:0]) // An earlier worker has reported its errors.
	}
	l.progress = earlier
}
