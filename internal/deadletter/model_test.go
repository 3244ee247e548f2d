package deadletter

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var modelRuns = flag.Int("model-runs", 6, "how many seeds the model test plays")

// modelIDs has two with one hash.
var modelIDs = append(idsOf(made(0, 30, 0)), "plumless", "buckeroo")

// model plays random calls and mishaps against a store and a map.
type model struct {
	*testing.T
	random   *rand.Rand
	dir, key string
	store    *Store

	letters map[string]Letter
	orders  map[string]int
	puts    int
	// oldIndex is the index as it was some steps ago.
	oldIndex indexFiles
	// crashed says that the disk may have letters that were replaced.
	crashed bool
}

func TestRandomUseMatchesAModelAndLeavesNoOtherPayloadOnDisk(t *testing.T) {
	for seed := range *modelRuns {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{T: t, random: rand.New(rand.NewPCG(uint64(seed), 2)), dir: t.TempDir(), letters: map[string]Letter{}, orders: map[string]int{}}
			m.start()
			steps := []func(){
				m.put, m.put, m.put, m.delete, m.queue, m.reopen, m.reopen, m.tidy, m.crashInAPut,
				m.changeWithoutTheIndex, m.harmTheIndex, m.harmTheIndex, func() { m.oldIndex = copyIndex(m.store) },
			}
			for step := range 120 {
				if step == 60 && seed%2 == 1 {
					m.addKey()
				}
				pick(m, steps...)()
				// Reading mends the index, so some steps must follow one another without it.
				if m.random.IntN(2) == 0 {
					m.compare()
				}
			}
			wantLetters(t, m.store, m.matches(Filter{}))
		})
	}
}

func pick[T any](m *model, among ...T) T { return among[m.random.IntN(len(among))] }

func (m *model) someIDs() (ids []string) {
	for range 1 + m.random.IntN(12) {
		ids = append(ids, pick(m, modelIDs...))
	}
	return ids
}

func (m *model) someTime() time.Time {
	return epoch.Add(time.Duration(m.puts/20+m.random.IntN(4)) * time.Second)
}
func (m *model) someGear() string { return pick(m, "gear a", "gear a", "gear a", "gear b", "gear c") }

// start numbers the first file so that the next few lie in two groups.
func (m *model) start() {
	m.reopen()
	m.putLetters([]string{"id0"})
	check(m.T, os.Rename(firstFile(m.store), filepath.Join(m.store.dir, fmt.Sprintf("%08d%s", groupSize-8, fileSuffix))))
	m.reopen()
}

func (m *model) reopen() {
	m.store = openWithKey(m.T, m.dir, m.key)
	check(m.T, m.store.Check())
}

func (m *model) put() { m.putLetters(m.someIDs()) }

func (m *model) putLetters(ids []string) {
	var batch []Letter
	for _, id := range ids {
		m.puts++
		// Each payload starts and ends with a mark of its own.
		mark := fmt.Sprintf("<payload %d>", m.puts)
		filler := strings.Repeat("x", pick(m, 0, 9, 9, 99, 99, 999, 999, smallFileBytes/2, smallFileBytes, fileBytes))
		l := Letter{
			ID: id, Gear: m.someGear(), Reason: pick(m, "late", "wrong"), Time: pick(m, epoch, m.someTime(), m.someTime(), m.someTime()),
			Failures: pick(m, 0, 0, 5), Queued: m.random.IntN(20) == 0, Payload: []byte(mark + filler + mark),
		}
		batch = append(batch, l)
		old, replaces := m.letters[id]
		if !replaces {
			m.orders[id] = m.puts
		}
		l.Failures = cmp.Or(l.Failures, old.Failures+1)
		m.letters[id] = l
	}
	check(m.T, m.store.Put(m.Context(), batch))
	m.crashed = false
}

func (m *model) delete() {
	ids := m.someIDs()
	check(m.T, m.store.Delete(m.Context(), ids))
	maps.DeleteFunc(m.letters, func(id string, _ Letter) bool { return slices.Contains(ids, id) })
	m.crashed = false
}

func (m *model) queue() {
	ids, queued := m.someIDs(), m.random.IntN(2) == 0
	check(m.T, m.store.SetQueued(m.Context(), ids, queued))
	for _, id := range ids {
		if l, stored := m.letters[id]; stored {
			l.Queued = queued
			m.letters[id] = l
		}
	}
}

func (m *model) tidy() {
	check(m.T, m.store.Tidy(m.Context()))
	m.crashed = false
}

