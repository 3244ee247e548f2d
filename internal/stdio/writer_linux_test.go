package stdio

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func socketPair(t testing.TB) (r, w *os.File) {
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0))
	r, w = os.NewFile(uintptr(fds[0]), "r"), os.NewFile(uintptr(fds[1]), "w")
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func TestAStalledReaderGetsWholeRecordsAndTheirCountIsTrue(t *testing.T) {
	for kind, open := range map[string]func(testing.TB) (r, w *os.File){"pipe": pipe, "socket": socketPair} {
		for seed := range uint64(40) {
			random := rand.New(rand.NewPCG(seed, 2))
			longest := 2 + random.IntN(16)
			r, w := open(t)
			life, halt := context.WithCancel(t.Context())
			type outcome struct {
				bytes []byte
				err   error
			}
			written := make(chan outcome)
			go func(random *rand.Rand) {
				var all outcome
				for writer, whole := newWriter(life, w), true; whole && all.err == nil; {
					var buf []byte
					ends := []int{0}
					for i := range 1 + random.IntN(1<<random.IntN(8)) {
						buf = append(buf, bytes.Repeat([]byte{byte(i)}, random.IntN(1<<random.IntN(longest+1)))...)
						ends = append(ends, len(buf))
					}
					var records int
					records, all.err = writer.write(buf, ends[1:])
					all.bytes, whole = append(all.bytes, buf[:ends[records]]...), records == len(ends)-1
				}
				written <- all
			}(rand.New(rand.NewPCG(seed, 3)))

			got := make([]byte, random.IntN(1<<(longest+3)))
			must(io.ReadFull(r, got))
			halt()
			want := <-written
			_ = w.Close()
			got = append(got, must(io.ReadAll(r))...)
			if want.err != nil || !bytes.Equal(got, want.bytes) {
				t.Fatalf("%s, seed %d: the reader got %d bytes, and %d were counted; %v", kind, seed, len(got), len(want.bytes), want.err)
			}
			_ = r.Close()
		}
	}
}

func TestAReaderThatLeavesEndsAWriteThatWaits(t *testing.T) {
	r, w := pipe(t)
	go func() {
		_, _ = r.Read(make([]byte, 1))
		_ = r.Close()
	}()
	records, err := newWriter(t.Context(), w).write(make([]byte, 1<<20), []int{1, 1 << 20})
	if records != 1 || !errors.Is(err, syscall.EPIPE) {
		t.Errorf("got %d records and %v", records, err)
	}
}

func BenchmarkPipe(b *testing.B) {
	buf := make([]byte, 2048*100)
	ends := make([]int, 2048)
	for i := range ends {
		ends[i] = 100 * (i + 1)
	}
	for _, name := range []string{"plain", "writer"} {
		b.Run(name, func(b *testing.B) {
			r, w := pipe(b)
			go func() { _, _ = io.Copy(io.Discard, r) }()
			writer := newWriter(b.Context(), w)
			if name == "plain" {
				writer.conduit = nil
			}
			b.SetBytes(int64(len(buf)))
			for b.Loop() {
				must(writer.write(buf, ends))
			}
		})
	}
}
