package deadletter

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/embedded"
)

// spareMarkers is how many more markers than letters are put up with.
const spareMarkers = 1000

func (sh *shelf) put(ctx context.Context, letters []Letter) error {
	// A batch may replace a subject only once.
	last := make(map[string]int, len(letters))
	for i := range letters {
		last[letters[i].ID] = i
	}
	var records []*nats.Msg
	var replaced []*entry
	size := 0
	for i := range letters {
		letter := &letters[i]
		if last[letter.ID] != i {
			continue
		}
		order := sh.lastOrder + 1
		if old, ok := sh.entries[letter.ID]; ok {
			order, replaced = old.Order, append(replaced, old)
		}
		h, parts, err := split(letter, order)
		if err != nil {
			return err
		}
		record, err := sh.enter(h)
		if err != nil {
			return err
		}
		records = append(append(records, parts...), record)
		if size += h.Size; size >= pageBytes || i == len(letters)-1 {
			if err := embedded.PublishBatch(ctx, sh.js, records); err != nil {
				return err
			}
			records, size = nil, 0
		}
	}
	return sh.dropParts(ctx, replaced)
}

// enter puts a head in the index, and returns the record that must now be written.
func (sh *shelf) enter(h head) (*nats.Msg, error) {
	data, err := encoding.Marshal(h)
	_, replace := sh.entries[h.ID]
	sh.remember(new(h.entry))
	return headRecord(h.ID, data, replace), err
}

// rewrite moves heads to the end of the stream, changed by edit.
func (sh *shelf) rewrite(ctx context.Context, entries []*entry, edit func(*entry)) error {
	for page := range pages(entries) {
		heads, err := sh.heads(ctx, page)
		if err != nil {
			return err
		}
		records := make([]*nats.Msg, len(heads))
		for i, h := range heads {
			edit(&h.entry)
			if records[i], err = sh.enter(h); err != nil {
				return err
			}
		}
		if err := embedded.PublishBatch(ctx, sh.js, records); err != nil {
			return err
		}
	}
	return nil
}

// delete replaces heads with markers, which can be written in batches, whereas
// JetStream syncs after each message that it is asked to delete.
func (sh *shelf) delete(ctx context.Context, entries []*entry) error {
	if len(entries) == 0 {
		return nil
	}
	markers := make([]*nats.Msg, len(entries))
	for i, e := range entries {
		markers[i] = headRecord(e.ID, nil, true)
		sh.forget(e.ID)
	}
	if len(sh.entries) == 0 {
		sh.markers = 0
		return sh.stream.Purge(ctx)
	}
	if err := embedded.PublishBatch(ctx, sh.js, markers); err != nil {
		return err
	}
	if err := sh.dropParts(ctx, entries); err != nil {
		return err
	}
	if sh.markers += len(markers); sh.markers > len(sh.entries)+spareMarkers {
		return sh.dropMarkers(ctx)
	}
	return nil
}

// dropMarkers moves the letters past the markers, and purges what lies before.
func (sh *shelf) dropMarkers(ctx context.Context) error {
	info, err := sh.stream.Info(ctx)
	if err != nil {
		return err
	}
	end := info.State.LastSeq + 1
	if err := sh.rewrite(ctx, sh.all(), func(*entry) {}); err != nil {
		return err
	}
	sh.markers = 0
	return sh.stream.Purge(ctx, jetstream.WithPurgeSubject(headPrefix+"*"), jetstream.WithPurgeSequence(end))
}

func (sh *shelf) dropOrphans(ctx context.Context) error {
	orphans := sh.orphans
	sh.orphans = nil
	return sh.dropParts(ctx, orphans)
}

func (sh *shelf) dropParts(ctx context.Context, entries []*entry) error {
	for _, e := range entries {
		if e.Parts == "" {
			continue
		}
		if err := sh.stream.Purge(ctx, jetstream.WithPurgeSubject(partPrefix+e.Parts+".*")); err != nil {
			return err
		}
	}
	return nil
}
