package scanners_test

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"
)

const avroMarker = "0123456789abcdef"

func avroLong(n int) string { return string(binary.AppendVarint(nil, int64(n))) }

func avroText(text string) string { return avroLong(len(text)) + text }

// avroHeader begins a container of strings. Its map has a block of either form.
func avroHeader(compression string) string {
	pair := avroText("avro.codec") + avroText(compression)
	return "Obj\x01" + avroLong(1) + avroText("avro.schema") + avroText(`"string"`) + avroLong(-1) + avroText(pair) + avroLong(0) + avroMarker
}

func avroBlock(compression string, records ...string) string {
	var plain []byte
	for _, record := range records {
		plain = append(plain, avroText(record)...)
	}
	packed := plain
	switch compression {
	case "deflate":
		var out bytes.Buffer
		w := must(flate.NewWriter(&out, flate.DefaultCompression))
		must(must(w.Write(plain)), w.Close())
		packed = out.Bytes()
	case "snappy": // It is all literals.
		packed = binary.AppendUvarint(nil, uint64(len(plain)))
		for piece := range slices.Chunk(plain, 60) {
			packed = append(append(packed, byte(len(piece)-1)<<2), piece...)
		}
		packed = binary.BigEndian.AppendUint32(packed, crc32.ChecksumIEEE(plain))
	}
	return avroLong(len(records)) + avroText(string(packed)) + avroMarker
}

func TestAvroBelowTheLimitIsTheEngines(t *testing.T) {
	for _, fields := range []string{"codec: avro-ocf", `codec: "avro-ocf:marshaler=json"`} {
		mine, engines := ours(fields), must(enginecodec.DeprecatedCodecFromParsed(parse(fields, nil)))
		for _, compression := range []string{"null", "deflate", "snappy"} {
			file := avroHeader(compression) + avroBlock(compression, "a", "") + avroBlock(compression, strings.Repeat("é", 70))
			if got, err := scan(mine, strings.NewReader(file)); len(got) != 3 || err != nil {
				t.Fatalf("%s, %s: got %q, %v", fields, compression, got, err)
			}
			for size := range len(file) + 1 {
				for _, in := range []string{file[:size], file[:size] + "\x01" + file[min(size+1, len(file)):]} {
					want, wantErr := scan(engines, strings.NewReader(in))
					got, err := scan(mine, iotest.OneByteReader(strings.NewReader(in)))
					// The engine takes some cuts for a clean end.
					if !slices.Equal(got, want) || (err == nil && wantErr != nil) {
						t.Fatalf("%s of %q: got %q, %v; want %q, %v", fields, in, got, err, want, wantErr)
					}
				}
			}
		}
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestLargeAvroBlockIsSkippedUnread(t *testing.T) {
	const huge = 2<<30 - 1
	text := strings.NewReader
	for _, c := range []struct {
		compression string
		block       io.Reader
	}{
		{"null", io.MultiReader(text(avroLong(1)+avroLong(huge)), io.LimitReader(zeros{}, huge), text(avroMarker))},
		{"deflate", text(avroBlock("deflate", strings.Repeat("x", 6<<20)))},
		{"snappy", text(avroLong(1) + avroText(string(binary.AppendUvarint(nil, huge))+"rest of it") + avroMarker)},
	} {
		codec := ours("codec: avro-ocf")
		source := io.MultiReader(text(avroHeader(c.compression)+avroBlock(c.compression, "a")), c.block, text(avroBlock(c.compression, "b")))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, err := scan(codec, source)
		runtime.ReadMemStats(&after)
		skipped := fmt.Sprintf("block 2, of 1 records, was skipped: it is longer than the limit of %d bytes\nhint: raise --max-message", 8*limit)
		if made := after.TotalAlloc - before.TotalAlloc; err != nil || !slices.Equal(got, []string{`"a"`, skipped, `"b"`}) || made > 2<<20 {
			t.Errorf("%s: got %.99q, %v, with %d bytes", c.compression, got, err, made)
		}
	}
}

func TestLargeAvroHeaderIsRefused(t *testing.T) {
	for _, start := range []string{avroLong(1) + avroLong(1<<30), avroLong(1 << 30)} {
		_, err := scan(ours("codec: avro-ocf"), io.MultiReader(strings.NewReader("Obj\x01"+start), bytes.NewReader(make([]byte, 1<<20))))
		if err == nil || !strings.HasPrefix(err.Error(), "the header is longer") {
			t.Errorf("%q: %v", start, err)
		}
	}
}

// FuzzAvroFraming damages what follows a good block, which must still be read.
func FuzzAvroFraming(f *testing.F) {
	f.Add(avroBlock("deflate", "b"))
	f.Add(avroLong(1) + avroLong(1<<62))
	codec := ours("codec: avro-ocf")
	f.Fuzz(func(t *testing.T, rest string) {
		_, _ = scan(codec, strings.NewReader("Obj\x01"+rest))
		if got, _ := scan(codec, strings.NewReader(avroHeader("deflate")+avroBlock("deflate", "a")+rest)); len(got) == 0 || got[0] != `"a"` {
			t.Errorf("got %q", got)
		}
	})
}
