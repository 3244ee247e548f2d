package state

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// TestMain lets the test binary act as a process that holds a directory open.
func TestMain(m *testing.M) {
	path := os.Getenv("STATE_TEST_HOLD")
	if path == "" {
		os.Exit(m.Run())
	}
	d, err := Open(path)
	if err == nil {
		_, err = d.Listen(ControlSocket)
	}
	fmt.Println(err)
	_, _ = io.Copy(io.Discard, os.Stdin)
	runtime.KeepAlive(d)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

// hold returns once a child has path open, with a function that kills it.
func hold(t *testing.T, path string) (kill func()) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), "STATE_TEST_HOLD="+path)
	_, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(kill)
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "<nil>\n" {
		t.Fatalf("child: %s", line)
	}
	return kill
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has mode %o, want %o", path, got, want)
	}
}

func wantRefusal(t *testing.T, path, want string) {
	t.Helper()
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "\nhint: ") {
		t.Errorf("Open(%q) = %v, want %q and a hint", path, err, want)
	}
}

func TestOpenMakesOnlyItsOwnDirectoriesPrivate(t *testing.T) {
	ours := filepath.Join(t.TempDir(), "a", "b")
	check(t, open(t, ours).Close())
	wantMode(t, ours, 0o700)

	empty, home := t.TempDir(), t.TempDir()
	notes := filepath.Join(home, "notes")
	check(t, errors.Join(os.WriteFile(notes, nil, 0o600), os.Chmod(notes, 0o644)))
	for dir, want := range map[string]fs.FileMode{ours: 0o700, empty: 0o700, home: 0o755} {
		for range 2 {
			check(t, os.Chmod(dir, 0o755))
			check(t, open(t, dir).Close())
			wantMode(t, dir, want)
			wantMode(t, filepath.Join(dir, formatFile), 0o600)
			wantMode(t, filepath.Join(dir, lockFile), 0o600)
		}
	}
}

func TestOpenRefusesUnusableDirectories(t *testing.T) {
	wantRefusal(t, "", "empty")
	file := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(file, nil, 0o600))
	wantRefusal(t, file, "not a directory")

	dir := t.TempDir()
	if os.Geteuid() == 0 {
		check(t, os.Chown(dir, 12345, -1))
		wantRefusal(t, dir, "another user")
		return
	}
	check(t, open(t, dir).Close())
	check(t, os.Chmod(dir, 0o500))
	wantRefusal(t, dir, "not writable")
	check(t, os.Chmod(dir, 0o700))
}

func TestFormatVersion(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, formatFile)
	for content, want := range map[string]string{"4\n": "has format 4", "x": "format number"} {
		check(t, os.WriteFile(path, []byte(content), 0o600))
		wantRefusal(t, dir, want)
	}
	for _, content := range []string{"\ufeff1\r\n", "1", ""} {
		check(t, os.WriteFile(path, []byte(content), 0o600))
		check(t, open(t, dir).Close())
		check(t, RaiseFormat(dir))
		if data, _ := os.ReadFile(path); string(data) != "2\n" {
			t.Errorf("the format file %q became %q", content, data)
		}
	}
}

func TestFormatIsHigherOnlyWhileInputIsStored(t *testing.T) {
	dir := t.TempDir()
	want := func(format string) {
		t.Helper()
		check(t, open(t, dir).Close())
		if data, _ := os.ReadFile(filepath.Join(dir, formatFile)); string(data) != format {
			t.Errorf("the format is %q, want %q", data, format)
		}
	}
	check(t, MarkStoredInput(dir))
	check(t, RaiseFormat(dir))
	want("3\n")
	check(t, UnmarkStoredInput(dir))
	want("2\n")
}

func TestSecondOpenerIsRefusedUntilTheFirstIsKilled(t *testing.T) {
	dir := t.TempDir()
	kill := hold(t, dir)
	if _, err := Open(dir); !errors.Is(err, ErrLocked) {
		t.Fatalf("got %v, want ErrLocked", err)
	}
	kill()
	if _, err := Dial(t.Context(), dir, ControlSocket); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("stale socket: %v", err)
	}
	wantSocketWorks(t, open(t, dir))
}

func TestChildrenDoNotInheritTheLock(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	d := open(t, t.TempDir())
	hold(t, t.TempDir())
	holders := slices.DeleteFunc(heldByProcesses(), func(dir string) bool { return dir != resolved(d.Path()) })
	if len(holders) != 1 {
		t.Errorf("the lock file is open %d times", len(holders))
	}
}

func TestSocketInADeepDirectory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	wantSocketWorks(t, open(t, filepath.Join(t.TempDir(), strings.Repeat("d", 200))))
}

func wantSocketWorks(t *testing.T, d *Dir) {
	t.Helper()
	listener, err := d.Listen(ControlSocket)
	check(t, err)
	wantMode(t, filepath.Join(d.Path(), ControlSocket), 0o600)
	client, err := Dial(t.Context(), d.Path(), ControlSocket)
	check(t, err)
	_, err = io.WriteString(client, "hello")
	check(t, errors.Join(err, client.Close()))
	conn, err := listener.Accept()
	check(t, err)
	if got, _ := io.ReadAll(conn); string(got) != "hello" {
		t.Errorf("read %q", got)
	}
	check(t, errors.Join(conn.Close(), d.Close()))
	if _, err := Dial(t.Context(), d.Path(), ControlSocket); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after Close: %v", err)
	}
}

func TestDefault(t *testing.T) {
	place := func(file string) string {
		dir, err := Default(file)
		check(t, err)
		return dir
	}
	home, project := t.TempDir(), t.TempDir()
	t.Chdir(project)
	t.Setenv("HOME", home)
	t.Setenv("STATE_DIRECTORY", "")
	t.Setenv("XDG_STATE_HOME", "relative")
	dir := place("my orders.yaml")
	if !strings.HasPrefix(dir, home+"/.local/state/gearbox/my_orders-") {
		t.Errorf("got %s", dir)
	}
	if dir != place(filepath.Join(project, "my orders.yaml")) || dir == place("b/my orders.yaml") {
		t.Error("a folder must belong to exactly one file")
	}
	t.Setenv("XDG_STATE_HOME", "/xdg")
	if got := place("my orders.yaml"); got != "/xdg/gearbox/"+filepath.Base(dir) {
		t.Errorf("got %s", got)
	}
	t.Setenv("STATE_DIRECTORY", "/first:/second")
	if got := place("a.yaml"); got != "/first" {
		t.Errorf("got %s", got)
	}
}

func TestKnownAndRunning(t *testing.T) {
	base := resolved(t.TempDir())
	t.Setenv("STATE_DIRECTORY", "")
	t.Setenv("XDG_STATE_HOME", base)
	want := func(find func() ([]string, error), want ...string) {
		t.Helper()
		got, err := find()
		check(t, err)
		got = slices.DeleteFunc(got, func(dir string) bool { return !strings.HasPrefix(dir, base) })
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	want(Known)
	dead, live, outside := base+"/gearbox/dead", base+"/gearbox/live", base+"/outside"
	hold(t, dead)()
	hold(t, live)
	check(t, os.Mkdir(base+"/gearbox/stray", 0o700))
	want(Known, dead, live)
	want(Running, live)
	if !isLocked(live) {
		t.Error("the lock alone must tell, where there is no /proc")
	}
	if runtime.GOOS == "linux" {
		hold(t, outside)
		want(Running, live, outside)
	}
}
