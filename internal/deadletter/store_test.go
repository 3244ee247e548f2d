package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/state"
)

var epoch = time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store {
	server := embedded.New(dir, embedded.Options{})
	t.Cleanup(server.Close)
	return NewStore(server)
}

func reopen(t *testing.T, s *Store, dir string) *Store {
	s.server.Close()
	return open(t, dir)
}

// made returns letters from..to-1, each with its own payload of the given size.
func made(from, to, size int) []Letter {
	var letters []Letter
	for n := from; n < to; n++ {
		payload := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(payload)
		letters = append(letters, Letter{
			ID: fmt.Sprint("id", n), Gear: fmt.Sprint("gear", n%2), Reason: fmt.Sprint("reason ", n%3),
			Time: epoch.Add(time.Duration(n/2) * time.Second), Payload: payload,
		})
	}
	return letters
}

func ids(letters []Letter) []string {
	var ids []string
	for _, l := range letters {
		ids = append(ids, l.ID)
	}
	return ids
}

func list(t *testing.T, s *Store, f Filter, withPayload bool) (letters []Letter) {
	t.Helper()
	check(t, s.List(t.Context(), f, withPayload, func(l Letter) error {
		letters = append(letters, l)
		return nil
	}))
	return letters
}

func wantLetters(t *testing.T, s *Store, want []Letter) {
	t.Helper()
	got := list(t, s, Filter{}, true)
	if len(got) != len(want) {
		t.Fatalf("got %d letters, want %d", len(got), len(want))
	}
	wantCounts := map[string]int{}
	for i := range want {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("letter %d (%s) differs from %s", i, got[i].ID, want[i].ID)
		}
		wantCounts[want[i].Gear]++
	}
	counts, err := s.Counts(t.Context())
	check(t, err)
	if !maps.Equal(counts, wantCounts) {
		t.Fatalf("counts are %v, want %v", counts, wantCounts)
	}
}

func records(t *testing.T, s *Store) int {
	t.Helper()
	info, err := s.shelf.stream.Info(t.Context())
	check(t, err)
	return int(info.State.Msgs)
}

// sample is what testdata/format1 holds; a fourth letter was deleted from it.
func sample() []Letter {
	return []Letter{
		{
			ID: "every.field *>", Gear: "score", Port: "out", Unwired: true, Kind: "crashed", At: "pipeline.processors.0",
			Reason: "bad \xff byte", Exit: "exit status 1", Stderr: []string{"\xc3", ""}, Failures: 3, Time: epoch,
			FluxID: [16]byte{1, 15: 2}, Meta: map[string]string{"k\xfe": "v\xfd"},
			Payload: []byte{0xff, 0}, Envelope: []byte{1}, Queued: true,
		},
		{ID: "in-parts", Gear: "mask", Time: epoch, Payload: []byte(strings.Repeat("0123456789", 3400))},
		{ID: "bare", Time: epoch},
	}
}

func TestEveryFieldSurvivesReopening(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	want := append(sample(), made(0, 1, 32<<20)...)
	want[2].Reason = strings.Repeat("quoted payload ", 200_000)
	check(t, s.Put(t.Context(), want))
	s = reopen(t, s, dir)
	wantLetters(t, s, want)
	for i := range want {
		want[i].Payload, want[i].Envelope = nil, nil
	}
	if !reflect.DeepEqual(list(t, s, Filter{}, false), want) {
		t.Error("a listing without payloads must have all else")
	}
}

// The fixture stands for what users have on disk: never write it again.
func TestFormat1StaysReadable(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	d, err := state.Open(dir)
	check(t, err)
	defer func() { check(t, d.Close()) }()
	s := open(t, d.Path())
	wantLetters(t, s, sample())
	check(t, s.Put(t.Context(), made(0, 10, 5)))
	check(t, s.Delete(t.Context(), []string{"in-parts"}))
	wantLetters(t, s, append(slices.Delete(sample(), 1, 2), made(0, 10, 5)...))
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	check(t, s.Put(t.Context(), made(0, 1, 1)))
	_, err := s.shelf.js.Publish(t.Context(), headSubject("new"), must(encoding.Marshal(map[int]int{0: 2, 1: 7})))
	check(t, err)
	if _, err := reopen(t, s, dir).Counts(t.Context()); err == nil || !strings.Contains(err.Error(), "hint: upgrade") {
		t.Errorf("got %v", err)
	}
}

func TestEmptyStoreStartsNothing(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	wantLetters(t, s, nil)
	check(t, errors.Join(s.Put(t.Context(), nil), s.Delete(t.Context(), []string{"x"})))
	if s.Put(t.Context(), []Letter{{}}) == nil {
		t.Error("a letter without an id was taken")
	}
	if files, _ := os.ReadDir(dir); len(files) > 0 {
		t.Errorf("wrote %v", files)
	}
}

func TestFilters(t *testing.T) {
	s := open(t, t.TempDir())
	check(t, s.Put(t.Context(), made(4, 8, 1)))
	check(t, s.Put(t.Context(), made(0, 4, 1)))
	check(t, s.SetQueued(t.Context(), []string{"id6", "id2"}, true))
	for want, f := range map[string]Filter{
		"id0 id1 id2 id3 id4 id5 id6 id7": {},
		"id1 id5":                         {IDs: []string{"id5", "id1", "id5", "*", ""}},
		"id1 id3 id5 id7":                 {Gear: "gear1"},
		"id2 id5":                         {Reason: "son 2"},
		"id1 id4":                         {Reason: "1", Limit: 2},
		"id6 id7":                         {Since: epoch.Add(3 * time.Second)},
		"id0 id2":                         {Gear: "gear0", Limit: 2},
		"id2 id6":                         {Queued: true},
		"":                                {IDs: []string{"unknown"}},
	} {
		if got := strings.Join(ids(list(t, s, f, false)), " "); got != want {
			t.Errorf("%+v gives %q, want %q", f, got, want)
		}
	}
	if err := s.List(t.Context(), Filter{}, false, func(Letter) error { return os.ErrClosed }); !errors.Is(err, os.ErrClosed) {
		t.Errorf("visit's error became %v", err)
	}
}

