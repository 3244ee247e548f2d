package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
	"golang.org/x/sync/errgroup"
)

// A page is as much as is read or written at once.
const (
	pageCount = 1000
	pageBytes = 4 << 20
)

const (
	// scanBytes is small because each large head lies in a block of its own.
	scanBytes   = 8 * headBytes
	readers     = 64
	readTimeout = time.Minute
)

// shelf is the stream of letters with its index. It is not safe for concurrent
// use, and after a failed write the index must be loaded again.
type shelf struct {
	js     jetstream.JetStream
	stream jetstream.Stream

	// entries are never changed in place, so a listing may keep them.
	entries   map[string]*entry
	counts    map[string]int
	lastOrder uint64
	// markers counts the records that stand for deleted letters.
	markers int
	// orphans name the parts that an interrupted write left without a head.
	orphans []*entry
}

// openShelf returns nil where there is no stream and create is false.
func openShelf(ctx context.Context, js jetstream.JetStream, create bool) (*shelf, error) {
	stream, err := js.Stream(ctx, streamName)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if !create {
			return nil, nil
		}
		stream, err = js.CreateStream(ctx, jetstream.StreamConfig{
			Name:               streamName,
			Subjects:           []string{headPrefix + "*", partPrefix + ">"},
			Storage:            jetstream.FileStorage,
			AllowAtomicPublish: true,
			AllowDirect:        true,
			AllowRollup:        true,
		})
	}
	if err != nil {
		return nil, err
	}
	sh := &shelf{js: js, stream: stream, entries: map[string]*entry{}, counts: map[string]int{}}
	if err := sh.load(ctx); err != nil {
		return nil, err
	}
	return sh, nil
}

func (sh *shelf) load(ctx context.Context) error {
	info, err := sh.stream.Info(ctx, jetstream.WithSubjectFilter(partPrefix+">"))
	if err != nil {
		return err
	}
	// A crash can leave a record beside the one that replaces it: the last counts.
	last := map[string]*entry{}
	var memory pacer
	for next := uint64(1); next <= info.State.LastSeq; {
		records, err := sh.headsFrom(ctx, next)
		if err != nil {
			return err
		}
		if len(records) == 0 {
			break
		}
		for _, record := range records {
			next = record.Sequence + 1
			if len(record.Data) == 0 {
				last[record.Subject] = nil
				continue
			}
			h, err := parseHead(record.Data)
			if err != nil {
				return err
			}
			last[record.Subject] = new(h.entry)
			memory.passed(h.Size)
		}
	}
	// Purges go by the index, so one with gaps would lose letters.
	if want := int(info.State.NumSubjects) - len(info.State.Subjects); len(last) != want {
		return fmt.Errorf("only %d of %d records could be read", len(last), want)
	}
	named := map[string]bool{}
	for _, e := range last {
		if e == nil {
			sh.markers++
			continue
		}
		sh.remember(e)
		named[e.Parts] = true
	}
	for subject := range info.State.Subjects {
		if parts, _, _ := strings.Cut(strings.TrimPrefix(subject, partPrefix), "."); !named[parts] {
			named[parts], sh.orphans = true, append(sh.orphans, &entry{Parts: parts})
		}
	}
	return nil
}

func (sh *shelf) headsFrom(ctx context.Context, sequence uint64) ([]*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	records, err := jetstreamext.GetBatch(ctx, sh.js, streamName, pageCount, jetstreamext.GetBatchSeq(sequence),
		jetstreamext.GetBatchSubject(headPrefix+"*"), jetstreamext.GetBatchMaxBytes(scanBytes))
	if err != nil {
		return nil, err
	}
	var all []*jetstream.RawStreamMsg
	for record, err := range records {
		if errors.Is(err, jetstreamext.ErrNoMessages) {
			break
		}
		if err != nil {
			return nil, err
		}
		all = append(all, record)
	}
	// The sequence ends without an error when its context does.
	return all, ctx.Err()
}

func (sh *shelf) remember(e *entry) {
	sh.forget(e.ID)
	sh.entries[e.ID] = e
	sh.counts[e.Gear]++
	sh.lastOrder = max(sh.lastOrder, e.Order)
}

func (sh *shelf) forget(id string) {
	if e, ok := sh.entries[id]; ok {
		delete(sh.entries, id)
		if sh.counts[e.Gear]--; sh.counts[e.Gear] == 0 {
			delete(sh.counts, e.Gear)
		}
	}
}

// lookUp returns the entries of the known ids, once each and oldest first.
func (sh *shelf) lookUp(ids []string) []*entry {
	var found []*entry
	for _, id := range ids {
		if e, ok := sh.entries[id]; ok {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, oldestFirst)
	return slices.Compact(found)
}

func (sh *shelf) all() []*entry { return slices.SortedFunc(maps.Values(sh.entries), oldestFirst) }

func oldestFirst(a, b *entry) int {
	if byAge := cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Order, b.Order)); byAge != 0 {
		return byAge
	}
	return strings.Compare(a.ID, b.ID)
}

// selectBy applies all of f that the index can judge.
func (sh *shelf) selectBy(f Filter) []*entry {
	selected := sh.lookUp(f.IDs)
	if len(f.IDs) == 0 {
		selected = sh.all()
	}
	selected = slices.DeleteFunc(selected, func(e *entry) bool {
		return f.Gear != "" && e.Gear != f.Gear || e.Time.Before(f.Since) || f.Queued && !e.Queued
	})
	if f.Limit > 0 && f.Reason == "" {
		selected = selected[:min(len(selected), f.Limit)]
	}
	return selected
}

func pages(entries []*entry) iter.Seq[[]*entry] {
	return func(yield func([]*entry) bool) {
		var memory pacer
		start, size := 0, 0
		for i, e := range entries {
			size += e.Size
			if end := i + 1; size >= pageBytes || end-start == pageCount || end == len(entries) {
				if !yield(entries[start:end]) {
					return
				}
				memory.passed(size)
				start, size = end, 0
			}
		}
	}
}

// heads reads the present heads of a page, in its order, less those deleted.
// It asks for each by itself: after a request for many, the server would keep
// every block that it touched in memory for ten seconds.
func (sh *shelf) heads(ctx context.Context, page []*entry) ([]head, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	heads := make([]head, len(page))
	group, ctx := errgroup.WithContext(ctx)
	for share := range min(readers, len(page)) {
		group.Go(func() error {
			for i := share; i < len(page); i += readers {
				if _, ok := sh.entries[page[i].ID]; !ok {
					continue
				}
				record, err := sh.stream.GetLastMsgForSubject(ctx, headSubject(page[i].ID))
				if err == nil {
					heads[i], err = parseHead(record.Data)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(heads, func(h head) bool { return h.ID == "" }), err
}

func (sh *shelf) letters(ctx context.Context, page []*entry, withPayload bool) ([]Letter, error) {
	heads, err := sh.heads(ctx, page)
	if err != nil {
		return nil, err
	}
	letters := make([]Letter, len(heads))
	for i, h := range heads {
		letters[i], err = h.letter(withPayload, func(n int) ([]byte, error) {
			record, err := sh.stream.GetLastMsgForSubject(ctx, partSubject(h.Parts, n))
			if err != nil {
				return nil, err
			}
			return record.Data, nil
		})
		if err != nil {
			return nil, err
		}
	}
	return letters, nil
}
