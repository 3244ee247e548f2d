package follow

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/cursor"
)

const (
	path    = "app.log"
	maxLine = 4000
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// rig follows app.log in the working directory.
type rig struct {
	failer
	*Follower
	now                  time.Time
	passedOver, warnings []string
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%v", err)
	}
}

func (r *rig) start(atEnd bool) *rig {
	r.now = time.Now()
	at, err := Start(path, atEnd, r.now)
	r.must(err)
	return r.goOnFrom(at)
}

// goOnFrom takes the place in its stored form.
func (r *rig) goOnFrom(at cursor.Tail) *rig {
	if r.Follower != nil {
		r.Close()
	}
	key := cursor.TailKeyOf(path, nil)
	at, _ = key.In(key.MoveTo(at))
	r.Follower = New(Config{
		Path: path, MaxLine: maxLine,
		PassedOver: func(err error) { r.passedOver = append(r.passedOver, err.Error()) },
		Warn:       func(err error) { r.warnings = append(r.warnings, err.Error()) },
	}, at)
	return r
}

func (r *rig) restart() { r.goOnFrom(r.Place()) }

func (r *rig) look() {
	r.Helper()
	if err := r.Look(r.now); !errors.Is(err, fs.ErrNotExist) {
		r.must(err)
	}
}

// next has ! before half a line.
func (r *rig) next(limit int) (texts []string) {
	lines, _ := r.Next(nil, limit, 1<<20)
	for _, line := range lines {
		texts = append(texts, map[bool]string{true: "!"}[line.Half]+string(line.Text))
	}
	return texts
}

func (r *rig) all() (texts []string) {
	r.look()
	for some := r.next(100); some != nil; some = r.next(100) {
		texts = append(texts, some...)
	}
	return texts
}

func (r *rig) expect(want string) {
	r.Helper()
	if got := strings.Join(r.all(), " "); got != want {
		r.Fatalf("read %.200q, want %.200q", got, want)
	}
}

func (r *rig) expectTrouble(passedOver, warning string) {
	r.Helper()
	for _, c := range [][2]string{{strings.Join(r.passedOver, "\n"), passedOver}, {strings.Join(r.warnings, "\n"), warning}} {
		if got, want := c[0], c[1]; !strings.Contains(got, want) || (want == "" && got != "") {
			r.Fatalf("it said %q, want %q", got, want)
		}
	}
}

func (r *rig) add(name, text string) {
	file, err := os.OpenFile(name, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	r.must(err)
	_, err = file.WriteString(text)
	r.must(errors.Join(err, file.Close()))
}

func (r *rig) copyTo(name string) {
	content, err := os.ReadFile(path)
	r.must(err)
	r.add(name, string(content))
}

func (r *rig) move(from, to string) { r.must(os.Rename(from, to)) }
func (r *rig) truncate()            { r.must(os.Truncate(path, 0)) }

// newRig has yet to be started. It makes the given files: names and contents in turn.
func newRig(t *testing.T, files ...string) *rig {
	t.Chdir(t.TempDir())
	r := &rig{failer: t}
	t.Cleanup(func() { r.Close() })
	for i := 0; i < len(files); i += 2 {
		r.add(files[i], files[i+1])
	}
	return r
}

// upAndDown runs a test for a worker that lives through what happens, and for one that starts after it.
func upAndDown(t *testing.T, content, read string, happen, then func(*rig)) {
	for _, name := range []string{"up", "down"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, path, content, "app.log.9", "ancient\n").start(false)
			r.expect(read)
			happen(r)
			if name == "down" {
				r.restart()
			}
			then(r)
		})
	}
}

func TestALineWaitsForItsEnd(t *testing.T) {
	r := newRig(t, path, "\xef\xbb").start(false)
	r.expect("")
	r.add(path, "\xbfone\r\n\n\r\n two \nthr")
	r.expect("one  two ")
	r.restart()
	r.add(path, "ee\r")
	r.expect("")
	r.add(path, "\n")
	r.expect("three")
}

func TestALongLineIsPassedOver(t *testing.T) {
	fits := strings.Repeat("x", maxLine)
	r := newRig(t, path, fits+"\r\n"+fits+"y").start(false)
	r.expect(fits)
	r.add(path, "y\nnext\n")
	r.expect("next")
	r.restart()
	r.expect("")
	r.expectTrouble("longer than the limit", "")
}

