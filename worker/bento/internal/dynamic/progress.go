package dynamic

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/state"
)

// saveProgress lets the next run go on in each file where this one was drained. The caller holds changing.
func (s *set) saveProgress() {
	ctx, cancel := context.WithTimeout(s.settling, closeGrace)
	defer cancel()
	changed := map[string]state.Record{}
	for id, m := range s.all() {
		if in := m.input.Load(); in != nil && !s.isFixed(id) && !m.ended.Load() {
			if r, isNew := in.progress(ctx); isNew {
				changed[id] = r
			}
		}
	}
	if len(changed) > 0 {
		s.note(changed)
	}
}

// progress has nothing new unless all is settled: what is left for the next worker is lost if the supervisor dies.
func (in *input) progress(ctx context.Context) (r state.Record, isNew bool) {
	select {
	case <-in.read:
	default:
		return r, false
	}
	refused, err := in.awaitSettled(ctx)
	r = state.Record{Config: in.record.Config, Posted: in.record.Posted, Finished: in.finished}
	if err != nil || r.Finished {
		return r, err == nil
	}
	values, skip := in.values.Progress()
	r.Cursors = cursor.Lasting(values)
	if skip > 0 {
		r.Progress = state.Progress{Files: in.record.Progress.Files, Batches: skip}
	}
	return r, !refused && cursor.HasRead(r.Cursors)
}

// logPlace says where a new run begins in a member's files, since it repeats whatever was read past there.
func (in *input) logPlace() {
	if !in.isRestored || in.values.HasInherited() || !in.readsFiles || in.record.Progress.Batches > 0 {
		return
	}
	line := in.env.Log.Info().Str(string(in.Sort), in.id)
	if cursor.HasRead(in.record.Cursors) {
		line.Msgf("it goes on where the last finished drain left it, %s", cursor.Describe(in.record.Cursors))
	} else {
		line.Msg("its files are read from the start, as no finished drain has saved a place in them")
	}
}

// settledBatches returns the count in its record's Progress, if its files are as they were then.
func (m *member) settledBatches() int64 {
	progress := m.record.Progress
	if progress.Batches == 0 {
		return 0
	}
	paths, _ := service.Globs(service.OSFS(), analyse.PlainFiles(m.config)...) // The input reports a bad pattern.
	sum := sha256.New()
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			return 0
		}
		_, _ = fmt.Fprintln(sum, path, info.Size(), info.ModTime().UnixNano())
	}
	if progress.Files != fmt.Sprintf("%x%s@%d", sum.Sum(nil)[:16], m.digest[:16], m.record.Posted) {
		return 0
	}
	return progress.Batches
}
