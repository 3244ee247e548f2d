package codec_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gearbox-project/gearbox/codec"
)

var codecs = []codec.Codec{codec.Lines, codec.LengthPrefixed, codec.Netstring}

// noMore is a source that a Reader should have had no need to ask.
type noMore struct{ t *testing.T }

func (n noMore) Read([]byte) (int, error) {
	n.t.Error("the reader waited for more input")
	return 0, io.ErrClosedPipe
}

func unfinished(t *testing.T, input string) io.Reader {
	return io.MultiReader(strings.NewReader(input), noMore{t})
}

func expect(t *testing.T, r *codec.Reader, want string) {
	t.Helper()
	if got, err := r.Next(); err != nil || string(got) != want {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func expectTooLarge(t *testing.T, r *codec.Reader) *codec.TooLargeError {
	t.Helper()
	got, err := r.Next()
	tooLarge, ok := errors.AsType[*codec.TooLargeError](err)
	if !ok {
		t.Fatalf("got %.40q, %v; want a TooLargeError", got, err)
	}
	return tooLarge
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestNamesAndWireFormats(t *testing.T) {
	for name, want := range map[string]string{"lines": ">hi\n", "length_prefixed_uint32_be": ">\x00\x00\x00\x02hi", "netstring": ">2:hi,"} {
		c, err := codec.Parse(name)
		if err != nil {
			t.Fatal(err)
		}
		if got := c.Append([]byte(">"), []byte("hi")); string(got) != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if _, err := codec.Parse("line"); err == nil || !strings.Contains(err.Error(), "\nhint: use lines") {
		t.Errorf("got %v", err)
	}
}

func TestLines(t *testing.T) {
	for input, want := range map[string][]string{
		"":                   nil,
		"\ufeff":             nil,
		"a\n\nb":             {"a", "", "b"},
		"a\r\n\r\nb\r\r\n":   {"a", "", "b\r"},
		"a\r":                {"a\r"},
		"\ufeffabc\n\ufeff":  {"abc", "\ufeff"},
		"\xef\xbb":           {"\xef\xbb"},
		"ab\nabc\r\nabcd\nz": {"ab", "abc", refused, "z"},
		"abc\r":              {refused},
		"abcdefgh\nabcd\n\n": {refused, refused, ""},
	} {
		for _, split := range []int{1, 2, 100} {
			r := codec.NewReader(splitInto([]byte(input), split), codec.Lines, 3)
			r.SkipBOM()
			got, err := readAll(r)
			if !errors.Is(err, io.EOF) || !slices.Equal(got, want) || r.Offset() != int64(len(input)) {
				t.Errorf("%q in reads of %d: got %q, %v at offset %d; want %q", input, split, got, err, r.Offset(), want)
			}
		}
	}
}

func TestShortFirstLineDoesNotWaitForBOM(t *testing.T) {
	for _, line := range []string{"", "a", "\xef"} {
		r := codec.NewReader(unfinished(t, line+"\n"), codec.Lines, 10)
		r.SkipBOM()
		expect(t, r, line)
	}
}

func TestLimitExcludesFraming(t *testing.T) {
	for _, c := range codecs {
		for _, limit := range []int{1, 65536, 300_000} {
			over := strings.Repeat("x", limit+1)
			stream := c.Append(c.Append(c.Append(nil, []byte(over[2:])), []byte(over[1:])), []byte(over))
			r := codec.NewReader(bytes.NewReader(stream), c, limit)
			expect(t, r, over[2:])
			expect(t, r, over[1:])
			if err := expectTooLarge(t, r); err.Size != int64(limit+1) || err.Limit != limit {
				t.Errorf("%s: got %+v", c, err)
			}
		}
	}
}

func TestLongLineIsRefusedAtOnceAndNotQuoted(t *testing.T) {
	err := expectTooLarge(t, codec.NewReader(unfinished(t, "secret"), codec.Lines, 5))
	if string(err.Leading) != "secret" || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, leading %q", err, err.Leading)
	}
}

func TestMemoryUse(t *testing.T) {
	long := append(bytes.Repeat([]byte("x"), 16<<20), "\nnext\n"...)
	for name, test := range map[string]struct {
		codec codec.Codec
		input []byte
		limit int
		most  uint64
	}{
		"a refused line is skipped in place": {codec.Lines, long, 10, 1 << 20},
		"a long line grows linearly":         {codec.Lines, long, math.MaxInt, 5 * 16 << 20},
		"short lines are not copied":         {codec.Lines, bytes.Repeat([]byte("abc\n"), 1<<20), 10, 5 << 20},
		"a large frame is allocated once":    {codec.LengthPrefixed, codec.LengthPrefixed.Append(nil, long), math.MaxInt, 17 << 20},
	} {
		r := codec.NewReader(splitInto(test.input, 4096), test.codec, test.limit)
		used := allocatedBy(func() {
			for range test.input {
				if _, err := r.Next(); errors.Is(err, io.EOF) {
					return
				}
			}
		})
		if used > test.most || r.Offset() != int64(len(test.input)) {
			t.Errorf("%s: allocated %d bytes and reached offset %d", name, used, r.Offset())
		}
	}
}

func TestBadFramesAreRefusedForGood(t *testing.T) {
	for _, test := range []struct {
		codec       codec.Codec
		input, want string
	}{
		{codec.LengthPrefixed, "hello \x1b[0m\n", `found "hello \x1b[0m\n" where a 4-byte length belongs`},
		{codec.LengthPrefixed, "ok\n", `found "ok\n" where`},
		{codec.LengthPrefixed, "\x01\x00\x00\x00secret", `"\x01\x00\x00\x00" announces at least 16777216 bytes`},
		{codec.Netstring, "9223372036854775807:x", `"9223372036854775807" announces`},
		{codec.Netstring, "18446744073709551617:x,", `"18446744073709551617" announces`},
		{codec.Netstring, "999", `"999" announces`},
		{codec.Netstring, "2027-01-01 up\n", `found "2027-01-01 up\n" where`},
		{codec.Netstring, ":,", `found ":," where`},
		{codec.Netstring, "-1:,", `found "-1:," where`},
		{codec.Netstring, strings.Repeat("0", 21), "length belongs"},
		{codec.Netstring, "1:abc,", `found "bc," where the comma`},
	} {
		r := codec.NewReader(unfinished(t, test.input), test.codec, 100)
		for range 2 {
			var err error
			used := allocatedBy(func() { _, err = r.Next() })
			if err == nil || !strings.Contains(err.Error(), test.want) || used > 1<<20 {
				t.Errorf("%q: got %v after allocating %d bytes; want %s", test.input, err, used, test.want)
			}
		}
	}
}

func TestEOFInsideAFrame(t *testing.T) {
	for _, c := range codecs[1:] {
		frame := c.Append(nil, []byte("twelve bytes"))
		for n := 1; n < len(frame); n++ {
			r := codec.NewReader(bytes.NewReader(frame[:n]), c, 100)
			if _, err := r.Next(); !errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
				t.Errorf("%q: got %v", frame[:n], err)
			}
		}
	}
}

func TestReadyBufferedAndOffset(t *testing.T) {
	r := codec.NewReader(unfinished(t, "a\r\ntoo long\nb\nc"), codec.Lines, 3)
	check := func(ready bool, buffered string, offset int64) {
		t.Helper()
		if string(r.Buffered()) != buffered || r.Ready() != ready || r.Offset() != offset {
			t.Fatalf("ready %v, buffered %q, offset %d", r.Ready(), r.Buffered(), r.Offset())
		}
	}
	check(false, "", 0)
	expect(t, r, "a")
	check(true, "too long\nb\nc", 3)
	_ = expectTooLarge(t, r)
	expect(t, r, "b")
	check(false, "c", 14)
}

func TestReadErrorDoesNotEndALine(t *testing.T) {
	broken := errors.New("broken")
	r := codec.NewReader(io.MultiReader(strings.NewReader("a\nhal"), iotest.ErrReader(broken)), codec.Lines, 10)
	if got, err := readAll(r); !slices.Equal(got, []string{"a"}) || !errors.Is(err, broken) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestReadingGoesOnAfterADeadline(t *testing.T) {
	for _, c := range codecs {
		out, in, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		frame := c.Append(nil, []byte("hello"))
		r := codec.NewReader(io.MultiReader(bytes.NewReader(frame[:3]), out), c, 10)
		_ = out.SetReadDeadline(time.Now())
		if _, err := r.Next(); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%s: got %v", c, err)
		}
		_ = out.SetReadDeadline(time.Time{})
		_, _ = in.Write(frame[3:])
		in.Close()
		expect(t, r, "hello")
		out.Close()
	}
}

func BenchmarkNext(b *testing.B) {
	for _, c := range codecs {
		b.Run(string(c), func(b *testing.B) {
			stream := bytes.Repeat(c.Append(nil, []byte("a payload of thirty-two bytes...")), 1<<18)
			r := codec.NewReader(bytes.NewReader(stream), c, 1<<20)
			for b.Loop() {
				if _, err := r.Next(); err != nil {
					r = codec.NewReader(bytes.NewReader(stream), c, 1<<20)
				}
			}
		})
	}
}
