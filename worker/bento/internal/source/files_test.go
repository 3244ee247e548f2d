package source

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

func TestFileEndsBeforeAnythingIsSettled(t *testing.T) {
	inDir(t, "a", "1\n2\n", "b", "3")
	r := start(t, `input: {file: {paths: [a, b]}}`).awaitEnd().expect("1 2 3")
	item := r.got()[0]
	if _, isNumber := note.Parse(item.Note).Value("mod_time_unix", item.Meta["mod_time_unix"]).(int64); item.Port != proto.PortSelf || !isNumber {
		t.Errorf("the item is %+v", item)
	}
	keys := slices.Sorted(maps.Keys(r.keptNow()))
	if want := []string{"file_input", "file_list", `file_place "a"`, `file_place "b"`, "file_position"}; !slices.Equal(keys, want) {
		t.Errorf("kept %q, want the keys of stored checkpoints, %q", keys, want)
	}
	r.awaitOver()
}

func TestNextWorkerRepeatsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		text          string
		credit        int
		first, second string
	}{
		"top":      {`input: {file: {paths: [a, b]}}`, 3, "1 2 3", "4"},
		"sequence": {`input: {sequence: {inputs: [{file: {paths: [a]}}, {file: {paths: [b]}}, {file: {paths: [a]}}]}}`, 3, "1 2 3", "4 1 2"},
		"resource": {"input: {resource: r}\ninput_resources: [{label: r, file: {paths: [a]}}]", 1, "1", "2"},
		"batches": {
			`input: {broker: {inputs: [{csv: {paths: [c], batch_count: 2}}]}}`, 2,
			`{"n":"1"}+{"n":"2"}`, `!4,4 {"n":"3"} {"n":"5"}+{"n":"6"}`,
		},
		"multipart": {`input: {file: {paths: [m], codec: lines/multipart}}`, 1, "1+2", "3+4"},
		"generate":  {`input: {generate: {mapping: 'root = counter()', count: 5, batch_size: 2, interval: ""}}`, 2, "1+2", "3+4 5"},
	} {
		t.Run(name, func(t *testing.T) {
			inDir(t, "a", "1\n2\n", "b", "3\n4\n", "c", "n\n1\n2\n3\n4,4\n5\n6\n", "m", "1\n2\n\n3\n4\n")
			r := newRig(t, c.text, proto.Configure{}).run(uint64(c.credit)).awaitItems(c.credit).expect(c.first)
			if cursor.AtEnd(r.keptNow()) {
				t.Error("it is at its end already")
			}
			r = r.next(c.text).run(plenty).awaitEnd().expect(c.second)
			if r.layout.Resumes() && !cursor.AtEnd(r.keptNow()) {
				t.Error("it is not at its end")
			}
		})
	}
}

func TestNextRunGoesOnInEachFileWhereverItsInputHasMoved(t *testing.T) {
	inDir(t, "a", "1\n", "b", "2\n", "c", "3\n")
	r := start(t, `input: {sequence: {inputs: [{file: {paths: [a]}}, {file: {paths: [b]}}]}}`).awaitEnd()
	write(t, "a", "1\n4\n")
	const moved = `input: {sequence: {inputs: [{file: {paths: [c]}}, {file: {paths: [b]}}, {file: {paths: [a]}}]}}`
	newRig(t, moved, proto.Configure{Kept: cursor.Lasting(r.keptNow())}).run(plenty).awaitEnd().expect("3 4")
}

func TestEachCopyReadsTheFile(t *testing.T) {
	inDir(t, "a", "1\n")
	start(t, `input: {broker: {copies: 3, inputs: [{file: {paths: [a]}}]}}`).awaitEnd().expect("1 1 1")
}

func TestDeletionWaitsForTheSettleAndHoldsNothingBack(t *testing.T) {
	inDir(t, "a", "1\n2\n", "b", "3\n4\n")
	r := start(t, `input: {file: {paths: [a, b], delete_on_finish: true}}`).awaitEnd().expect("1 2 3 4")
	if !exists("a") || !exists("b") {
		t.Fatal("a file is gone before its settle")
	}
	r.settle(0, 3)
	r.refuse(3, 4)
	r.awaitOver()
	if exists("a") || !exists("b") {
		t.Errorf("a exists: %v; b, which had a refusal: %v", exists("a"), exists("b"))
	}
}

