package bento

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

var errInputStopped = errors.New("the input was stopped")

// memberInput is a member of a dynamic input.
type memberInput struct {
	*service.OwnedInput
	// stopping ends when the input is told to stop, and patience when a batch that the gear has not taken is refused.
	stopping, patience     context.Context
	beginStop, endPatience context.CancelFunc
	// done is closed once the input has had every acknowledgement, and has closed.
	done chan struct{}
	// files identifies what a plain file input reads, and is "" for any other.
	files string

	mu       sync.Mutex
	progress progress
	// early holds the places of the batches that were acknowledged before an earlier one.
	early   map[int64]bool
	refused bool
}

// progress is how many batches of some files, from the first on, are settled.
type progress struct {
	Files   string `json:"files"`
	Batches int64  `json:"batches"`
}

// callerKey marks the context of a message whose sender waits for an HTTP response.
type callerKey struct{}

func (d *dynamics) newInput(m *member, path []string) (*memberInput, error) {
	in := &memberInput{done: make(chan struct{}), early: map[int64]bool{}, files: identifyFiles(m)}
	var err error
	if in.OwnedInput, err = d.host.FieldInput(path...); err != nil {
		return nil, err
	}
	in.stopping, in.beginStop = context.WithCancel(context.Background())
	in.patience, in.endPatience = context.WithCancel(context.Background())
	return in, nil
}

func identifyFiles(m *member) string {
	paths, _ := service.Globs(service.OSFS(), config.PlainFiles(m.config)...) // The input reports a bad pattern.
	sum := sha256.New()
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			return ""
		}
		fmt.Fprintln(sum, path, info.Size(), info.ModTime().UnixNano())
	}
	if len(paths) == 0 {
		return ""
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:16]) + digest(m.config)[:16]
}

// read is the dynamic input itself, which never ends.
func (s *memberSet) read(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	select {
	case next := <-s.batches:
		return next.batch, next.ack, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

// read passes a member's batches on until it ends.
func (d *dynamics) read(set *memberSet, m *member, r record) {
	in, s, key := m.input, d.gear.session, "dynamic "+set.Path+" "+m.id
	in.resume(r, s.Config.Kept[key])
	skip := in.progress.Batches
	for n := int64(0); ; n++ {
		batch, ack, err := in.ReadBatch(context.Background())
		if err != nil {
			break
		} else if n < skip {
			_ = ack(context.Background(), nil)
			continue
		}
		for i := 0; i < len(batch) && len(m.plan.Servers) > 0; i++ {
			batch[i] = batch[i].WithContext(context.WithValue(batch[i].Context(), callerKey{}, true))
		}
		next := write{batch: batch, ack: func(_ context.Context, nack error) error {
			in.advance(n, nack, func(now progress) {
				_ = s.Emit(context.Background(), nil, map[string][]byte{key: mustJSON(now)}, nil)
			})
			return ack(context.Background(), nack)
		}}
		select {
		case set.batches <- next:
		case <-in.patience.Done():
			_ = next.ack(context.Background(), errInputStopped)
		}
	}
	finished := in.stopping.Err() == nil && !slices.Contains(set.Fixed, m.id)
	close(in.done)

	// It is listed as stopped only once no restart would read it again.
	d.changing.Lock()
	defer d.changing.Unlock()
	if m.ended.Store(!finished); finished && set.all()[m.id] == m {
		r.Finished, r.Progress = true, progress{}
		d.note(set, map[string]record{m.id: r})
		m.ended.Store(true)
	}
}

// resume takes up the progress that the last worker had kept, or that the last run saved.
func (in *memberInput) resume(r record, keptByLast []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.files == "" {
		return
	}
	in.progress.Files = fmt.Sprint(in.files, "@", r.Posted)
	var kept progress
	_ = json.Unmarshal(keptByLast, &kept) // There may be none.
	for _, earlier := range []progress{r.Progress, kept} {
		if earlier.Files == in.progress.Files {
			in.progress.Batches = max(in.progress.Batches, earlier.Batches)
		}
	}
}

// advance counts the nth batch as settled.
func (in *memberInput) advance(n int64, nack error, keep func(progress)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	// A refused batch comes again, after which a count no longer tells the place in the file.
	if in.refused = in.refused || nack != nil; in.files == "" || in.refused {
		return
	}
	for in.early[n] = true; in.early[in.progress.Batches]; in.progress.Batches++ {
		delete(in.early, in.progress.Batches)
	}
	keep(in.progress)
}

// stop returns once the input has closed, or has had its time. What the gear has taken is acknowledged either way.
func (in *memberInput) stop() {
	in.beginStop()
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	_ = in.Close(ctx)
	in.endPatience()
}

// discard closes an input that was never read.
func (in *memberInput) discard() {
	go func() { _ = in.Close(context.Background()) }()
	go func() {
		for {
			_, ack, err := in.ReadBatch(context.Background())
			if err != nil {
				return
			}
			_ = ack(context.Background(), errInputStopped)
		}
	}()
}

// saveProgress lets the next run go on in each file where this one was drained. The caller holds d.changing.
func (d *dynamics) saveProgress() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, set := range d.sets {
		changed := map[string]record{}
		for id, m := range set.all() {
			r := d.saved.Sets[set.Base][id]
			if m.input == nil || r.Finished || slices.Contains(set.Fixed, id) {
				continue
			}
			select {
			case <-m.input.done:
			case <-ctx.Done():
			}
			m.input.mu.Lock()
			if r.Progress = m.input.progress; r.Progress.Batches > 0 {
				changed[id] = r
			}
			m.input.mu.Unlock()
		}
		if len(changed) > 0 {
			d.note(set, changed)
		}
	}
}

// awaited reports whether a posted server's caller waits for a sync_response to a reading.
func (d *dynamics) awaited(r *reading) bool {
	return d.responds.Load() && len(r.job.tickets) > 0 && r.job.tickets[0].original.Context().Value(callerKey{}) != nil
}

// readAhead bounds what the gear's own input reads ahead, until a posted batch policy needs more.
type readAhead struct {
	// slots is nil where the gear has no dynamic output.
	slots  chan struct{}
	lifted <-chan struct{}
}

// readAhead returns the bound for now, and the most that it may become.
func (d *dynamics) readAhead(now, holding int) (readAhead, int) {
	if !slices.ContainsFunc(d.sets, func(s *memberSet) bool { return s.Sort == config.Output }) {
		return readAhead{}, now
	}
	return readAhead{slots: make(chan struct{}, now), lifted: d.lengthened}, holding
}

func (a readAhead) enter(ctx context.Context) {
	if a.slots == nil {
		return
	}
	select {
	case a.slots <- struct{}{}:
	case <-a.lifted:
	case <-ctx.Done():
	}
}

func (a readAhead) leave() {
	select {
	case <-a.slots:
	default:
	}
}
