package cursor

import (
	"encoding/hex"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// Later releases must read this. Add a sample when the format changes; replace none.
func TestAStoredTailStillReads(t *testing.T) {
	stored, _ := hex.DecodeString("a30182" + "a40107028318640102031828" + "04f5" + "a301080283050304" + "05f5" + "02456c6f672f61" + "03821903e88109")
	want := Tail{
		Files: []Followed{
			{Inode: 7, Mark: Mark{Size: 100, HeadSum: 1, LastSum: 2}, Offset: 40, Copy: true},
			{Inode: 8, Mark: Mark{Size: 5, HeadSum: 3, LastSum: 4}, Torn: true},
		},
		Home: []byte("log/a"), Past: Past{Modified: 1000, Inodes: []uint64{9}},
	}
	kept := Kept{`file_tail 1 "a"`: stored}
	if got, _ := TailKeyOf("a", nil).In(kept); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if got := DescribeTails(kept); got != `after byte 40 of a rotated "a"` {
		t.Error(got)
	}
	mark, err := MarkOf(strings.NewReader(strings.Repeat("a", 1500)+strings.Repeat("b", 600)), 2000)
	head, last := Sum(0, []byte(strings.Repeat("a", 1024))), Sum(0, []byte(strings.Repeat("a", 524)+strings.Repeat("b", 500)))
	if err != nil || mark != (Mark{Size: 2000, HeadSum: head, LastSum: last}) {
		t.Errorf("the mark is %+v, %v", mark, err)
	}
}

func TestTailsAreToldFromOtherValues(t *testing.T) {
	first := TailKeyOf("a b", nil)
	second, ofMember := TailKeyOf("a b", []TailKey{first}), "dynamic 00ff "+string(first)
	kept := Advance("file_tail 1 ", Place{Count: 1})
	for _, key := range []string{string(first), string(second), ofMember, "dynamic 00ff skip", `source input 1`} {
		kept[key] = encode(Tail{})
	}
	if got := slices.Sorted(maps.Keys(Tails(kept))); !slices.Equal(got, []string{ofMember, string(first), string(second)}) {
		t.Errorf("the tails are %q", got)
	}
	if got := ForgetOtherTails(kept, []TailKey{first}); !reflect.DeepEqual(got, Kept{string(second): {}}) {
		t.Errorf("it forgets %q", got)
	}
}