func TestNextWorkerDeletesWhatTheLastHadFinished(t *testing.T) {
	const text = `input: {sequence: {inputs: [{file: {paths: [a], delete_on_finish: true}}, {file: {paths: [b, c], delete_on_finish: true}}]}}`
	for _, sourceEnded := range []bool{false, true} {
		for _, refused := range []bool{false, true} {
			inDir(t, "a", "1\n", "b", "2\n", "c", "3\n")
			kept := start(t, text).awaitEnd().keptNow()
			write(t, "c", "3\n4\n")
			r := newRig(t, text, proto.Configure{Restarted: true, SourceEnded: sourceEnded, Kept: kept})
			r.runWith(&proto.Settle{Credit: plenty, SelfCredit: plenty, Inherited: 3})
			r.send(&proto.Settle{RefusedEarlier: refused})
			r.awaitOver()
			if r.expect(""); exists("a") != refused || exists("b") != refused || !exists("c") {
				t.Errorf("ended %v, refused %v: a, b and the grown c exist: %v %v %v", sourceEnded, refused, exists("a"), exists("b"), exists("c"))
			}
		}
	}
}

func TestRetiredWorkerLeavesDeletionToItsSuccessor(t *testing.T) {
	inDir(t, "a", "1\n")
	r := start(t, `input: {file: {paths: [a], delete_on_finish: true}}`).awaitEnd()
	r.send(&proto.Finish{})
	r.awaitOver()
	if !exists("a") {
		t.Error("the file is gone before its settle")
	}
}

func TestCSVRowsAreThoseOfTheScanner(t *testing.T) {
	const text = ",b,a\u2028,,\r\n0,\"x\"\"\n\",<é\t\x7f>,,\r\n ,\\,\x01,,\n1,short\n1,2,3,4\n\n5,a\"b,6\n7,\xff,8\n9,9,9"
	inDir(t, "a", text)
	for _, fields := range []string{
		"", "continue_on_error: true", "lazy_quotes: true", "parse_header_row: false", "custom_delimiter: ';'",
		"gearbox_input: {batch_count: 1}", "gearbox_input: {batch_count: 3}", "gearbox_input: {batch_count: 2}, parse_header_row: false",
	} {
		quick := start(t, `input: {file: {paths: [a], scanner: {csv: {`+fields+`}}}}`).awaitEnd()
		plain := start(t, `input: {file: {paths: [a], scanner: {skip_bom: {into: {csv: {`+fields+`}}}}}}`).awaitEnd()
		if got, want := quick.got(), plain.got(); !reflect.DeepEqual(got, want) || !slices.Equal(quick.faults, plain.faults) || len(got)+len(quick.faults) == 0 {
			t.Errorf("%s: got %+v and %q\nwant %+v and %q", fields, got, quick.faults, want, plain.faults)
		}
	}
}

func TestNextWorkerDeletesTheFilesOfAJoinThatHasEnded(t *testing.T) {
	inDir(t, "a", `{"id":"x"}`)
	const text = `input: {sequence: {sharded_join: {type: full-outer, id_path: id}, inputs: [{file: {paths: [a], delete_on_finish: true}}]}}`
	kept := start(t, text).awaitEnd().keptNow()
	newRig(t, text, proto.Configure{Restarted: true, SourceEnded: true, Kept: kept}).run(plenty).awaitOver()
	if exists("a") {
		t.Error("the file is still there")
	}
}

