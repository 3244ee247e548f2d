package deadletter

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/seal"
)

var epoch = time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store { return openWithKey(t, dir, "") }

func openWithKey(t *testing.T, dir, key string) *Store {
	server := embedded.New(dir, embedded.Options{Key: key})
	t.Cleanup(server.Close)
	return NewStore(server, key)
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
			Time: epoch.Add(time.Duration(n/2) * time.Second), Payload: payload, Failures: 1,
		})
	}
	return letters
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

// onDisk returns the contents of all files under dir.
func onDisk(t *testing.T, dir string) (all []byte) {
	t.Helper()
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "reserve" {
			return err
		}
		data, err := os.ReadFile(path)
		all = append(all, data...)
		return err
	}))
	return all
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func firstFile(s *Store) string { return filepath.Join(s.dir, "00000001"+fileSuffix) }

// sample is what the stores in testdata hold; a fourth letter was deleted from format1.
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

// counted returns letters as Put stores them when they are new.
func counted(letters []Letter) []Letter {
	for i := range letters {
		letters[i].Failures = max(letters[i].Failures, 1)
	}
	return letters
}

func TestARepeatedFailureUpdatesItsLetter(t *testing.T) {
	dir := t.TempDir()
	again := Letter{ID: IDFor("orders 17"), Time: epoch}
	if again.ID != "ytsesbkptsnu" || again.ID == IDFor("orders 18") || len(again.ID) != len(NewID()) {
		t.Errorf("the id is %q, so letters of earlier runs would not be found", again.ID)
	}
	told := again
	told.Failures = 7
	for _, step := range []struct {
		put  []Letter
		want int
	}{{[]Letter{again}, 1}, {[]Letter{again}, 2}, {[]Letter{again, again}, 4}, {[]Letter{told}, 7}, {[]Letter{again}, 8}} {
		s, given := open(t, dir), slices.Clone(step.put)
		check(t, s.Put(t.Context(), given))
		wantLetters(t, s, []Letter{{ID: again.ID, Time: epoch, Failures: step.want}})
		if !reflect.DeepEqual(given, step.put) {
			t.Error("Put changed its argument")
		}
	}
}

func TestEveryFieldSurvivesReopening(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	want := append(counted(sample()), made(0, 1, 32<<20)...)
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

// The fixtures stand for what users have on disk: never write them again.
func TestEveryFormatStaysReadable(t *testing.T) {
	for fixture, key := range map[string]string{"format1": "", "format2": "", "format2-encrypted": "key"} {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS("testdata/"+fixture)))
		s := openWithKey(t, dir, key)
		if !s.Exists() {
			t.Errorf("%s does not exist", fixture)
		}
		wantLetters(t, s, sample())
		check(t, s.Put(t.Context(), made(0, 10, 5)))
		check(t, s.Delete(t.Context(), []string{"in-parts"}))
		if bytes.Contains(onDisk(t, dir), []byte("01234567890123456789")) || s.server.Exists() {
			t.Errorf("%s still has the deleted payload, or a stream", fixture)
		}
		wantLetters(t, openWithKey(t, dir, key), append(slices.Delete(sample(), 1, 2), made(0, 10, 5)...))
	}
}

func TestMoveFromFormat1GoesOnAfterAnInterruption(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	s := open(t, dir)
	// A crash came after one letter was stored, and before it was purged from the stream.
	fo, err := loadFolder(s.dir, s.seal)
	check(t, err)
	check(t, fo.restore(sample()[1:2], func(int) uint64 { return 2 }))
	for patience := 10 * time.Microsecond; ; patience += patience / 2 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		err := s.Tidy(ctx)
		cancel()
		if err == nil {
			break
		}
		if patience > time.Minute {
			t.Fatal(err)
		}
		s = reopen(t, s, dir)
	}
	wantLetters(t, s, sample())
}

func TestDamagedLettersOfFormat1AreMovedWithTheRest(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	s := open(t, dir)
	js, err := s.server.JetStream(t.Context())
	check(t, err)
	stream, err := js.Stream(t.Context(), streamName)
	check(t, err)
	check(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject(partPrefix+">")))
	_, err = js.Publish(t.Context(), fmt.Sprintf("%s%x", headPrefix, "garbled"), []byte("\xffno CBOR"))
	check(t, err)

	damaged := list(t, s, Filter{Reason: "damaged on disk"}, true)
	if !slices.Equal(idsOf(damaged), []string{"in-parts", "garbled"}) {
		t.Fatalf("the damaged letters are %q", idsOf(damaged))
	}
	for i, left := range []string{"0123456789", "no CBOR"} {
		if letter := damaged[i]; letter.Gear != "" || letter.Queued || !bytes.Contains(letter.Payload, []byte(left)) {
			t.Errorf("%s could be replayed, or lacks what was left of it", letter.ID)
		}
	}
	check(t, s.Delete(t.Context(), idsOf(damaged)))
	wantLetters(t, s, slices.Delete(sample(), 1, 2))
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	check(t, s.Put(t.Context(), made(0, 1, 1)))
	check(t, os.WriteFile(firstFile(s), fmt.Appendf(nil, formatLine, format+1), 0o600))
	wantError(t, open(t, dir).Check(), "hint: upgrade")
}

