package bento_test

import (
	"os"
	"strings"
	"testing"
)

func TestBuiltinFileSinkCutsATornLine(t *testing.T) {
	each(t, map[string]struct{ output, before, torn string }{
		"short":           {toFile, "old\n", `{"half`},
		"over a block":    {toFile, "", strings.Repeat("x", 200<<10)},
		"nothing is torn": {toFile, "old\n", ""},
		"in a broker":     {"{broker: {outputs: [" + toFile + "]}}", "old\n", "half"},
		"interpolated":    {`{file: {path: '@DIR@/${! "out" }'}}`, "old\n", "half"},
	}, func(t *testing.T, c struct{ output, before, torn string }) {
		r := newRig(t, "output: "+c.output).write("out", c.before).host()
		r.pass("a")
		r.write("out", r.read("out")+c.torn).kill()
		r.pass("b")
		same(t, "the file", linesOf(r.read("out")), linesOf(c.before+"a\nb")...)
	})
}

func TestBuiltinFileSinkLeavesWhatItFound(t *testing.T) {
	t.Parallel()
	r := newRig(t, "output: "+toFile).write("out", "no newline").host()
	r.pass("a")
	r.write("out", r.read("out")+"half").kill()
	r.pass("b")
	same(t, "the file", linesOf(r.read("out")), "no newline", "a", "b")
}

func TestFileOutputEndsWhatAnotherWriterLeftOpen(t *testing.T) {
	each(t, map[string]struct{ output, want string }{
		"lines":       {toFile, "x\na\ny\nb\n"},
		"in a broker": {"{broker: {outputs: [" + toFile + "]}}", "x\na\ny\nb\n"},
		"delimiter":   {"{file: {path: '@DIR@/out', codec: 'delim:;;'}}", "x;;a;;y;;b;;"},
		"append":      {"{file: {path: '@DIR@/out', codec: append}}", "xayb"},
	}, func(t *testing.T, c struct{ output, want string }) {
		r := newRig(t, "output: "+c.output).write("out", "x").host()
		r.pass("a")
		r.write("out", r.read("out")+"y").pass("b")
		same(t, "the file", []string{r.read("out")}, c.want)
	})
}

func TestBuiltinFileSinkCutsATornLineAfterARotation(t *testing.T) {
	t.Parallel()
	r := newRig(t, "output: "+toFile).write("out", "a long line from before the gear\n").host()
	r.pass("a")
	must(t, os.Rename(r.path("out"), r.path("rotated")))
	r.pass("b")
	r.write("out", "b\nhalf").kill()
	r.pass("c")
	same(t, "the file", linesOf(r.read("out")), "b", "c")
}

func TestGearFileOutputFollowsItsPath(t *testing.T) {
	t.Parallel()
	r := newRig(t, `output: {broker: {outputs: [{file: {path: '@DIR@/${! "out" }'}}]}}`).host()
	r.pass("a")
	must(t, os.Remove(r.path("out")))
	r.pass("b")
	same(t, "the file", linesOf(r.read("out")), "b")
}

func TestBuiltinReadsFilesAsPeopleSaveThem(t *testing.T) {
	const (
		paths = "paths: ['@DIR@/std*']"
		table = "\ufeff\"id\",name\r\n1,a\r\n\r\n2,b"
		rows  = `{"id":"1","name":"a"}` + "\n" + `{"id":"2","name":"b"}`
	)
	long := strings.Repeat("x", 1<<20)
	each(t, map[string]struct{ input, text, want string }{
		"lines":        {"{file: {" + paths + "}}", "\ufeffa\r\n\r\n" + long, "a\n\n" + long},
		"nested lines": {"{broker: {inputs: [{file: {" + paths + "}}]}}", "\ufeffa\r\n\r\n" + long, "a\n\n" + long},
		"csv scanner":  {"{file: {" + paths + ", scanner: {csv: {}}}}", table, rows},
		"csv input":    {"{csv: {" + paths + "}}", table, rows},
	}, func(t *testing.T, c struct{ input, text, want string }) {
		same(t, "stdout", newRig(t, "output: {stdout: {}}\ninput: "+c.input).run(c.text), linesOf(c.want)...)
	})
}

func TestBuiltinFailsARecordThatItsScannerCouldNotRead(t *testing.T) {
	const file = "{file: {paths: ['@DIR@/stdin'], scanner: {csv: {continue_on_error: true}}}}"
	each(t, map[string]string{"top": file, "nested": "{broker: {inputs: [" + file + "]}}"}, func(t *testing.T, input string) {
		printed, letters := newRig(t, "output: {stdout: {}}\ninput: "+input).runFailing("a,b\n1\n2,3\n")
		same(t, "stdout", printed, `{"a":"2","b":"3"}`)
		same(t, "letters", letters, `{"a":"1"}`)
	})
}

func TestBuiltinNamesAFileThatItAbandonsAndQuotesNoneOfIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "output: {stdout: {}}\ninput: {file: {paths: ['@DIR@/stdin'], scanner: {json_array: {}}}}")
	r.runFailing(`"` + secret + `"`)
	r.untilLogged(`stdin\": abandoned after 0 records`)
	r.assertSecretKept(secret)
}

func TestBuiltinLogsTheLastWordsOfACrash(t *testing.T) {
	t.Parallel()
	r := newRig(t, `pipeline: {processors: [{switch: [{check: content() == "b", processors: [{crash: 'met: ${! content() }'}]}]}]}`).host()
	same(t, "failed", failedOf(r.send("a", "b", "c")), 1)
	same(t, "out", r.bodies("out"), "a", "c")
	r.untilLogged("met: b")
}
