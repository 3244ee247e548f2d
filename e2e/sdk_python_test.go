package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestPythonMistakesFailOneMessage(t *testing.T) {
	r := newPythonRig(t)
	mistakes := []struct{ result, reason string }{
		{`{"id": 1}`, "a body must be bytes or str, not dict"},
		{`7`, "a body must be bytes or str, not int"},
		{`["a", None]`, "a body must be bytes or str, not NoneType"},
		{`"\ud800"`, "surrogates not allowed"},
		{`gearbox.Output(meta={"n": 1})`, "ports and metadata must be str, not int"},
		{`gearbox.Output(meta={"n": "\ud800"})`, "surrogates not allowed"},
		{`gearbox.Output(meta={"n": "x" * 2**20})`, "metadata of 1048577 bytes is over the limit"},
		{`message.meta.update(n="1")`, "mappingproxy"},
		{`iter(lambda: "x" * 2**20, None)`, "the outputs of one message are over the limit"},
		{`b"x" * 80_000_000`, "a message of 80000000 bytes is over the limit"},
		{`getattr(0, "\ud800" + "x" * 10**6)`, "Traceback (most recent call last)"},
		{`1 / 0`, `sdk_gear.py", line`},
	}
	var in strings.Builder
	for _, m := range mistakes {
		in.WriteString("eval " + m.result + "\neval bytearray(b'fine')\n")
	}
	run := r.pipe("", "").feed(in.String()).run(3).wantStdout(strings.Repeat("fine\n", len(mistakes)))
	failures := strings.Split(run.stderr.String(), "gearbox: message ")[1:]
	if len(failures) != len(mistakes) || strings.Contains(run.stderr.String(), "worker died") {
		t.Fatalf("%d failures, want %d and no death", len(failures), len(mistakes))
	}
	for i, m := range mistakes {
		wantContains(t, "the failure of "+m.result, failures[i], m.reason)
	}
}

func TestPythonWithoutCBORIsExplained(t *testing.T) {
	r := newPythonRig(t)
	r.argv = []string{r.argv[0], "-S", r.argv[1]} // -S hides what is installed.
	wantOneCure(r.pipe("", "").feed("a\n"), "cannot import cbor2", "pip install cbor2")
}

func TestPythonReadsTheVectors(t *testing.T) {
	r := newRig(t)
	cmd := exec.Command(r.sdkPython(), "../sdk/python/test_vectors.py")
	cmd.Env = append(os.Environ(), r.env...)
	newProcess(t, cmd).run(0).wantStderr("OK")
}
