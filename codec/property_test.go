package codec_test

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/codec"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line, parsed later, can override it
	os.Exit(m.Run())
}

// splitReader returns its data in reads of the given sizes, in rotation, with
// io.EOF alongside the last bytes.
type splitReader struct {
	data  []byte
	sizes []int
	reads int
}

func splitInto(data []byte, sizes ...int) *splitReader { return &splitReader{data: data, sizes: sizes} }

func (s *splitReader) Read(b []byte) (int, error) {
	n := copy(b[:min(len(b), s.sizes[s.reads%len(s.sizes)])], s.data)
	s.data = s.data[n:]
	s.reads++
	if len(s.data) == 0 {
		return n, io.EOF
	}
	return n, nil
}

// refused stands for a line over the limit in the result of readAll.
const refused = "\nrefused"

func readAll(r *codec.Reader) (payloads []string, err error) {
	for {
		payload, err := r.Next()
		if tooLarge, ok := errors.AsType[*codec.TooLargeError](err); ok && tooLarge.Codec == codec.Lines {
			payload = []byte(refused)
		} else if err != nil {
			return payloads, err
		}
		payloads = append(payloads, string(payload))
	}
}

func TestPayloadsSurviveAnySplitAndLaterReads(t *testing.T) {
	const limit = 200_000
	noise := make([]byte, 2*limit)
	random := rand.New(rand.NewPCG(1, 1))
	for i := range noise {
		noise[i] = byte(' ' + random.IntN(224))
	}
	size := rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(60_000, 70_000), rapid.IntRange(limit-80_000, limit+20_000))
	rapid.Check(t, func(t *rapid.T) {
		c := rapid.SampledFrom(codecs).Draw(t, "codec")
		var stream []byte
		var sent, got [][]byte
		var ends []int64
		for i, n := range rapid.SliceOfN(size, 0, 20).Draw(t, "sizes") {
			if c != codec.Lines {
				n = min(n, limit)
			}
			sent = append(sent, noise[i:i+n])
			stream = c.Append(stream, sent[i])
			ends = append(ends, int64(len(stream)))
		}
		src := splitInto(stream, rapid.SliceOfN(rapid.IntRange(1, 300_000), 1, 8).Draw(t, "splits")...)
		r := codec.NewReader(src, c, limit)
		for i := range sent {
			ready, reads := r.Ready(), src.reads
			payload, err := r.Next()
			got = append(got, payload)
			switch {
			case ready != (src.reads == reads):
				t.Fatalf("payload %d: Ready was %v, and Next made %d reads", i, ready, src.reads-reads)
			case (err != nil) != (len(sent[i]) > limit):
				t.Fatalf("payload %d of %d bytes: error %v", i, len(sent[i]), err)
			case err != nil:
				sent[i] = nil
			case cap(payload) != len(payload):
				t.Fatalf("payload %d has spare capacity", i)
			case r.Offset() != ends[i] || !bytes.Equal(r.Buffered(), stream[ends[i]:len(stream)-len(src.data)]):
				t.Fatalf("payload %d: offset %d with %d bytes buffered, want offset %d", i, r.Offset(), len(r.Buffered()), ends[i])
			}
		}
		if _, err := r.Next(); !errors.Is(err, io.EOF) || !slices.EqualFunc(got, sent, bytes.Equal) {
			t.Fatalf("payloads differ, or the end is not clean: %v", err)
		}
	})
}

func FuzzLines(f *testing.F) {
	f.Add("\ufeffa\r\n\ntoo long\nlast\r", uint8(4), uint8(0))
	f.Fuzz(func(t *testing.T, input string, limit, split uint8) {
		var want []string
		for line := range strings.Lines(strings.TrimPrefix(input, "\ufeff")) {
			if whole, ok := strings.CutSuffix(line, "\n"); ok {
				line = strings.TrimSuffix(whole, "\r")
			}
			if len(line) > int(limit) {
				line = refused
			}
			want = append(want, line)
		}
		r := codec.NewReader(splitInto([]byte(input), int(split)+1), codec.Lines, int(limit))
		r.SkipBOM()
		if got, err := readAll(r); !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}

func FuzzLengthPrefixed(f *testing.F) {
	fuzzBinary(f, codec.LengthPrefixed, "\x00\x00\x00\x01\n\x00\x00\x00\x00text")
}

func FuzzNetstring(f *testing.F) {
	fuzzBinary(f, codec.Netstring, "2:\r\n,0:,01:b,9223372036854775807:")
}

func fuzzBinary(f *testing.F, c codec.Codec, seed string) {
	f.Add([]byte(seed), uint8(10), uint8(0))
	f.Fuzz(func(t *testing.T, input []byte, limit, split uint8) {
		want, _ := readAll(codec.NewReader(bytes.NewReader(input), c, int(limit)))
		r := codec.NewReader(splitInto(input, int(split)+1), c, int(limit))
		got, err := readAll(r)
		if !slices.Equal(got, want) || errors.Is(err, io.EOF) != (r.Offset() == int64(len(input))) {
			t.Fatalf("got %q, %v at offset %d; in one read %q", got, err, r.Offset(), want)
		}
		for _, payload := range got {
			_, after, found := bytes.Cut(input, c.Append(nil, []byte(payload)))
			if !found || len(payload) > int(limit) {
				t.Fatalf("payload %q is over the limit or not in the input", payload)
			}
			input = after
		}
	})
}