func TestStartAtTheEndTakesTheOpenLineWhole(t *testing.T) {
	r := newRig(t, path, "old\nop").start(true)
	r.add(path, "en\n")
	r.expect("open")
}

func TestAFileThatComesLaterIsReadFromItsStart(t *testing.T) {
	r := newRig(t, "app.log.2", "old\n").start(true)
	if err := r.Look(r.now); !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	r.add("app.log.1", "missed\n")
	r.add(path, "new\n")
	r.expect("missed new")
}

func TestARenamedFileGoesFirstUnderAnyName(t *testing.T) {
	upAndDown(t, "1\n", "1", func(r *rig) {
		r.add(path, "2\n")
		r.move(path, "archived")
		r.add(path, "3\n")
	}, func(r *rig) {
		r.expect("2 3")
		r.expectTrouble("", "")
	})
}

func TestFilesThatCameAndWentAreReadInOrder(t *testing.T) {
	for _, names := range [][]string{
		{"app.log.3", "app.log.2", "app.log.1"},
		{"app.log-20250130", "app.log-20250131", "app.log-20250201"},
		{"app-2025-01-31T10-00-00.000.log", "app-2025-01-31T11-00-00.000.log", "app-2025-01-31T12-00-00.000.log"},
	} {
		upAndDown(t, "0\n", "0", func(r *rig) {
			for i, name := range names {
				r.add(path, "abc"[i:i+1]+"\n")
				r.move(path, name)
			}
			for _, stranger := range []string{"app-2.log", "app.log-2", "app.log.4.gz", "app.log.out", "app-error.log", "other.log.1"} {
				r.add(stranger, "stranger\n")
			}
			r.add(path, "d\n")
		}, func(r *rig) { r.expect("a b c d") })
	}
}

func TestARenamedFileIsReadUntilItsWritersHaveLeft(t *testing.T) {
	r := newRig(t, path, "1\n").start(false)
	r.move(path, "app.log.1")
	r.add(path, "")
	r.expect("1")
	r.now = r.now.Add(time.Hour)
	r.expect("")
	r.add("app.log.1", "2\n")
	r.add(path, "3\n")
	r.expect("2 3")
	r.restart()
	r.add("app.log.1", "4\nhalf")
	r.expect("4")
	r.now = r.now.Add(Linger)
	r.expect("!half")
	r.restart()
	r.expect("")
	if files := r.Place().Files; len(files) != 1 {
		t.Errorf("it still follows %+v", files)
	}
}

func TestACopyStandsInForATruncatedFile(t *testing.T) {
	upAndDown(t, "1\n", "1", func(r *rig) {
		r.add(path, "2\n")
		r.copyTo("app.log.1")
		r.truncate()
		r.add(path, "3\nlonger than before\n")
	}, func(r *rig) {
		r.expect("2 3 longer than before")
		r.expectTrouble("", "")
	})
}

func TestACopyIsNotReadBesideItsOriginal(t *testing.T) {
	upAndDown(t, "", "", func(r *rig) {
		r.add(path, "1\n")
		r.copyTo("app.log.1")
	}, func(r *rig) {
		r.expect("1")
		r.truncate()
		r.add(path, "2\n")
		r.expect("2")
	})
}

func TestATruncationInTheMidstOfASurveyRepeatsNothing(t *testing.T) {
	for _, copiesFirst := range []bool{true, false} {
		r := newRig(t, path, "1\n").start(false)
		r.expect("1")
		r.restart()
		r.add(path, "2\n")
		if copiesFirst {
			r.copyTo("app.log.1")
		}
		s := surveyor{Follower: r.Follower}
		r.must(s.gather())
		if !copiesFirst {
			r.copyTo("app.log.1")
		}
		r.truncate()
		r.add(path, "3\n")
		if err := s.conclude(r.now); !errors.Is(err, errMoving) {
			r.must(err)
		}
		s.closeUnused()
		r.expect("2 3")
		r.expectTrouble("", "")
	}
}

func TestATruncationJustBeforeASurveyRepeatsNothing(t *testing.T) {
	r := newRig(t, path, "1\n").start(false)
	r.expect("1")
	r.add(path, "2\n")
	r.must(r.refresh(r.now))
	r.copyTo("app.log.1")
	r.truncate()
	r.add(path, "3\n")
	r.must(r.survey(r.now))
	r.expect("2 3")
	r.expectTrouble("", "")
}