func TestRandomUseMatchesAModel(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	s := open(t, dir)
	var model []Letter
	for range 120 {
		var some []Letter
		for range random.IntN(24) {
			n := random.IntN(24)
			l := made(n, n+1, []int{0, 1, 9, 99, 2 * headBytes}[random.IntN(5)])[0]
			l.Time, l.Gear = epoch, fmt.Sprint("gear", random.IntN(3))
			some = append(some, l)
		}
		chosen := func(l Letter) bool { return slices.Contains(ids(some), l.ID) }
		switch random.IntN(7) {
		case 0:
			s = reopen(t, s, dir)
		case 1:
			s.server.Restart()
		case 2:
			check(t, s.SetQueued(t.Context(), ids(some), true))
			for i, l := range model {
				model[i].Queued = l.Queued || chosen(l)
			}
		case 3, 4:
			check(t, s.Delete(t.Context(), ids(some)))
			model = slices.DeleteFunc(model, chosen)
		default:
			check(t, s.Put(t.Context(), some))
			for i, l := range some {
				if slices.Contains(ids(some[i+1:]), l.ID) {
					continue
				}
				if at := slices.Index(ids(model), l.ID); at >= 0 {
					model[at] = l
				} else {
					model = append(model, l)
				}
			}
		}
		wantLetters(t, s, model)
	}
}

func TestManyLetters(t *testing.T) {
	n := 100_000
	if testing.Short() || raceDetector() {
		n = 5000
	}
	dir := t.TempDir()
	s := open(t, dir)
	timed := func(what string, do func()) {
		start := time.Now()
		do()
		t.Log(what, time.Since(start))
	}
	letters := made(0, n, 100)
	timed("put", func() { check(t, s.Put(t.Context(), letters)) })
	s = reopen(t, s, dir)
	timed("open", func() { list(t, s, Filter{Limit: 1}, false) })
	timed("list", func() { wantLetters(t, s, letters) })

	doomed := ids(list(t, s, Filter{Reason: "0"}, false))
	doomed = append(doomed, ids(list(t, s, Filter{Reason: "2"}, false))...)
	timed("delete two in three", func() { check(t, s.Delete(t.Context(), doomed)) })
	letters = slices.DeleteFunc(letters, func(l Letter) bool { return l.Reason != "reason 1" })
	s = reopen(t, s, dir)
	wantLetters(t, s, letters)
	if got := records(t, s); got != len(letters) {
		t.Errorf("%d records for %d letters", got, len(letters))
	}
	timed("delete the rest", func() { check(t, s.Delete(t.Context(), ids(letters))) })
	wantLetters(t, reopen(t, s, dir), nil)
}

func TestPartsGoWithTheirLetter(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	check(t, s.Put(t.Context(), made(0, 3, 2*partBytes)))
	_, err := s.shelf.js.Publish(t.Context(), partSubject("interrupted", 0), []byte("x"))
	check(t, err)
	s = reopen(t, s, dir)
	check(t, s.Put(t.Context(), made(0, 1, 1)))
	check(t, s.Delete(t.Context(), []string{"id1"}))
	if got := records(t, s); got != 5 {
		t.Errorf("%d records, want two heads, a marker and two parts", got)
	}
	wantLetters(t, s, append(made(0, 1, 1), made(2, 3, 2*partBytes)...))
}

func TestRetriedPutsSurviveRestartsAndCancellation(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	letters := made(0, 200, headBytes)
	for i := range letters {
		letters[i].Time = epoch.Add(time.Duration(i))
	}
	var group errgroup.Group
	for batch := range slices.Chunk(letters, 20) {
		group.Go(func() error {
			for patience := time.Millisecond; patience < time.Minute; patience *= 2 {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				err := s.Put(ctx, batch)
				cancel()
				if err == nil {
					s.server.Restart()
					return nil
				}
			}
			return errors.New("never stored")
		})
	}
	check(t, group.Wait())
	wantLetters(t, s, letters)
	s = reopen(t, s, dir)
	wantLetters(t, s, letters)
	check(t, s.List(t.Context(), Filter{}, false, func(l Letter) error { return s.Delete(t.Context(), []string{l.ID}) }))
	wantLetters(t, s, nil)
}

func TestJSON(t *testing.T) {
	for want, l := range map[string]Letter{
		`"flux_id":"01000000-0000-0000-0000-000000000002"`: sample()[0],
		`,"payload_base64":"/wA="}`:                        sample()[0],
		`,"payload":"é"}`:                                  {Payload: []byte("é")},
		`,"payload":""}`:                                   {},
		`{"id":"bare","gear":"",`:                          sample()[2],
	} {
		got, err := json.Marshal(l)
		check(t, err)
		if !strings.Contains(string(got), want) || strings.Count(string(got), `"payload`) != 1 {
			t.Errorf("got %s, want %s and one payload", got, want)
		}
	}
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