func (m *model) addKey() {
	m.key = "key"
	m.reopen()
	m.tidy()
	if bytes.Contains(onDisk(m.T, m.dir), []byte("gear a")) {
		m.Fatal("the disk shows a gear's name")
	}
	m.oldIndex = nil
}

// crashInAPut leaves the disk as it is when the new letters are safe, and those that they replace are not yet erased.
func (m *model) crashInAPut() {
	aside, index, paths := m.TempDir(), copyIndex(m.store), pathsOf(m.store, fileSuffix)
	paths = paths[:max(0, len(paths)-1)] // The last may get new letters.
	for _, path := range paths {
		check(m.T, os.Link(path, filepath.Join(aside, filepath.Base(path))))
	}
	m.put()
	for _, path := range paths {
		check(m.T, os.Rename(filepath.Join(aside, filepath.Base(path)), path))
	}
	index.restore(m.T, m.store)
	m.crashed = true
	m.reopen()
}

// changeWithoutTheIndex does as a gearbox would that knows of no index, and leaves files with the present time.
func (m *model) changeWithoutTheIndex() {
	index, before := copyIndex(m.store), map[string]stamp{}
	for _, path := range pathsOf(m.store, fileSuffix) {
		before[path] = must(stampOf(path))
	}
	pick(m, m.put, m.delete, m.queue, m.queue)()
	for _, path := range pathsOf(m.store, fileSuffix) {
		if must(stampOf(path)) != before[path] {
			check(m.T, os.Chtimes(path, time.Time{}, time.Now().Truncate(coarsestTick)))
		}
	}
	index.restore(m.T, m.store)
	m.reopen()
}

// harmTheIndex loses, tears, garbles or turns back some of its files, under the open store.
func (m *model) harmTheIndex() {
	index := copyIndex(m.store)
	for _, path := range slices.Sorted(maps.Keys(index)) {
		data := index[path]
		switch at := m.random.IntN(len(data) + 1); m.random.IntN(5) {
		case 0:
			delete(index, path)
		case 1:
			index[path] = data[:at]
		case 2:
			index[path] = slices.Concat(data[:at], []byte{1}, data[min(at+1, len(data)):])
		}
	}
	for _, path := range slices.Sorted(maps.Keys(m.oldIndex)) {
		if m.random.IntN(2) == 0 {
			index[path] = m.oldIndex[path]
		}
	}
	index.restore(m.T, m.store)
}

func (m *model) matches(f Filter) (letters []Letter) {
	for _, l := range m.letters {
		if (f.IDs == nil || slices.Contains(f.IDs, l.ID)) && cmp.Or(f.Gear, l.Gear) == l.Gear &&
			strings.Contains(l.Reason, f.Reason) && !l.Time.Before(f.Since) && (l.Queued || !f.Queued) {
			letters = append(letters, l)
		}
	}
	slices.SortFunc(letters, func(a, b Letter) int { return cmp.Or(a.Time.Compare(b.Time), m.orders[a.ID]-m.orders[b.ID]) })
	if f.Limit > 0 && len(letters) > f.Limit {
		return letters[:f.Limit]
	}
	return letters
}

func (m *model) compare() {
	id := pick(m, modelIDs...)
	if _, want := m.letters[id]; must(m.store.Has(m.Context(), id)) != want {
		m.Fatalf("Has(%s) is not %v", id, want)
	}
	wantIDs(m.T, m.store, Filter{Queued: true}, idsOf(m.matches(Filter{Queued: true}))...)
	for range 3 {
		f := Filter{
			IDs: pick(m, nil, nil, nil, m.someIDs()), Gear: pick(m, "", "", m.someGear()), Reason: pick(m, "", "", "late"),
			Since: pick(m, time.Time{}, time.Time{}, m.someTime()), Limit: pick(m, 0, 1, 5), Queued: m.random.IntN(3) == 0,
		}
		if got, want := list(m.T, m.store, f, true), m.matches(f); !reflect.DeepEqual(got, want) {
			m.Fatalf("%+v gives %q, want %q, or their fields differ", f, idsOf(got), idsOf(want))
		}
		f.Brief = true
		wantIDs(m.T, m.store, f, idsOf(m.matches(f))...)
	}
	wantLetters(m.T, m.store, m.matches(Filter{}))
	wantMarks := 2 * len(m.letters)
	if m.key != "" {
		wantMarks = 0
	}
	if marks := bytes.Count(onDisk(m.T, m.dir), []byte("<payload ")); marks != wantMarks && !m.crashed {
		m.Fatalf("the disk has %d marks, want %d", marks, wantMarks)
	}
}
