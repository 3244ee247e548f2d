package tally

import (
	"go/build"
	"strconv"
	"strings"
	"testing"
)

func TestCatchesEachFault(t *testing.T) {
	// Path a carries 0 to 3, and path b only 0 and 2. "died N" is the sink's death, and "batcher N" that of a gear on path a.
	for name, c := range map[string]struct {
		lines string
		want  Counts
		clean bool
	}{
		"paths interleave freely":    {"0 b,2 b,0 a,1 a,2 a,3 a", Counts{Arrived: 6}, true},
		"nothing came":               {"", Counts{Lost: 6}, false},
		"the first is lost":          {"1 a,2 a,3 a,0 b,2 b", Counts{Arrived: 5, Lost: 1}, false},
		"the last is lost":           {"0 a,1 a,2 a,0 b,2 b", Counts{Arrived: 5, Lost: 1}, false},
		"one comes twice":            {"0 a,1 a,1 a,2 a,3 a,0 b,2 b", Counts{Arrived: 6, Duplicated: 1}, false},
		"a copy hides no loss":       {"0 a,1 a,1 a,3 a,0 b,2 b", Counts{Arrived: 5, Lost: 1, Duplicated: 1}, false},
		"two change places":          {"0 a,2 a,1 a,3 a,0 b,2 b", Counts{Arrived: 6, Reordered: 1}, false},
		"one overtakes three":        {"3 a,0 a,1 a,2 a,0 b,2 b", Counts{Arrived: 6, Reordered: 3}, false},
		"poison gets through":        {"0 a,1 a,2 a,3 a,0 b,1 b,2 b", Counts{Arrived: 6, Foreign: 1}, false},
		"lines are garbled":          {"0 a,1 a2 a,3 a,0 b,2 b,4 a,-1 a,x", Counts{Arrived: 4, Lost: 2, Foreign: 4}, false},
		"a sink repeats what it had": {"0 a,1 a,0 b,died 3,1 a,0 b,2 a,3 a,2 b", Counts{Arrived: 6, Excused: 2}, true},
		"a sink repeats more":        {"0 a,1 a,died 1,0 a,1 a,2 a,3 a,0 b,2 b", Counts{Arrived: 6, Excused: 1, Duplicated: 1}, false},
		"a sink repeats later":       {"0 a,died 1,1 a,2 a,2 a,3 a,0 b,2 b", Counts{Arrived: 6, Duplicated: 1}, false},
		"a death excuses no loss":    {"0 a,died 2,2 a,3 a,0 b,2 b", Counts{Arrived: 5, Lost: 1}, false},
		"a batcher repeats":          {"0 a,1 a,batcher 2,0 a,1 a,2 a,3 a,0 b,2 b", Counts{Arrived: 6, Replayed: 2}, true},
		"a batcher repeats more":     {"0 a,1 a,batcher 1,0 a,1 a,2 a,3 a,0 b,2 b", Counts{Arrived: 6, Replayed: 1, Duplicated: 1}, false},
		"it excuses no other path":   {"0 a,1 a,batcher 2,2 a,3 a,0 b,0 b,2 b", Counts{Arrived: 6, Duplicated: 1}, false},
		"and no loss":                {"0 a,batcher 2,0 a,2 a,3 a,0 b,2 b", Counts{Arrived: 5, Lost: 1, Replayed: 1}, false},
	} {
		tally := New()
		tally.Expect("a", 4, func(int) bool { return true })
		tally.Expect("b", 4, func(number int) bool { return number%2 == 0 })
		for line := range strings.FieldsFuncSeq(c.lines, func(r rune) bool { return r == ',' }) {
			word, count, _ := strings.Cut(line, " ")
			held, _ := strconv.Atoi(count)
			switch word {
			case "died":
				tally.SinkDied(held)
			case "batcher":
				tally.BatcherDied("a", held)
			default:
				tally.See([]byte(line))
			}
		}
		if got := tally.Counts(); got != c.want || got.Clean() != c.clean {
			t.Errorf("%s:\n got %s (clean: %t)\nwant %s", name, got, got.Clean(), c.want)
		}
	}
}

func TestImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if strings.Contains(path, ".") {
			t.Errorf("it imports %s", path)
		}
	}
}
