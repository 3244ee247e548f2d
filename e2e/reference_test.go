package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The five gears of fluxrig's page on the bento gear, with paths that a test can use.
const (
	fileIngest = `
- name: "file-ingest"
  type: "bento"
  ports:
    outputs: ["out"]
  config:
    bento:
      input:
        file:
          paths: ["ingress/*.json"]
`
	localArchive = `
- name: "local-archive"
  type: "bento"
  ports:
    inputs: ["in"]
  config:
    bento:
      output:
        file:
          path: "archive/${! meta(\"trace_id\") }.json"
`
	piiMasker = `
- name: "pii-masker"
  type: "bento"
  ports:
    inputs: ["in"]
    outputs: ["out"]
  config:
    bento:
      pipeline:
        processors:

          - mapping: 'root = this; root.credit_card = "*****"'
`
	priorityRouter = `
- name: "priority-router"
  type: "bento"
  ports:
    inputs: ["in"]
    outputs: ["high", "low"]
  config:
    bento:
      output:
        switch:
          cases:

            - check: 'this.priority == "high"'
              output:
                 flux_out_priority_router: { name: "high" }

            - check: 'this.priority == "low"'
              output:
                 flux_out_priority_router: { name: "low" }
`
	concentrator = `
- name: "concentrator"
  type: "bento"
  ports:
    inputs: ["app_logs", "sys_logs"]
    outputs: ["out"]
  config:
    bento:
      # Nothing but a comment.
`
)

// bentoGear is an item of a scenario's gears, from a Bento config on one line and any other keys.
func bentoGear(name, config string, keys ...string) string {
	return fmt.Sprintf("- {name: %s, type: bento, config: {bento: {%s}}, %s}\n", name, config, strings.Join(keys, ", "))
}

func mappingGear(name, mapping string, keys ...string) string {
	return bentoGear(name, fmt.Sprintf("pipeline: {processors: [{mapping: %q}]}", mapping), keys...)
}

func fileSink(name string) string {
	return bentoGear(name, "output: {file: {path: "+name+".txt}}")
}

var (
	stdinSource = bentoGear("source", "input: {stdin: {}}")
	stdoutSink  = bentoGear("print", "output: {stdout: {}}")
)

// wired makes a scenario of gears and of wires such as "a.out > b.in".
func wired(gears string, wires ...string) string {
	text := "gears:\n" + gears + "wires:\n"
	for _, wire := range wires {
		from, to, _ := strings.Cut(wire, " > ")
		text += fmt.Sprintf("- {from: %s, to: %s}\n", from, to)
	}
	return text
}

func TestReferenceGearsRunTogether(t *testing.T) {
	r := newRig(t)
	var want []string
	for _, file := range []string{"a", "b"} {
		var records string
		for i, priority := range []string{"high", "low", "low", "high"} {
			record := fmt.Sprintf(`{"credit_card":"%%s","id":"%s%d","priority":%q}`+"\n", file, i, priority)
			records, want = records+fmt.Sprintf(record, card), append(want, fmt.Sprintf(record, "*****"))
		}
		r.write("ingress/"+file+".json", records)
	}
	r.scenario(wired(fileIngest+piiMasker+priorityRouter+concentrator+localArchive,
		"file-ingest.out > pii-masker.in", "pii-masker.out > priority-router.in",
		"priority-router.high > concentrator.app_logs", "priority-router.low > concentrator.sys_logs",
		"concentrator.out > local-archive.in")).run(0).wantStdout("")

	files, err := os.ReadDir(r.path("archive"))
	must(t, err)
	var got []string
	for _, file := range files {
		if !regexp.MustCompile(`^[0-9a-f]{32}\.json$`).MatchString(file.Name()) {
			t.Errorf("%s is not named after a trace id", file.Name())
		}
		got = append(got, r.read("archive/"+file.Name()))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the archive holds\n%q, want\n%q", got, want)
	}
}

func TestReferenceRouterLosesNothing(t *testing.T) {
	r := newRig(t)
	const high, low, neither = `{"priority":"high"}` + "\n", `{"priority":"low"}` + "\n", `{"priority":"none"}`
	r.scenario(wired(stdinSource+priorityRouter+fileSink("high")+fileSink("low"),
		"source.out > priority-router.in", "priority-router.high > high.in", "priority-router.low > low.in")).
		feed(high + low + neither + "\nnot json\n" + low).run(3)

	wantText(t, "the high port", r.read("high.txt"), high)
	wantText(t, "the low port", r.read("low.txt"), low+low)
	wantLetters(t, r.letters(), "priority-router", neither, "not json")
}

func wantLetters(t *testing.T, letters []letter, gear string, payloads ...string) {
	t.Helper()
	same := func(l letter, payload string) bool { return l.Gear == gear && l.Payload == payload }
	if !slices.EqualFunc(letters, payloads, same) {
		t.Fatalf("the dead letters are %+v, want %q from gear %s", letters, payloads, gear)
	}
}
