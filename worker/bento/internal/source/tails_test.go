package source

import (
	"os"
	"testing"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
)

func TestTailHasBentosMetadata(t *testing.T) {
	inDir(t, "a", "one\r\n\n  two  \nthr")
	r := start(t, `input: {file_tail: {path: ./a}}`).awaitItems(2).expect("one   two  ")
	item := r.got()[0]
	position := note.Parse(item.Note).Value("file_tail_position", item.Meta["file_tail_position"])
	if len(item.Meta) != 2 || item.Meta["file_tail_path"] != "./a" || position != "17" || !r.layout.Eager() {
		t.Errorf("the item is %+v", item)
	}
}

func TestTailKeepsItsPlaceWhereverItHasMoved(t *testing.T) {
	inDir(t, "a", "1\n2\n3\n", "b", "x\n")
	r := newRig(t, `input: {broker: {inputs: [{file_tail: {path: a}}, {file_tail: {path: absent}}]}}`, proto.Configure{}).run(2).awaitItems(2).expect("1 2")
	r.await("both places", func() bool { return len(cursor.Tails(r.kept)) == 2 })
	r.must(os.Rename("a", "a.1"))
	write(t, "a", "4\n")
	r = r.next(`input: {sequence: {inputs: [{file: {paths: [b]}}, {file_tail: {path: ./a, start_position: end}}]}}`).run(plenty).awaitItems(3).expect("x 3 4")
	if tails := cursor.Tails(r.keptNow()); len(tails) != 1 {
		t.Errorf("it keeps %q", tails)
	}
}
