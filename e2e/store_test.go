package e2e

import (
	"archive/zip"
	"bytes"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// cardSluice dead-letters what is not JSON, and stores the rest in front of a sluice.
var cardSluice = wired(stdinSource+mappingGear("parse", "root = this")+sluiceGear("sluice")+stdoutSink,
	"source.out > parse.in", guaranteed("parse.out > sluice.in"), "sluice.out > print.in")

var storedCards = regexp.MustCompile(`\d+`).ReplaceAllString(numbers(1, 40), `[$0,"`+card+`"]`)

// leaveState kills a run that has storedCards on a wire, and one dead letter.
func leaveState(r *rig, flags ...string) {
	r.t.Helper()
	run := r.scenario(cardSluice, flags...).feed("bad " + card + "\n" + storedCards).start()
	r.awaitBacklog("sluice.in", 40)
	eventually(r.t, "the dead letter", func() bool { return r.gear("parse").DeadLetters == 1 })
	run.signal(syscall.SIGKILL).wait(-1)
}

func filesWithCard(t *testing.T, dir string) (names []string) {
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(card)) {
			names = append(names, path)
		}
		return err
	}))
	return names
}

func TestStateKeyEncryptsWiresAndDeadLetters(t *testing.T) {
	r := newRig(t)
	plain := r.another()
	if leaveState(plain); len(filesWithCard(t, plain.state)) < 2 {
		t.Fatal("the search does not find the card even where there is no key")
	}
	key := []string{"--state-key-file", r.write("key", "the right key\n")}
	leaveState(r, key...)
	wantEqual(t, "the files with plain text", filesWithCard(t, r.state), []string(nil))

	r.write("open", "")
	for _, flags := range [][]string{nil, {"--state-key-file", r.write("wrong", "another key\n")}} {
		r.scenario(cardSluice, flags...).run(1).wantStdout("").wantStderr("encrypted", "hint: give the key", "--state-key-file")
		r.command(append([]string{"dlq", "list"}, flags...)...).run(1).wantStderr("encrypted", "hint: give the key")
	}
	r.scenario(cardSluice, "--state-key-file", "absent").run(1).wantStderr("absent")
	r.scenario(cardSluice, "--state-key-file", r.write("empty", "\n")).run(1).wantStderr("empty is empty", "hint: ")

	r.write("key", "\uFEFFthe right key\r\n")
	wantLetters(t, r.letters(key...), "parse", "bad "+card)
	r.scenario(cardSluice, key...).run(0).wantStdout(storedCards)
	wantEqual(t, "the files with plain text", filesWithCard(t, r.state), []string(nil))
}

func TestNewerStateFormatIsRefused(t *testing.T) {
	r := newRig(t)
	r.scenario(sourceToPrint).feed("x\n").run(0)
	must(t, os.WriteFile(filepath.Join(r.state, "gearbox.format"), []byte("999\n"), 0o600))
	r.scenario(sourceToPrint).feed("x\n").run(1).wantStdout("").wantStderr("has format 999", "hint: upgrade gearbox")
	r.command("dlq", "list").run(1).wantStderr("has format 999")
}

var addState = flag.String("add-state", "", "store a state directory as testdata/states/`NAME`.zip, for later releases to open; NAME begins with format-, resume- or tail-")

// eachStoredState opens each archive whose name has the prefix. Add one when the format changes; replace none.
func eachStoredState(t *testing.T, prefix string, leave, open func(*rig)) {
	t.Parallel()
	if strings.HasPrefix(*addState, prefix) {
		r := (&rig{t: t}).another()
		leave(r)
		sockets, _ := filepath.Glob(filepath.Join(r.state, "*.sock"))
		for _, socket := range sockets {
			must(t, os.Remove(socket))
		}
		file, err := os.OpenFile(filepath.Join("testdata", "states", *addState+".zip"), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
		must(t, err)
		archive := zip.NewWriter(file)
		must(t, archive.AddFS(os.DirFS(r.state)))
		must(t, archive.Close())
		must(t, file.Close())
	}
	archives, _ := filepath.Glob("testdata/states/" + prefix + "*.zip")
	if len(archives) == 0 {
		t.Fatal("there is no stored state")
	}
	for _, path := range archives {
		t.Run(filepath.Base(path), func(t *testing.T) {
			r := newRig(t)
			archive, err := zip.OpenReader(path)
			must(t, err)
			defer archive.Close()
			must(t, os.CopyFS(r.state, archive))
			open(r)
			wantText(t, "the format", stateFormat(r), "2\n")
		})
	}
}

func stateFormat(r *rig) string {
	format, err := os.ReadFile(filepath.Join(r.state, "gearbox.format"))
	must(r.t, err)
	return string(format)
}

func TestStoredStatesStillOpen(t *testing.T) {
	eachStoredState(t, "format-", func(r *rig) { leaveState(r) }, func(r *rig) {
		r.write("open", "")
		r.scenario(cardSluice).run(0).wantStdout(storedCards)
		letters := r.letters()
		wantLetters(r.t, letters, "parse", "bad "+card)
		r.command("dlq", "replay", letters[0].ID).run(0)
		r.scenario(strings.Replace(cardSluice, "root = this", "root = content()", 1)).run(0).wantStdout("bad " + card + "\n")
	})
}

func TestStoredStatesStillResume(t *testing.T) {
	job, key := slowJob(`file: {paths: ["*.in"]}`), []string{"--state-key-file", "key"}
	prepare := func(r *rig) {
		r.write("a.in", numbers(1, 3))
		r.write("b.in", numbers(4, 2000))
		r.write("key", "the right key\n")
	}
	eachStoredState(t, "resume-", func(r *rig) {
		prepare(r)
		stopHeld(r, r.scenario(job, append(key, "--drain-timeout", "1ms")...).start()).wait(5)
	}, func(r *rig) {
		prepare(r)
		r.write("open", "")
		r.scenario(job, key...).run(0).wantStdout(numbers(1, 2000)).wantStderr("resuming", "b.in", "stored")
	})
}
