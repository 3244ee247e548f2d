package supervisor_test

import (
	"bytes"
	"fmt"
	"io"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

// outlets counts the goroutines that run one.
func outlets(t *testing.T) int {
	var stacks bytes.Buffer
	check(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2))
	return strings.Count(stacks.String(), "host.(*Outlet).run(")
}

func TestSubjectThatAReloadRemovesLeavesNothing(t *testing.T) {
	through := func(gear string) *supervisor.Scenario {
		scenario, err := supervisor.Parse("scenario.yaml", fmt.Appendf(nil, `
gears:
- {name: source, type: bento, config: {bento: {input: {stdin: {}}}}}
- {name: %[1]s, type: bento, config: {bento: {pipeline: {processors: [{mapping: root = content()}]}}}}
- {name: print, type: bento, config: {bento: {output: {stdout: {}}}}}
wires: [{from: source.out, to: %[1]s.in}, {from: %[1]s.out, to: print.in, lane: guaranteed}]
`, gear))
		check(t, err)
		return scenario
	}
	stdin, input := io.Pipe()
	defer input.Close()
	var printed record
	sup, err := supervisor.New(through("a"), supervisor.Options{Engine: engine, StateDir: t.TempDir(), Stdin: stdin, Stdout: &printed})
	check(t, err)
	defer sup.Close()
	wait := inBackground(t, func() error { return sup.Run(deadline(t)) })

	// A subject that comes back must not bring its old messages with it.
	gears := []string{"b", "c", "a", "b"}
	for i, gear := range gears {
		_, err := fmt.Fprintln(input, i)
		check(t, err)
		eventually(t, "the message is printed", func() bool { return len(printed.all()) > i })
		_, err = sup.Reload(through(gear))
		check(t, err)
		eventually(t, "only stdout and one subject have an outlet", func() bool { return outlets(t) == 2 })
	}
	check(t, input.Close())
	check(t, wait())
	checkSame(t, printed.all(), numbers(0, len(gears)))
}
