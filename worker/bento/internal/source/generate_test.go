package source

import (
	"reflect"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/proto"
)

func TestGenerateGivesTheEnginesMessages(t *testing.T) {
	for _, fields := range []string{
		`count: 3, mapping: 'root = {"n": counter(), "f": 1.5, "b": "x".bytes(), "t": 0.ts_format(tz: "UTC").ts_parse("2006-01-02T15:04:05Z")}'`,
		`count: 5, batch_size: 2, mapping: "meta n = counter()\nmeta l = [1]\nroot = [batch_size(), batch_index(), content().string()]"`,
		`count: 4, batch_size: 3, mapping: "meta seen = @seen.or(0) + 1\nroot = content().string() + \"x\""`,
		`count: 2, mapping: "let n = counter()\nroot = if $n == 2 { deleted() } else { $n }"`,
		`count: 4, batch_size: 2, mapping: "let n = counter()\nroot = if $n == 2 { throw(\"no\") } else { $n }"`,
		`count: 2, mapping: 'meta gearbox_error = "posed"'`,
		`count: 2, mapping: 'root.n = "NaN".number()'`,
	} {
		input := `{generate: {interval: "", ` + fields + `}}`
		got := start(t, "input: "+input).awaitEnd().got()
		want := start(t, "input: {read_until: {check: 'false', input: "+input+"}}").awaitEnd().got()
		if len(got) == 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v\nwant %+v", fields, got, want)
		}
	}
}

func TestGenerateSendsItsFirstMessageAtOnceAndStopsAtADrain(t *testing.T) {
	r := start(t, `input: {generate: {interval: 1h, mapping: 'root = "tick"'}}`).awaitItems(1)
	r.send(&proto.Drain{})
	r.awaitEnd().expect("tick").awaitOver()
}

func TestEndlessGenerateGoesOnCounting(t *testing.T) {
	const text = `input: {generate: {interval: "", mapping: 'root = counter()'}}`
	r := newRig(t, text, proto.Configure{}).run(3).awaitItems(3).expect("1 2 3")
	r.next(text).run(2).awaitItems(2).expect("4 5")
	r.next(strings.Replace(text, "()", "(min: 7)", 1)).run(1).awaitItems(1).expect("7")
}

func TestCronIsLeftToTheEngine(t *testing.T) {
	start(t, `input: {generate: {interval: "* * * * * *", count: 1, mapping: 'root = "tick"'}}`).awaitEnd().expect("tick")
}
