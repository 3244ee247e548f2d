package stdio

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gearbox-project/gearbox/codec"
)

var framings = []codec.Codec{codec.Lines, codec.LengthPrefixed, codec.Netstring}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pipe(t testing.TB) (r, w *os.File) {
	// Unlike os.Pipe's, these descriptors block, as an inherited one does.
	var fds [2]int
	if err := unix.Pipe(fds[:]); err != nil {
		t.Fatal(err)
	}
	r, w = os.NewFile(uintptr(fds[0]), "r"), os.NewFile(uintptr(fds[1]), "w")
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func socket(t testing.TB) (r, w net.Conn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	w = must(net.Dial("tcp", listener.Addr().String()))
	r = must(listener.Accept())
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// writeTorn writes stream in pieces of random lengths.
func writeTorn(w io.WriteCloser, stream []byte, seed uint64) {
	defer w.Close()
	random := rand.New(rand.NewPCG(seed, 1))
	for len(stream) > 0 {
		n := min(1+random.IntN(1<<random.IntN(16)), len(stream))
		_, _ = w.Write(stream[:n])
		stream = stream[n:]
	}
}

var streams = map[string]func(t *testing.T, stream []byte, seed uint64) io.Reader{
	"pipe": func(t *testing.T, stream []byte, seed uint64) io.Reader {
		r, w := pipe(t)
		go writeTorn(w, stream, seed)
		return r
	},
	"socket": func(t *testing.T, stream []byte, seed uint64) io.Reader {
		r, w := socket(t)
		go writeTorn(w, stream, seed)
		return r
	},
	"file": func(t *testing.T, stream []byte, seed uint64) io.Reader {
		path := filepath.Join(t.TempDir(), "input")
		writeTorn(must(os.Create(path)), stream, seed)
		file := must(os.Open(path))
		t.Cleanup(func() { _ = file.Close() })
		return file
	},
}

func TestWhatIsHandedOverAndWhatIsLeftMakeUpTheInput(t *testing.T) {
	for kind, open := range streams {
		t.Run(kind, func(t *testing.T) {
			for seed := range uint64(150) {
				random := rand.New(rand.NewPCG(seed, 0))
				framing, longest := framings[random.IntN(len(framings))], random.IntN(19)
				var stream []byte
				count := random.IntN(100)
				for i := range count {
					stream = framing.Append(stream, bytes.Repeat([]byte{'a' + byte(i%26)}, random.IntN(1<<random.IntN(longest+1))))
				}
				src := open(t, stream, seed)
				reader := NewReader(src, framing, 1<<20)
				stopAt, aside := random.IntN(count+1), random.IntN(2) == 0

				var kept [][]byte
				var err error
				for err == nil {
					switch {
					case len(kept) >= stopAt && aside:
						go reader.Stop()
					case len(kept) >= stopAt:
						reader.Stop()
					}
					var records [][]byte
					records, err = reader.Next(random.IntN(1 << random.IntN(8)))
					kept = append(kept, records...)
				}
				var got []byte
				for _, record := range kept {
					got = framing.Append(got, record)
				}
				left := must(io.ReadAll(src))
				if !errors.Is(err, io.EOF) || !bytes.Equal(append(got, left...), stream) {
					t.Fatalf("seed %d, %s: %d bytes handed over and %d left of %d; ended with %v", seed, framing, len(got), len(left), len(stream), err)
				}
			}
		})
	}
}

// readAll returns the records, with "!" for each line that was too long, and the last error.
func readAll(reader *Reader, room int) (got []string, err error) {
	for err == nil {
		var records [][]byte
		records, err = reader.Next(room)
		for _, record := range records {
			got = append(got, string(record))
		}
		if _, tooLarge := errors.AsType[*codec.TooLargeError](err); tooLarge {
			got, err = append(got, "!"), nil
		}
	}
	return got, err
}

func TestLines(t *testing.T) {
	for _, room := range []int{1, 1000} {
		got, err := readAll(NewReader(strings.NewReader("\ufeffa\r\n\nmuch too long\nb\nc"), codec.Lines, 4), room)
		if want := []string{"a", "", "!", "b", "c"}; !slices.Equal(got, want) || !errors.Is(err, io.EOF) {
			t.Errorf("room %d: got %q, %v; want %q", room, got, err, want)
		}
	}
}

func TestStopFinishesOnlyTheBegunLine(t *testing.T) {
	const limit = 8 << 20
	long := strings.Repeat("x", limit-1)
	for rest, want := range map[string]string{"c": "bc", long: "b" + long, long + "xxxx": "!"} {
		r, w := pipe(t)
		reader := NewReader(r, codec.Lines, limit)
		must(w.WriteString("a\nb"))
		must(reader.Next(100))
		reader.Stop()
		go writeTorn(w, []byte(rest+"\nnext\n"), 0)
		got, err := readAll(reader, 100)
		left := string(must(io.ReadAll(r)))
		if !slices.Equal(got, []string{want}) || !errors.Is(err, io.EOF) || left != "next\n" {
			t.Errorf("a rest of %d bytes: got %.20q, %v, and left %.20q", len(rest), got, err, left)
		}
	}
}

func TestStopEndsABlockedNext(t *testing.T) {
	for kind, open := range map[string]func() (io.Reader, io.Writer){
		"pipe":   func() (io.Reader, io.Writer) { return pipe(t) },
		"socket": func() (io.Reader, io.Writer) { return socket(t) },
		"plain":  func() (io.Reader, io.Writer) { return io.Pipe() },
	} {
		for _, begun := range []string{"", "torn"} {
			r, w := open()
			reader := NewReader(r, codec.Lines, 100)
			go func() { _, _ = io.WriteString(w, "whole\n"+begun) }()
			must(reader.Next(100))
			time.AfterFunc(time.Millisecond, func() { reader.input.stop(10 * time.Millisecond) })
			_, err := reader.Next(100)
			if begun != "" {
				if torn, ok := errors.AsType[*TornError](err); !ok || string(torn.Start) != begun {
					t.Errorf("%s: got %v, want the start of the torn line", kind, err)
				}
				_, err = reader.Next(100)
			}
			if !errors.Is(err, io.EOF) {
				t.Errorf("%s, %q: got %v, want EOF", kind, begun, err)
			}
		}
	}
}

func TestASharedDescriptorStillBlocks(t *testing.T) {
	r, w := pipe(t)
	other := must(unix.Dup(int(r.Fd())))
	defer unix.Close(other)
	reader := NewReader(r, codec.Lines, 100)
	must(w.WriteString("a\n"))
	must(reader.Next(1))
	reader.Stop()
	if must(unix.FcntlInt(uintptr(other), unix.F_GETFL, 0))&unix.O_NONBLOCK != 0 {
		t.Error("O_NONBLOCK is set")
	}
}

func TestReadsFollowRoom(t *testing.T) {
	for _, length := range []int{0, 5, 40} {
		for _, room := range []int{1, 8, 1000} {
			line := strings.Repeat("x", length) + "\n"
			reader := NewReader(strings.NewReader(strings.Repeat(line, 20*room+20)), codec.Lines, 100)
			most := 0
			for range 10 {
				most = max(most, len(must(reader.Next(room))))
			}
			if most < room || most > room+1 {
				t.Errorf("lines of %d bytes: up to %d at a time for a room of %d", length, most, room)
			}
		}
	}
}

func BenchmarkFile(b *testing.B) {
	path := filepath.Join(b.TempDir(), "input")
	stream := bytes.Repeat([]byte(strings.Repeat("x", 99)+"\n"), 1<<17)
	writeTorn(must(os.Create(path)), stream, 0)
	for name, read := range map[string]func(*os.File){
		"codec": func(file *os.File) {
			reader := codec.NewReader(file, codec.Lines, 1<<20)
			for err := error(nil); err == nil; {
				_, err = reader.Next()
			}
		},
		"stdio": func(file *os.File) {
			reader := NewReader(file, codec.Lines, 1<<20)
			for err := error(nil); err == nil; {
				_, err = reader.Next(2048)
			}
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(stream)))
			for b.Loop() {
				file := must(os.Open(path))
				read(file)
				_ = file.Close()
			}
		})
	}
}
