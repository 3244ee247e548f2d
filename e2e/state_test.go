package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/embedded"
)

// parser is a plain Bento config that prints each line of stdin that is JSON, and fails the others.
const parser = `pipeline: {processors: [{mapping: root = this}]}`

// startParser returns once a message has gone through.
func startParser(r *rig) (run *process, stdin *os.File) {
	r.t.Helper()
	run = r.scenario(parser)
	stdin = run.openStdin()
	run.start()
	send(r.t, stdin, "0\n")
	run.awaitStdout("0\n")
	return run, stdin
}

func TestSecondSupervisorIsRefused(t *testing.T) {
	r := newRig(t)
	first, stdin := startParser(r)
	r.scenario(parser).feed("1\n").run(1).wantStdout("").wantStderr(r.state, "hint: ")

	r.status(0)
	send(t, stdin, "2\n")
	must(t, stdin.Close())
	first.wait(0).wantStdout("0\n2\n")
}

func TestStateOutlivesAKilledSupervisor(t *testing.T) {
	r := newRig(t)
	first, stdin := startParser(r)
	send(t, stdin, "first\n")
	eventually(t, "the dead letter", func() bool { return len(r.letters()) > 0 })
	first.signal(syscall.SIGKILL).wait(-1)

	r.command("status").run(4)
	wantLetters(t, r.letters(), "main", "first")
	r.scenario(parser).feed("second\n1\n").run(3).wantStdout("1\n")
	wantLetters(t, r.letters(), "main", "first", "second")
}

func TestStoreStartsOnlyWhenNeeded(t *testing.T) {
	r := newRig(t)
	hasStore := deadletter.NewStore(embedded.New(r.state, embedded.Options{}), "").Exists
	run, stdin := startParser(r)
	r.status(0)
	wantLetters(t, r.letters(), "")
	must(t, stdin.Close())
	run.wait(0)
	wantLetters(t, r.letters(), "")
	if hasStore() {
		t.Error("there is a store, and nothing has failed")
	}
	r.scenario(parser).feed("bad\n").run(3)
	if !hasStore() {
		t.Error("there is no store after a dead letter")
	}
}

func TestDeadLettersListAlikeWhileRunningAndAfter(t *testing.T) {
	r := newRig(t)
	run, stdin := startParser(r)
	send(t, stdin, "apple\n\xff\xfe\n{broken\n")
	eventually(t, "the dead letters", func() bool { return len(r.letters()) == 3 })

	listings := func() (texts []string) {
		letters := r.letters()
		wantLetters(t, letters, "main", "apple", "", "{broken")
		wantText(t, "payload_base64", string(letters[1].PayloadBase64), "\xff\xfe")
		wantLetters(t, r.letters("--limit", "1"), "main", "apple")
		wantLetters(t, r.letters(letters[2].ID), "main", "{broken")
		wantLetters(t, r.letters("--reason", "'b'", "--gear", "main", "--since", "1h"), "main", "{broken")
		wantLetters(t, r.letters("--gear", "other"), "")
		wantLetters(t, r.letters("--since", "1ns"), "")
		return []string{r.command("dlq", "list").run(0).stdout.String(), r.command("dlq", "list", "--json").run(0).stdout.String()}
	}
	running := listings()
	must(t, stdin.Close())
	run.wait(3)
	if after := listings(); !slices.Equal(running, after) {
		t.Errorf("while running:\n%s\nafter:\n%s", running, after)
	}
}

func TestListWaitsForAnotherThatHasTheStore(t *testing.T) {
	r := newRig(t)
	r.scenario(parser).feed(strings.Repeat("bad"+padding+"\n", 200)).run(3)
	// The first keeps the state directory for as long as its output is not read.
	first := r.command("dlq", "list", "--json")
	stdout := throttled(first)
	first.start()
	stdout.read(1)
	second := r.command("dlq", "list", "--json").start()
	// A run gives up as soon as a lock allows, so after two the second list has met it too.
	for range 2 {
		r.scenario(parser).run(1)
	}
	want := stdout.all()
	first.wait(0)
	second.wait(0).wantStdout(want)
}

func TestDefaultStateIsPrivateAndUnderXDGStateHome(t *testing.T) {
	r := newRig(t)
	r.env = []string{"GEARBOX_STATE=", "STATE_DIRECTORY="}
	run := r.command("run", r.write("my parser.yaml", parser), "--http", "off").feed("bad\n").run(3)
	dirs, err := filepath.Glob(filepath.Join(filepath.Dir(r.state), "gearbox", "*"))
	if must(t, err); len(dirs) != 1 {
		t.Fatalf("the state directories are %q, want one", dirs)
	}
	run.wantStderr("--state " + dirs[0])
	wantLetters(t, r.letters("--state", dirs[0]), "main", "bad")
	info, err := os.Stat(dirs[0])
	if must(t, err); info.Mode().Perm() != 0o700 {
		t.Errorf("its mode is %s", info.Mode())
	}
}