func TestDamageIsNamedAndADamagedPayloadCanBePurged(t *testing.T) {
	dir := t.TempDir()
	s, letters := open(t, dir), made(0, 3, 100)
	check(t, s.Put(t.Context(), letters))
	data, err := os.ReadFile(firstFile(s))
	check(t, err)
	check(t, os.WriteFile(firstFile(s), data[:len(data)-1], 0o600))
	wantError(t, open(t, dir).Check(), firstFile(s), "damaged", "hint: ")

	data[bytes.Index(data, letters[1].Payload)]++
	check(t, os.WriteFile(firstFile(s), data, 0o600))
	wantError(t, s.List(t.Context(), Filter{}, true, func(Letter) error { return nil }), "damaged", "purge id1")
	check(t, s.Delete(t.Context(), []string{"id0"}))
	check(t, s.Delete(t.Context(), []string{"id1"}))
	wantLetters(t, s, letters[2:])
}

func FuzzFile(f *testing.F) {
	sealer := seal.New("key", sealPurpose)
	for _, fixture := range []string{"format2", "format2-encrypted"} {
		f.Add(must(os.ReadFile("testdata/" + fixture + "/store/letters/00000001" + fileSuffix))[:1000])
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		check(t, os.WriteFile(filepath.Join(dir, "1"+fileSuffix), data, 0o600))
		if fo, err := loadFolder(dir, sealer); err == nil {
			records, _ := fo.recordsOf(fo.files[0])
			_, _ = fo.read(records, true)
		}
	})
}

func TestKeyEncryptsEarlierLettersTooAndAWrongOneHarmsNothing(t *testing.T) {
	dir, letters := t.TempDir(), append(counted(sample()), made(0, 4, fileBytes)...)
	check(t, open(t, dir).Put(t.Context(), letters[:5]))
	s := openWithKey(t, dir, "right")
	check(t, s.Tidy(t.Context()))
	check(t, s.Put(t.Context(), letters[5:]))
	for _, secret := range [][]byte{[]byte("score"), []byte("0123456789"), letters[3].Payload, letters[6].Payload} {
		if bytes.Contains(onDisk(t, dir), secret) {
			t.Errorf("the disk shows %.20q", secret)
		}
	}
	for _, key := range []string{"wrong", ""} {
		wantError(t, openWithKey(t, dir, key).Check(), "encrypted", "hint: give the key")
		wantError(t, openWithKey(t, dir, key).Put(t.Context(), made(9, 10, 1)), "encrypted", "hint: give the key")
	}
	wantLetters(t, openWithKey(t, dir, "right"), letters)
}

func TestWhatACrashLeavesIsErased(t *testing.T) {
	dir := t.TempDir()
	s, old, later := open(t, dir), made(0, 1, smallFileBytes), made(1, 2, 100)
	later[0].ID = old[0].ID
	check(t, s.Put(t.Context(), old))
	data, err := os.ReadFile(firstFile(s))
	check(t, err)
	check(t, s.Put(t.Context(), later))
	check(t, errors.Join(os.WriteFile(firstFile(s), data, 0o600), os.WriteFile(s.folder.draft(), data, 0o600)))
	s = open(t, dir)
	wantLetters(t, s, later)
	check(t, s.Tidy(t.Context()))
	if bytes.Contains(onDisk(t, dir), old[0].Payload) {
		t.Error("the replaced payload is on the disk")
	}
	wantLetters(t, open(t, dir), later)
}

func TestEmptyStoreStartsNothing(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	wantLetters(t, s, nil)
	check(t, errors.Join(s.Check(), s.Tidy(t.Context()), s.Put(t.Context(), nil), s.Delete(t.Context(), []string{"x"})))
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
		if got := strings.Join(idsOf(list(t, s, f, false)), " "); got != want {
			t.Errorf("%+v gives %q, want %q", f, got, want)
		}
	}
	if err := s.List(t.Context(), Filter{}, false, func(Letter) error { return os.ErrClosed }); !errors.Is(err, os.ErrClosed) {
		t.Errorf("visit's error became %v", err)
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

	doomed := idsOf(list(t, s, Filter{Reason: "0"}, false))
	timed("delete one", func() { check(t, s.Delete(t.Context(), doomed[len(doomed)/2:][:1])) })
	doomed = append(doomed, idsOf(list(t, s, Filter{Reason: "2"}, false))...)
	timed("delete two in three", func() { check(t, s.Delete(t.Context(), doomed)) })
	letters = slices.DeleteFunc(letters, func(l Letter) bool { return l.Reason != "reason 1" })
	s = reopen(t, s, dir)
	wantLetters(t, s, letters)
	if got := bytes.Count(onDisk(t, dir), []byte("reason ")); got != len(letters) {
		t.Errorf("%d records for %d letters", got, len(letters))
	}
	timed("delete the rest", func() { check(t, s.Delete(t.Context(), idsOf(letters))) })
	wantLetters(t, reopen(t, s, dir), nil)
}

func TestCancelledCallsLoseNothingAndLeaveTheServerAlone(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	js, err := s.server.JetStream(t.Context())
	check(t, err)
	serverID := js.Conn().ConnectedServerId()
	letters := made(0, 200, 32<<10)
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
					return nil
				}
			}
			return errors.New("never stored")
		})
	}
	check(t, group.Wait())
	wantLetters(t, s, letters)
	if js.Conn().ConnectedServerId() != serverID {
		t.Error("the server that carries the guaranteed wires was restarted")
	}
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
