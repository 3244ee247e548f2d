package deadletter

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func pathsOf(s *Store, suffix string) []string {
	return must(filepath.Glob(filepath.Join(s.dir, "*"+suffix)))
}

// indexFiles is a copy of a store's index, by path.
type indexFiles map[string][]byte

func copyIndex(s *Store) indexFiles {
	files := indexFiles{}
	for _, path := range pathsOf(s, indexSuffix) {
		files[path] = must(os.ReadFile(path))
	}
	return files
}

func (files indexFiles) restore(t *testing.T, s *Store) {
	for _, path := range pathsOf(s, indexSuffix) {
		check(t, os.Remove(path))
	}
	for path, data := range files {
		check(t, os.WriteFile(path, data, 0o600))
	}
}

// spoil makes a file unreadable and keeps its stamp, so that only a call that reads it fails.
func spoil(t *testing.T, path string) {
	was := must(stampOf(path))
	check(t, errors.Join(os.WriteFile(path, make([]byte, was.size), 0o600), os.Chtimes(path, time.Time{}, time.Unix(0, was.modified))))
}

func TestCommonCallsReadOnlyTheFilesThatTheyNeed(t *testing.T) {
	for _, key := range []string{"", "key"} {
		dir, letters := t.TempDir(), made(0, 2*groupSize, fileBytes/2)
		s := openWithKey(t, dir, key)
		check(t, s.Put(t.Context(), letters))
		// An index that was built by a listing is as good.
		check(t, os.Remove(pathsOf(s, indexSuffix)[0]))
		list(t, openWithKey(t, dir, key), Filter{Limit: 1}, false)
		for i, path := range pathsOf(s, fileSuffix) {
			if i != 0 && i != 70 {
				spoil(t, path)
			}
		}

		s = openWithKey(t, dir, key)
		check(t, errors.Join(s.Check(), s.Tidy(t.Context())))
		if counts := must(s.Counts(t.Context())); counts["gear0"] != groupSize || counts["gear1"] != groupSize {
			t.Errorf("the counts are %v", counts)
		}
		wantIDs(t, s, Filter{Queued: true})
		wantIDs(t, s, Filter{Gear: "other"})
		wantIDs(t, s, Filter{Limit: 1}, "id0")
		wantIDs(t, s, Filter{Limit: 1, Since: letters[70].Time}, "id70")
		check(t, s.Put(t.Context(), []Letter{{ID: "new", Time: epoch.Add(time.Hour)}, {ID: "id70", Time: epoch.Add(time.Hour)}}))
		check(t, s.SetQueued(t.Context(), []string{"id0"}, true))

		s = openWithKey(t, dir, key)
		wantIDs(t, s, Filter{Queued: true}, "id0")
		if again := list(t, s, Filter{IDs: []string{"id70"}}, false); len(again) != 1 || again[0].Failures != 2 {
			t.Errorf("the replaced letter is %+v", again)
		}
		wantError(t, s.List(t.Context(), Filter{}, false, func(Letter) error { return nil }), "is damaged")
	}
}

func wantIDs(t *testing.T, s *Store, f Filter, want ...string) {
	t.Helper()
	if got := idsOf(list(t, s, f, false)); !slices.Equal(got, want) {
		t.Fatalf("%+v gives %q, want %q", f, got, want)
	}
}

func TestTheIndexForgetsADeletedLetter(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	check(t, s.Put(t.Context(), append(made(0, 3, 1), Letter{ID: "doomed", Gear: "lonely"})))
	stale := copyIndex(s)
	wantNoTrace := func() {
		t.Helper()
		for _, trace := range [][]byte{[]byte("lonely"), hashesOf([]*record{{entry: entry{ID: "doomed"}}})} {
			if bytes.Contains(onDisk(t, dir), trace) {
				t.Errorf("the disk has %q", trace)
			}
		}
	}
	check(t, s.Delete(t.Context(), []string{"doomed"}))
	wantNoTrace()
	check(t, s.Delete(t.Context(), idsOf(made(0, 3, 1))))
	if left := pathsOf(s, ""); len(left) > 0 {
		t.Errorf("an empty store has %q", left)
	}
	stale.restore(t, s)
	check(t, open(t, dir).Tidy(t.Context()))
	wantNoTrace()
}

func TestAWriteInTheSameTickChangesAStamp(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, nil, 0o600))
	tick := must(stampOf(path))
	if lasting := must(lastingStampOf(path)); lasting.modified > tick.modified-int64(coarsestTick)/2 || lasting != must(lastingStampOf(path)) {
		t.Errorf("a file of the time %d got the stamp %v", tick.modified, lasting)
	}
}

func TestAListingGivesEachLetterOnceWhileTheStoreChanges(t *testing.T) {
	const count = 3 * pageCount
	for name, f := range map[string]Filter{"all": {}, "by id": {IDs: idsOf(made(0, count, 0))}} {
		s, visits := open(t, t.TempDir()), map[string]int{}
		check(t, s.Put(t.Context(), made(0, count, 300)))
		check(t, s.List(t.Context(), f, true, func(l Letter) error {
			visits[l.ID]++
			if len(visits)%500 != 1 {
				return nil
			}
			later := epoch.Add(time.Hour)
			again := []Letter{{ID: l.ID, Time: later}, {ID: fmt.Sprint("id", len(visits)+1200), Time: later}, {ID: "new " + l.ID, Time: later}}
			if len(visits) == 501 {
				s.folder.abandon() // As after a failed write.
				s.folder = nil
			}
			return errors.Join(s.Put(t.Context(), again), s.Delete(t.Context(), []string{"id2999"}))
		}))
		for _, id := range idsOf(made(0, count-1, 0)) {
			if visits[id] != 1 {
				t.Fatalf("%s: %s came %d times", name, id, visits[id])
			}
		}
		if len(visits) != count-1 {
			t.Errorf("%s: a deleted or a new letter came", name)
		}
	}
}

func FuzzIndex(f *testing.F) {
	seed := indexEntry{1, stamp{2, 3}, must(encoding.Marshal(summarise([]*record{{}}))), idHashes{1, 2, 3, 4}}
	f.Add(seed.appendTo(nil))
	f.Fuzz(func(_ *testing.T, data []byte) {
		for _, e := range parseEntries(data) {
			_ = decoding.Unmarshal(e.summary, new(summary))
			newHashSet().hasAny(e.hashes)
		}
	})
}
