package e2e

import (
	"fmt"
	"testing"
)

func TestReloadReplacesOnlyTheGearsWhoseImportsChanged(t *testing.T) {
	r := newRig(t)
	resource := func(label, tag string) string {
		return fmt.Sprintf("processor_resources: [{label: %s, mapping: 'root = content() + \" %s\"'}]\n", label, tag)
	}
	template := func(label string) string {
		return fmt.Sprintf("name: wrapped\ntype: processor\nmapping: root.resource = %q\n", label)
	}
	r.write("lib/one.yaml", resource("one", "a"))
	r.write("lib/two.yaml", resource("two", "b"))
	r.write("wrapped.yaml", template("two"))
	run := r.scenario(piped("source>first first>second second>print",
		"{name: first, type: bento, config: {bento: {pipeline: {processors: [resource: one]}}}}",
		"{name: second, type: bento, config: {bento: {pipeline: {processors: [wrapped: {}]}}}}"), "-r", "lib/*.yaml", "-t", "wrapped.yaml")
	stdin := run.openStdin()
	run.start()
	r.awaitReady("source", "first", "second", "print")
	reload := func(want string, flags ...string) {
		t.Helper()
		r.command(append([]string{"reload"}, flags...)...).run(0).wantStdout("reloaded: " + want + "\n")
	}

	r.write("lib/three.yaml", resource("three", "c"))
	r.write("wrapped.yaml", "# Moved down.\n"+template("two"))
	reload("no gear changed")
	r.write("lib/one.yaml", resource("one", "d"))
	reload("replaced first")
	r.write("wrapped.yaml", template("three"))
	reload("replaced second")

	// Flags that are refused are forgotten, and those that work are kept.
	r.command("reload", "-r", "lib/two.yaml").run(1)
	reload("no gear changed")
	r.write("other/three.yaml", resource("three", "e"))
	reload("replaced second", "-r", "lib/one.yaml,other/*.yaml")
	reload("no gear changed")

	_, err := fmt.Fprintln(stdin, "x")
	must(t, err)
	must(t, stdin.Close())
	run.wait(0).wantStdout("x d e\n")
}
