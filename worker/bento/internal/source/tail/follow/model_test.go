package follow

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/internal/cursor"
)

// world is a program that logs, what rotates its log, and a supervisor that keeps places.
// The model is the list of lines written: whatever happens, what has been read is the start of it.
type world struct {
	rig
	written, read []string
	// rest is what the writer has yet to write of its last line, and to the name of the file that it has open.
	rest, to  string
	rotations int
	// places are those that a supervisor may have stored, oldest first.
	places []place
}

type place struct {
	at   cursor.Tail
	read int
}

func (w *world) note() { w.places = append(w.places, place{w.Place(), len(w.read)}) }

func (w *world) write(t *rapid.T) {
	text := w.rest
	for range rapid.IntRange(1, 4).Draw(t, "lines") {
		line := fmt.Sprint(len(w.written), strings.Repeat(".", rapid.SampledFrom([]int{0, 10, 700, 3000}).Draw(t, "length")))
		w.written, text = append(w.written, line), text+line+rapid.SampledFrom([]string{"\n", "\r\n", "\n\n"}).Draw(t, "end")
	}
	cut := len(text) - rapid.IntRange(0, 2).Draw(t, "held back")
	w.add(w.to, text[:cut])
	w.rest = text[cut:]
}

func (w *world) endLine() {
	if w.rest != "" {
		w.add(w.to, w.rest)
	}
	w.rest = ""
}

// reopen moves the writer to the path.
func (w *world) reopen() {
	if w.to != path {
		w.endLine()
		w.to = path
	}
}

// freeName returns the name for the next rotated file.
func (w *world) freeName(isDated bool) string {
	w.rotations++
	if isDated {
		return fmt.Sprint(path, "-", 20250000+w.rotations)
	}
	for n := w.rotations; n > 1; n-- {
		if err := os.Rename(fmt.Sprint(path, ".", n-1), fmt.Sprint(path, ".", n)); !errors.Is(err, fs.ErrNotExist) {
			w.must(err)
		}
	}
	return path + ".1"
}

func (w *world) rotateBy(way string, isDated bool) func(*rapid.T) {
	return func(t *rapid.T) {
		w.reopen()
		w.add(path, "")
		switch way {
		case "rename":
			w.to = w.freeName(isDated)
			w.move(path, w.to)
			if rapid.Bool().Draw(t, "create") {
				w.add(path, "")
			}
		case "copy":
			w.endLine()
			w.copyTo(w.freeName(isDated))
			if rapid.Bool().Draw(t, "look between") {
				w.look()
			}
			w.truncate()
		case "delete":
			// Nothing can bring back the lines of a deleted file, so they are settled first.
			w.endLine()
			w.read, w.places = append(w.read, w.all()...), nil
			w.must(os.Remove(path))
		}
		w.note()
	}
}

func (w *world) goBackTo(index int) {
	w.places = w.places[:index+1]
	w.goOnFrom(w.places[index].at)
	w.read = w.read[:w.places[index].read]
}

func (w *world) check(*rapid.T) {
	if len(w.read) > len(w.written) || !slices.Equal(w.read, w.written[:len(w.read)]) || w.passedOver != nil {
		w.Fatalf("read %.4q of %.4q, and passed over %q", w.read, w.written, w.passedOver)
	}
}

func TestEachLineIsReadOnceAndInOrderWhateverHappens(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("1")
	}
	_ = flag.Set("rapid.nofailfile", "true")
	for _, way := range []string{"rename", "copy", "delete"} {
		t.Run(way, func(outer *testing.T) {
			rapid.Check(outer, func(t *rapid.T) {
				outer.Chdir(outer.TempDir())
				w := &world{rig: rig{failer: t}, to: path}
				w.start(false).look()
				defer func() { w.Close() }()
				w.note()
				t.Repeat(map[string]func(*rapid.T){
					"":       w.check,
					"write":  w.write,
					"reopen": func(*rapid.T) { w.reopen() },
					"rotate": w.rotateBy(way, rapid.Bool().Draw(t, "dated")),
					"look":   func(*rapid.T) { w.look(); w.note() },
					"read": func(t *rapid.T) {
						w.read = append(w.read, w.next(rapid.IntRange(1, 5).Draw(t, "credit"))...)
						w.note()
					},
					"catch up": func(*rapid.T) { w.read = append(w.read, w.all()...); w.note() },
					"wait": func(*rapid.T) {
						w.reopen() // Or it would be taken for a writer that has left.
						w.now = w.now.Add(Linger)
					},
					"kill the worker": func(*rapid.T) { w.goBackTo(len(w.places) - 1) },
					"kill the run":    func(t *rapid.T) { w.goBackTo(rapid.IntRange(0, len(w.places)-1).Draw(t, "stored")) },
				})
				w.endLine()
				w.add(path, "last\n")
				w.written, w.read = append(w.written, "last"), append(w.read, w.all()...)
				w.check(t)
				w.now = w.now.Add(Linger)
				w.expect("")
				if len(w.read) != len(w.written) || len(w.Place().Files) != 1 {
					t.Fatalf("read %d lines of %d, and stands at %+v", len(w.read), len(w.written), w.Place())
				}
			})
		})
	}
}
