package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestNamesForStdinAndStdoutAreTheSupervisors(t *testing.T) {
	t.Parallel()
	const text = "n\nSECRET\n"
	for name, c := range map[string]struct{ config, want string }{
		"plain":        {"input: {file: {paths: [/dev/stdin]}}\noutput: {file: {path: /dev/stdout}}", text},
		"nested":       {"input: {broker: {inputs: [{file: {paths: [/dev/fd/0]}}]}}\noutput: {switch: {cases: [{output: {file: {path: /dev/fd/1}}}]}}", text},
		"among files":  {"input: {file: {paths: [a.txt, /proc/self/fd/0], delete_on_finish: true}}", "a\n" + text},
		"csv":          {"input: {csv: {paths: [/dev/stdin]}}", `{"n":"SECRET"}` + "\n"},
		"links":        {"input: {file: {paths: [in]}}\noutput: {file: {path: log, codec: 'delim:;'}}", "n;SECRET;"},
		"interpolated": {`output: {file: {path: '/dev/${! if content() == "n" { "null" } else { "stdout" } }'}}`, "SECRET\n"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("a.txt", "a\n")
			must(t, os.Symlink("/dev/stdin", r.path("in")))
			must(t, os.Symlink("/dev/stdout", r.path("log")))
			if run := r.scenario(c.config).feed(text).run(0).wantStdout(c.want); strings.Contains(run.stderr.String(), "SECRET") {
				t.Error("the log quotes a payload")
			}
		})
	}
}

func TestPostedMembersGetStdoutAndNotStdin(t *testing.T) {
	r := newRig(t)
	run, p := r.serveDynamic("input: {dynamic: {}}\noutput: {dynamic: {}}")
	wantContains(t, "the reply", p.want(400, "POST /inputs/x", "csv: {paths: [/dev/stdin]}"), "owns stdin")
	p.want(200, "POST /outputs/x", "file: {path: /dev/stdout}")
	p.say("hello")
	run.signal(os.Interrupt).wait(0).wantStdout("hello\n")
}

func TestFileOutputFollowsItsPath(t *testing.T) {
	t.Parallel()
	for name, output := range map[string]string{
		"whole output": "{file: {path: logs/out}}",
		"broker":       `{broker: {outputs: [{file: {path: logs/out, codec: "delim:\n"}}]}}`,
		"interpolated": `{file: {path: 'logs/${! "out" }'}}`,
		"dynamic":      "{dynamic: {outputs: {a: {file: {path: logs/out}}}}}",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			run, _ := r.serve("output: " + output)
			stdin := run.openStdin()
			run.start()
			write := func(line, want string) {
				send(t, stdin, line)
				eventually(t, line, func() bool { return r.read("logs/out") == want })
			}
			write("1\n", "1\n")
			must(t, os.Rename(r.path("logs/out"), r.path("rotated")))
			write("2\n", "2\n")
			must(t, os.RemoveAll(r.path("logs")))
			write("3\n", "3\n")
			must(t, os.Rename(r.path(r.write("new", "found ")), r.path("logs/out")))
			write("4\n", "found \n4\n")
			must(t, stdin.Close())
			run.wait(0)
			wantText(t, "the rotated file", r.read("rotated"), "1\n")
		})
	}
}

func TestFileThatGrewAfterItsEndIsNotDeleted(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", "1\n")
	r.write("out", "a file, where the output needs a directory")
	run := r.scenario("input: {file: {paths: [a.txt], delete_on_finish: true}}\noutput: {file: {path: out/lines, codec: append}}").start()
	run.awaitStderr("not a directory")
	r.write("a.txt", "1\n2\n")
	must(t, os.Remove(r.path("out")))
	run.wait(0).wantStderr("not deleted")
	wantText(t, "a.txt", r.read("a.txt"), "1\n2\n")
}

func TestDeletedDynamicInputClosesItsFile(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	r := newRig(t)
	r.write("input.txt", numbers(1, 200_000))
	// The collector would close the file too, in its own time.
	r.env = append(r.env, "GOGC=off")
	run, p := r.serveDynamic(dynamicIn + "pipeline: {processors: [{sleep: {duration: 1ms}}]}")
	p.want(200, "POST /inputs/x", "file: {paths: [input.txt], delete_on_finish: true}")
	run.awaitStdout("1\n")
	descriptors := fmt.Sprintf("/proc/%d/fd/*", r.gear("main").PIDs[0])
	isOpen := func() bool {
		links, _ := filepath.Glob(descriptors)
		return slices.ContainsFunc(links, func(link string) bool {
			target, _ := os.Readlink(link)
			return filepath.Base(target) == "input.txt"
		})
	}
	if !isOpen() {
		t.Fatal("the file is not being read")
	}
	p.want(200, "DELETE /inputs/x", "")
	eventually(t, "the file to be closed", func() bool { return !isOpen() })
	run.signal(os.Interrupt).wait(0)
	if r.read("input.txt") == "" {
		t.Error("a file that was not read to its end is gone")
	}
}
