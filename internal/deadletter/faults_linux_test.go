package deadletter

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

// childDir is set in a child that runs one test again, and names its directory.
const childDir = "DEADLETTER_TEST_DIR"

func child(t *testing.T, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=3m")
	cmd.Env = append(os.Environ(), childDir+"="+dir)
	return cmd
}

// onSmallDisk runs test in a child with a mount namespace of its own.
func onSmallDisk(t *testing.T, test func(dir string)) {
	const notPermitted = "cannot mount a private tmpfs"
	if dir := os.Getenv(childDir); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=24m"); err != nil {
			t.Fatal(notPermitted, err)
		}
		test(dir)
		return
	}
	cmd := child(t, t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if (cmd.Process == nil || bytes.Contains(out, []byte(notPermitted))) && os.Getenv("CI") == "" {
		t.Skipf("%s: %v", notPermitted, err)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// fill leaves room bytes free, until the function that it returns is called.
func fill(t *testing.T, dir string, room int) (mend func()) {
	var disk syscall.Statfs_t
	check(t, syscall.Statfs(dir, &disk))
	path := filepath.Join(dir, "ballast")
	check(t, os.WriteFile(path, make([]byte, int(disk.Bavail)*int(disk.Bsize)-room), 0o600))
	return func() { check(t, os.Remove(path)) }
}

func wantCause(t *testing.T, err error, cause syscall.Errno) {
	t.Helper()
	if !errors.Is(err, cause) || !strings.Contains(err.Error(), "\nhint: ") {
		t.Fatalf("got %v, want %q and a hint", err, cause)
	}
}

func TestFullDisk(t *testing.T) {
	onSmallDisk(t, func(dir string) {
		s := open(t, dir)
		mend := fill(t, dir, 0)
		wantCause(t, s.Put(t.Context(), made(0, 1, 1)), syscall.ENOSPC)
		mend()
		var want []Letter
		// The disk fills in the first file of a write, in a later one, and within one letter.
		for _, c := range []struct{ room, count, size int }{
			{0, 1, 20_000}, {0, 50, 1000}, {8192, 50, 1000}, {100_000, 50, 4000}, {600_000, 200, 4000}, {1 << 20, 1, 3 << 20},
		} {
			letters := made(len(want), len(want)+c.count+10, c.size)[:c.count]
			mend := fill(t, dir, c.room)
			wantCause(t, s.Put(t.Context(), letters), syscall.ENOSPC)
			if got := list(t, s, Filter{IDs: append(idsOf(want), "none")}, true); len(got) != len(want) {
				t.Fatalf("%+v: %d of %d letters can be read on the full disk", c, len(got), len(want))
			}
			mend()
			check(t, s.Put(t.Context(), letters))
			want = append(want, letters...)
			wantLetters(t, s, want)
		}
		wantLetters(t, reopen(t, s, dir), want)
	})
}

func TestDeletingMakesRoomOnADiskFullOfLetters(t *testing.T) {
	onSmallDisk(t, func(dir string) {
		s := open(t, dir)
		var want []Letter
		for _, size := range []int{1 << 20, 30_000, 1000, 1} {
			for {
				letter := made(len(want), len(want)+1, size)
				if err := s.Put(t.Context(), letter); err != nil {
					wantCause(t, err, syscall.ENOSPC)
					break
				}
				want = append(want, letter...)
			}
		}
		s = reopen(t, s, dir)
		wantLetters(t, s, want)
		// This one's neighbours must be copied.
		check(t, s.Delete(t.Context(), idsOf(want[len(want)-1:])))
		want = want[:len(want)-1]
		check(t, s.Delete(t.Context(), idsOf(want[:15])))
		wantLetters(t, s, want[15:])
		check(t, s.Put(t.Context(), want[:3]))
		fill(t, dir, 0)
		check(t, s.Delete(t.Context(), idsOf(want)))
		check(t, s.Put(t.Context(), want[:4]))
		wantLetters(t, reopen(t, s, dir), want[:4])
	})
}

func TestAFullDiskNeedsNoIndex(t *testing.T) {
	onSmallDisk(t, func(dir string) {
		s, want := open(t, dir), made(0, 20_000, 100)
		check(t, s.Put(t.Context(), want))
		indexFiles{}.restore(t, s)
		fill(t, dir, 0)
		for range 3 {
			s = reopen(t, s, dir)
			wantLetters(t, s, want)
			check(t, s.Delete(t.Context(), idsOf(want[:1])))
			check(t, s.Delete(t.Context(), idsOf(want[len(want)-1:])))
			want = want[1 : len(want)-1]
		}
		wantLetters(t, s, want)
	})
}

func TestReadOnlyDisk(t *testing.T) {
	onSmallDisk(t, func(dir string) {
		s := open(t, dir)
		check(t, s.Put(t.Context(), made(0, 10, 10)))
		indexFiles{}.restore(t, s)
		s = reopen(t, s, dir)
		check(t, syscall.Mount("", dir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
		wantLetters(t, s, made(0, 10, 10))
		wantCause(t, s.Put(t.Context(), made(10, 20, 10)), syscall.EROFS)
		check(t, syscall.Mount("", dir, "", syscall.MS_REMOUNT|syscall.MS_BIND, ""))
		check(t, s.Put(t.Context(), made(10, 20, 10)))
		wantLetters(t, s, made(0, 20, 10))
	})
}

func TestKilledRightAfterPut(t *testing.T) {
	letters := slices.Concat(made(0, 1500, 10), made(1500, 1501, 3<<20), made(1501, 1502, 10))
	if dir := os.Getenv(childDir); dir != "" {
		s := open(t, dir)
		check(t, s.Put(t.Context(), made(0, 100, 99)))
		check(t, s.Put(t.Context(), letters[:1501]))
		check(t, s.Delete(t.Context(), idsOf(letters[50:1400])))
		check(t, s.Put(t.Context(), letters[1501:]))
		check(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		select {}
	}
	dir := t.TempDir()
	if out, err := child(t, dir).CombinedOutput(); err == nil || err.Error() != "signal: killed" {
		t.Fatalf("%v\n%s", err, out)
	}
	wantLetters(t, open(t, dir), slices.Delete(letters, 50, 1400))
}

func TestListingALargeStoreTakesBoundedMemory(t *testing.T) {
	const count, size = 40, 8 << 20
	if dir := os.Getenv(childDir); dir != "" {
		listed := 0
		check(t, open(t, dir).List(t.Context(), Filter{}, true, func(l Letter) error {
			listed += len(l.Payload)
			return nil
		}))
		self, err := procfs.Self()
		check(t, err)
		status, err := self.NewStatus()
		check(t, err)
		if listed != count*size || status.VmHWM > count*size*3/4 {
			t.Errorf("listing %d MiB took %d MiB", listed>>20, status.VmHWM>>20)
		}
		return
	}
	if testing.Short() || raceDetector() {
		t.Skip("writes 320 MiB, and measures memory")
	}
	dir := t.TempDir()
	s := open(t, dir)
	for n := range count {
		check(t, s.Put(t.Context(), made(n, n+1, size)))
	}
	s.server.Close()
	if out, err := child(t, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
