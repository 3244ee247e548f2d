package torn

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestRedirectedStdoutIsMended(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux opens a descriptor's file anew")
	}
	long := strings.Repeat("x", 200<<10)
	for name, c := range map[string]struct {
		text    string
		mode    int
		ownFrom int64
		want    string
	}{
		"empty":                  {"", os.O_APPEND, NotOurs, ""},
		"whole":                  {"a\n", os.O_APPEND, 0, "a\n"},
		"another's":              {"a\nhal", os.O_APPEND, NotOurs, "a\nhal\n"},
		"ours":                   {"a\nb\n" + long, os.O_APPEND, 2, "a\nb\n"},
		"ours from its start":    {"a\nhal", os.O_APPEND, 2, "a\n"},
		"ours, and all there is": {"hal", os.O_APPEND, 0, ""},
		"begun by another":       {"a\nhalf", os.O_APPEND, 3, "a\nhalf\n"},
		"not appended to":        {"a\nhal", 0, 0, "a\nhal"},
	} {
		path := filepath.Join(t.TempDir(), "out")
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := os.OpenFile(path, os.O_WRONLY|c.mode, 0)
		if err != nil {
			t.Fatal(err)
		}
		err = MendRedirected(file, c.ownFrom)
		_ = file.Close()
		if got, _ := os.ReadFile(path); err != nil || string(got) != c.want {
			t.Errorf("%s: the file has %.20q, want %q (%v)", name, got, c.want, err)
		}
	}
}
