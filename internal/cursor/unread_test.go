package cursor

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// leftBy returns what a run with these values leaves to the next.
func leftBy(kept Kept, drained bool) Kept {
	left := Lasting(kept)
	maps.Copy(left, LeftLists(kept, drained))
	return left
}

func dirWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// stoppedIn returns the values of a source that has read one line of a, and nothing of b.
func stoppedIn(t *testing.T, dir string, deletes bool) Kept {
	file, err := os.Open(filepath.Join(dir, "a"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stamp, _ := StampOf(file)
	_, kept := Begin(nil, Input{Identity: []byte("lines"), Dir: dir, Paths: []string{"a", "b"}, Deletes: deletes})
	maps.Copy(kept, Advance("a", Place{Count: 1, Stamp: stamp}))
	return kept
}

var twoFiles = map[string]string{"a": "1\n2\n", "b": "3\n"}

func TestFilesAreMissedUnlessTheLastRunMayHaveDeletedThem(t *testing.T) {
	for name, c := range map[string]struct {
		deletes, missed bool
		drained         []bool
	}{
		"killed":                        {false, true, []bool{false}},
		"drained, and deletes":          {true, true, []bool{true}},
		"killed, and deletes":           {true, false, []bool{false}},
		"drained, then killed":          {true, false, []bool{true, false}},
		"killed, then drained unopened": {true, false, []bool{false, true}},
	} {
		dir := dirWith(t, twoFiles)
		kept := stoppedIn(t, dir, c.deletes)
		for _, drained := range c.drained {
			kept = leftBy(kept, drained)
		}
		if path, found := Missing(kept, dir); found {
			t.Errorf("%s: %q is missed while it is there", name, path)
		}
		_, found := Missing(kept, t.TempDir())
		r, _ := Begin(kept, Input{Identity: []byte("lines"), Dir: dir})
		if found != c.missed || slices.Equal(r.Lost, []string{"a", "b"}) != c.missed {
			t.Errorf("%s: missing is %t, and %q are lost", name, found, r.Lost)
		}
	}
}

func TestAnotherDirectoryMustHaveTheSameFiles(t *testing.T) {
	for name, c := range map[string]struct {
		files     map[string]string
		deletes   bool
		displaced string
	}{
		"a copy":              {files: twoFiles},
		"a copy, and deletes": {files: twoFiles, deletes: true, displaced: "a"},
		"empty":               {deletes: true, displaced: "a"},
		"half a copy":         {files: map[string]string{"a": twoFiles["a"]}, displaced: "b"},
		"other content":       {files: map[string]string{"a": "8\n9\n", "b": "3\n"}, displaced: "a"},
	} {
		kept := leftBy(stoppedIn(t, dirWith(t, twoFiles), c.deletes), false)
		if path, _, _ := Displaced(kept, dirWith(t, c.files)); path != c.displaced {
			t.Errorf("%s: %q is displaced, want %q", name, path, c.displaced)
		}
	}
	dir, moved := dirWith(t, twoFiles), filepath.Join(t.TempDir(), "moved")
	kept := leftBy(stoppedIn(t, dir, true), true)
	if err := os.Rename(dir, moved); err != nil {
		t.Fatal(err)
	}
	if path, _, found := Displaced(kept, moved); found {
		t.Errorf("%q is displaced by a move of its directory", path)
	}
}
