package e2e

import (
	"strings"
	"testing"
)

func TestFanOutCopiesAndFanInMerges(t *testing.T) {
	r := newRig(t)
	const lines = 20_000
	merge := mappingGear("merge", `root = "%s %s".format(@flux_port, content())`, "ports: {inputs: [left, right], outputs: [out]}")
	run := r.scenario(wired(stdinSource+mappingGear("same", "root = this")+mappingGear("more", "root = this + 1")+merge+stdoutSink+fileSink("copy"),
		"source.out > same.in", "source.out > more.in", "source.out > copy.in",
		"same.out > merge.left", "more.out > merge.right", "merge.out > print.in")).feed(numbers(1, lines)).run(0)

	ports := byFirstWord(run.stdout.String())
	wantText(t, "the left port", ports["left"], numbers(1, lines))
	wantText(t, "the right port", ports["right"], numbers(2, lines+1))
	wantText(t, "the copy", r.read("copy.txt"), numbers(1, lines))
	if len(ports) != 2 {
		t.Errorf("messages came on %d ports, want 2", len(ports))
	}
}

// byFirstWord sorts lines into texts by their first word, which it leaves out.
func byFirstWord(text string) map[string]string {
	lines, texts := map[string][]string{}, map[string]string{}
	for line := range strings.Lines(text) {
		word, rest, _ := strings.Cut(line, " ")
		lines[word] = append(lines[word], rest)
	}
	for word := range lines {
		texts[word] = strings.Join(lines[word], "")
	}
	return texts
}

func TestWiresMergeOnOnePort(t *testing.T) {
	r := newRig(t)
	source := func(name string) string {
		r.write(name, numbers(1, 5000))
		return bentoGear(name, `input: {file: {paths: [`+name+`]}}, pipeline: {processors: [{mapping: 'root = @path + " " + content().string()'}]}`)
	}
	run := r.scenario(wired(source("a")+source("b")+stdoutSink, "a.out > print.in", "b.out > print.in")).run(0)
	for _, name := range []string{"a", "b"} {
		wantText(t, "source "+name, byFirstWord(run.stdout.String())[name], numbers(1, 5000))
	}
}

func TestMetadataCrossesWires(t *testing.T) {
	r := newRig(t)
	r.scenario(wired(stdinSource+mappingGear("set", "meta colour = content().string()\nmeta first_trace = @trace_id")+
		mappingGear("get", `root = [@colour, @trace_id == @first_trace, @trace_id.length()]`)+stdoutSink,
		"source.out > set.in", "set.out > get.in", "get.out > print.in")).
		feed("red\n").run(0).wantStdout(`["red",true,32]` + "\n")
}

func TestStdoutOutputsNeverInterleave(t *testing.T) {
	r := newRig(t)
	const lines, width = 50, 100_000 // Far more than a pipe takes in one write.
	printer := func(name string) string {
		return bentoGear(name, `pipeline: {processors: [{mapping: 'root = "`+name+` " + content().string()'}]}, output: {stdout: {}}`)
	}
	input := strings.Repeat(strings.Repeat("x", width)+"\n", lines)
	run := r.scenario(wired(stdinSource+printer("a")+printer("b"), "source.out > a.in", "source.out > b.in")).feed(input).run(0)
	for _, name := range []string{"a", "b"} {
		wantText(t, "the lines of "+name, byFirstWord(run.stdout.String())[name], input)
	}
}