func TestFilesUnderAJoinAreDeletedOnceAllItsMessagesAreSettled(t *testing.T) {
	const text = `input: {sequence: {sharded_join: {type: full-outer, id_path: id, iterations: 2}, inputs: [
  {file: {paths: [a], delete_on_finish: true}}, {file: {paths: [b], delete_on_finish: true}}]}}`
	for _, refused := range []bool{false, true} {
		inDir(t, "a", `{"id":"x","a":1}`, "b", `{"id":"x","b":2}`)
		r := start(t, text).awaitEnd().expect(`{"a":1,"b":2,"id":"x"}`)
		if !exists("a") || !exists("b") {
			t.Fatal("a file is gone before its settle")
		}
		if refused {
			r.refuse(0, 1)
		} else {
			r.settle(0, 1)
		}
		r.awaitOver()
		if exists("a") != refused || exists("b") != refused {
			t.Errorf("refused %v: the files exist: %v %v", refused, exists("a"), exists("b"))
		}
	}
}

func TestRefusedRecordUnderReadUntilDoesNotComeAgain(t *testing.T) {
	inDir(t, "a", "1\n", "b", "2\n")
	r := start(t, `input: {read_until: {check: 'false', input: {file: {paths: [a, b], delete_on_finish: true}}}}`).awaitItems(2)
	r.refuse(0, 1)
	r.settle(1, 2)
	r.awaitOver()
	if r.expect("1 2"); !exists("a") || exists("b") {
		t.Errorf("the refused a exists: %v; b: %v", exists("a"), exists("b"))
	}
}

func TestDirectRecordsAreCountedOnceAndBadRowsFail(t *testing.T) {
	inDir(t, "a", "n\n1\n2,2\n3\n")
	r := newRig(t, `input: {csv: {paths: [a], batch_count: 3}}`, proto.Configure{})
	var received, sent int
	r.env.Direct = func(string) string { return "out" }
	r.env.Counted = func(_ tree.Component, in, out int) { r.change(func() { received, sent = received+in, sent+out }) }
	r.run(plenty).awaitEnd().expect(`!2,2 {"n":"1"} {"n":"3"}`)
	r.await("counts", func() bool { return r.counted == 3 && received == 3 && sent == 2 })
	if items := r.got(); items[0].Port != proto.PortError || items[1].Port != "out" {
		t.Errorf("the items are %+v", items)
	}
}

func TestSequenceGoesDirectOnlyAsAWhole(t *testing.T) {
	inDir(t, "a", "1\n")
	r := newRig(t, `input: {sequence: {inputs: [{file: {paths: [a]}, processors: [{noop: {}}]}, {file: {paths: [a]}}]}}`, proto.Configure{})
	r.env.Direct = func(route string) string { return map[string]string{"": "out"}[route] }
	items := r.run(plenty).awaitEnd().got()
	if items[1].Port != proto.PortSelf || note.Parse(items[0].Note).Route != r.layout.Routes[0].Name {
		t.Errorf("the items are %+v", items)
	}
}

func TestSequenceWaitsForAChildsBatches(t *testing.T) {
	inDir(t, "a", "1\n")
	r := start(t, `input: {sequence: {inputs: [{batched: {policy: {count: 5}, child: {file: {paths: [a]}}}}, {csv: {paths: ["b*"]}}]}}`)
	r.awaitItems(1)
	write(t, "b", "n\n2\n") // The next child has not looked for its files yet.
	r.settle(0, 1)
	r.awaitEnd().expect(`1 {"n":"2"}`)
}

func TestChildThatCannotBeBuiltIsReported(t *testing.T) {
	inDir(t, "a", "1\n")
	r := start(t, `input: {sequence: {inputs: [{file: {paths: [a]}}, {csv: {paths: ["b*"]}}]}}`).awaitEnd().expect("1")
	r.await("fault", func() bool { return len(r.faults) == 1 && strings.Contains(r.faults[0], "no file matches") })
}

func TestDrainEndsTheWaitForAPipesWriter(t *testing.T) {
	for _, text := range []string{`input: {file: {paths: [p]}}`, `input: {read_until: {check: 'false', input: {file: {paths: [p]}}}}`} {
		inDir(t)
		err := syscall.Mkfifo("p", 0o600)
		if err != nil {
			t.Fatal(err)
		}
		r := start(t, text)
		r.send(&proto.Drain{})
		r.awaitEnd().awaitOver()
	}
}