func TestASurveyThatWasBrokenOffStillKnowsACopy(t *testing.T) {
	r := newRig(t, path, "1\n").start(false)
	r.expect("1")
	r.copyTo("app.log.2")
	r.truncate()
	r.must(r.refresh(r.now))
	s := surveyor{Follower: r.Follower}
	r.must(s.gather())
	r.must(s.find(r.files[0]))
	s.closeUnused()
	r.add(path, "2\n")
	r.copyTo("app.log.1")
	r.expect("2")
}

func TestACopyMayBeShorterThanWhatWasRead(t *testing.T) {
	long := strings.Repeat("x", 2000)
	r := newRig(t, path, long+"\n").start(false)
	r.copyTo("app.log.1")
	r.add(path, "read\nunread\n")
	r.expect(long + " read unread")
	r.add(path, "gone\n")
	r.look()
	r.truncate()
	r.add(path, "new\n")
	r.expect("new")
	r.expectTrouble("5 unread bytes were written between", "")
}

func TestALineThatATruncationCutsIsNotPassedOffAsTwo(t *testing.T) {
	upAndDown(t, "1\nfir", "1", func(r *rig) {
		r.copyTo("app.log.1")
		r.truncate()
		r.add(path, "st\n2\n")
	}, func(r *rig) { r.expect("!fir !st 2") })
}

func TestTruncationWithNoCopyIsWarnedOf(t *testing.T) {
	upAndDown(t, "1\n", "1", func(r *rig) {
		r.truncate()
		r.add(path, "2\n")
	}, func(r *rig) {
		r.expect("2")
		r.expectTrouble("", "no copy")
	})
}

func TestZerosBeforeAWriterThatDoesNotAppendAreLeftOut(t *testing.T) {
	upAndDown(t, "1\n", "1", func(r *rig) {
		r.truncate()
		r.add(path, strings.Repeat("\x00", 300_000)+"2\n")
	}, func(r *rig) {
		r.expect("2")
		r.restart()
		r.add(path, "3\n")
		r.expect("3")
	})
}

func TestADeletedFileIsReadToItsEnd(t *testing.T) {
	r := newRig(t, path, "1\n").start(false)
	r.expect("1")
	r.add(path, "2\n")
	r.must(os.Remove(path))
	r.expect("2")
	r.add(path, "1\n2\n")
	r.expect("1 2")
	r.expectTrouble("", "")
}

func TestUnreadLinesOfAFileThatIsGoneAreReported(t *testing.T) {
	r := newRig(t, path, "1\n2\n").start(false)
	r.look()
	r.next(1)
	r.restart()
	r.must(os.Remove(path))
	r.add(path, "3\n")
	r.expect("3")
	r.expectTrouble("2 unread bytes", "")
}

func TestAPlaceOutlastsADirectoryThatIsAway(t *testing.T) {
	r := newRig(t, path, "1\n").start(false)
	r.expect("1")
	r.restart()
	r.must(os.Mkdir("away", 0o700))
	r.move(path, "away/log")
	r.expect("")
	r.restart()
	r.add(path, "1\n2\n")
	r.expect("2")
}

func TestRotatedFilesAreLookedForWhereALinkLeads(t *testing.T) {
	r := newRig(t)
	r.must(errors.Join(os.Mkdir("pod", 0o700), os.Symlink("pod/0.log", path)))
	r.add(path, "1\n")
	r.start(false).expect("1")
	r.restart()
	r.add(path, "2\n")
	r.move("pod/0.log", "pod/0.log.20250131-100000")
	r.add(path, "3\n")
	r.expect("2 3")
}

func TestWhatIsNoFileIsAnErrorUntilItIsMended(t *testing.T) {
	r := newRig(t)
	r.must(syscall.Mkfifo(path, 0o600))
	if err := r.start(false).Look(r.now); !errors.Is(err, errNotRegular) {
		t.Fatal(err)
	}
	r.must(os.Remove(path))
	r.add(path, "1\n")
	r.expect("1")
}

func TestAFileThatIsWrittenAfterItWasLeftIsReadAgain(t *testing.T) {
	r := newRig(t, path, "1\n").start(false)
	r.move(path, "app.log.1")
	r.add(path, "2\n")
	r.expect("1 2")
	r.now = r.now.Add(Linger)
	r.expect("")
	r.add("app.log.1", "late\n")
	r.must(os.Chtimes("app.log.1", r.now, r.now))
	r.expect("")
	r.restart()
	r.expect("1 late")
}
