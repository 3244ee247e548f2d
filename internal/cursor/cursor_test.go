package cursor

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func inputOf(paths ...string) Input { return Input{Identity: []byte("lines"), Dir: "/a", Paths: paths} }

// halfWay is a source that has finished "b", and stands in the middle of "c\xff".
func halfWay() Kept {
	r, kept := Begin(nil, inputOf("b", "c\xff", "d"))
	for _, change := range []Kept{Advance("b", Place{Count: 5, Done: true}), r.MoveTo(1), Advance("c\xff", Place{Count: 7})} {
		maps.Copy(kept, change)
	}
	return kept
}

func TestWhereAWorkerGoesOn(t *testing.T) {
	elsewhere, other := inputOf("b", "c\xff"), inputOf("b", "c\xff")
	elsewhere.Dir, other.Identity = "/b", []byte("csv")
	for name, c := range map[string]struct {
		kept        Kept
		in          Input
		paths, lost []string
		places      int
	}{
		"the next worker keeps the list": {halfWay(), inputOf("a", "b"), []string{"c\xff", "d"}, nil, 2},
		"the next run goes on first":     {Lasting(halfWay()), inputOf("a", "b", "c\xff"), []string{"c\xff", "a", "b"}, nil, 2},
		"files that are gone":            {leftBy(halfWay(), false), inputOf("d"), []string{"d"}, []string{"c\xff"}, 0},
		"no file at all":                 {Lasting(halfWay()), inputOf(), nil, nil, 2},
		"a reload to another directory":  {halfWay(), elsewhere, elsewhere.Paths, nil, 0},
		"a run in another directory":     {Lasting(halfWay()), elsewhere, []string{"c\xff", "b"}, nil, 2},
		"another scanner":                {Lasting(halfWay()), other, other.Paths, nil, 0},
	} {
		r, change := Begin(c.kept, c.in)
		maps.Copy(c.kept, change)
		places := len(pathsWith(Lasting(c.kept), placePrefix))
		if !slices.Equal(r.Paths[r.First:], c.paths) || !slices.Equal(r.Lost, c.lost) || places != c.places {
			t.Errorf("%s: it reads %q, has lost %q, and keeps %d places", name, r.Paths[r.First:], r.Lost, places)
		}
	}
}

func TestCursorInWords(t *testing.T) {
	kept := halfWay()
	r, _ := Begin(kept, inputOf())
	for index, want := range []string{`after record 5 of "b" (file 1 of 3)`, `after record 7 of "c\xff" (file 2 of 3)`, `at the start of "d" (file 3 of 3)`, "at the end of its files"} {
		maps.Copy(kept, r.MoveTo(index))
		if got := Describe(kept); got != want || AtEnd(kept) != (index == 3) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if AtEnd(Lasting(kept)) {
		t.Error("the next run is at its end before it has looked for files")
	}
}

func TestPlaceHoldsOnlyForTheSameOrAGrownFile(t *testing.T) {
	text := strings.Repeat("0123456789", 5000)
	edited := func(at int) string { return text[:at] + "x" + text[at+1:] }
	for name, c := range map[string]struct {
		text string
		want bool
	}{
		"written again":            {text, true},
		"grown":                    {text + "more", true},
		"truncated":                {text[:40000], false},
		"edited where it was read": {edited(20000), false},
		"edited there, and grown":  {edited(20000) + "more", false},
		"with another end":         {edited(49999), false},
	} {
		path := filepath.Join(t.TempDir(), "in")
		_, place := openWith(t, path, text, time.Unix(1, 0))
		place.Read.Extend(0, []byte(text[:10000]))
		place.Read.Extend(5000, []byte(text[5000:30000]))
		file, now := openWith(t, path, c.text, time.Unix(2, 0))
		if holds, err := place.HoldsFor(file, now.Stamp); holds != c.want || err != nil {
			t.Errorf("%s: %v, %v", name, holds, err)
		}
	}
}

func openWith(t *testing.T, path, text string, modified time.Time) (*os.File, Place) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	_ = os.Chtimes(path, modified, modified)
	file, _ := os.Open(path)
	t.Cleanup(func() { _ = file.Close() })
	stamp, err := StampOf(file)
	if err != nil {
		t.Fatal(err)
	}
	return file, Place{Stamp: stamp}
}

func TestStrideIsAtMostAQuarterOfASecond(t *testing.T) {
	var s Stride
	now := time.Unix(0, 0)
	for _, perSecond := range []int{100_000, 1000} {
		for tick := range 500 {
			now = now.Add(10 * time.Millisecond)
			s.Settled(perSecond/100, now)
			if got := s.Records(now); tick > 200 && (got > perSecond/4 || got < perSecond/10) {
				t.Fatalf("at %d a second, the stride is %d", perSecond, got)
			}
		}
	}
	if got := s.Records(now.Add(time.Minute)); got != 1 {
		t.Errorf("after a stall, the stride is %d", got)
	}
}
