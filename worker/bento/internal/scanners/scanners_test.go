package scanners_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

const limit = 1000

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func environment() *service.Environment {
	env := service.NewEnvironment()
	return must(env, scanners.Register(env, limit))
}

func parse(fields string, env *service.Environment) *service.ParsedConfig {
	return must(service.NewConfigSpec().Fields(enginecodec.DeprecatedCodecFields("lines")...).ParseYAML(fields, env))
}

func ours(fields string) enginecodec.DeprecatedFallbackCodec {
	return must(scanners.FromParsed(parse(fields, environment()), limit))
}

// scan returns a line for each batch and each skipped record, and the error that ended them unless it is io.EOF.
func scan(c enginecodec.DeprecatedFallbackCodec, source io.Reader) (got []string, _ error) {
	details := service.NewScannerSourceDetails()
	details.SetName("x.tgz")
	stream, err := c.Create(io.NopCloser(source), func(context.Context, error) error { return nil }, details)
	for err == nil || scanners.IsSkipped(err) {
		var batch service.MessageBatch
		batch, _, err = stream.NextBatch(context.Background())
		var parts []string
		for _, msg := range batch {
			name, _ := msg.MetaGet("tar_name")
			parts = append(parts, name+string(must(msg.AsBytes())))
		}
		if err == nil {
			got = append(got, strings.Join(parts, "+"))
		} else if scanners.IsSkipped(err) {
			got = append(got, err.Error())
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return got, err
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(must(io.WriteString(w, text)), w.Close())
	return out.String()
}

func archived(files ...string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for i, body := range files {
		must(0, w.WriteHeader(&tar.Header{Name: fmt.Sprint(i), Size: int64(len(body))}))
		must(io.WriteString(w, body))
	}
	must(0, w.Close())
	return out.String()
}

func TestResultsBelowTheLimitAreTheEngines(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(between string, pieces ...string) string {
		var text []string
		for range random.IntN(12) {
			text = append(text, pieces[random.IntN(len(pieces))])
		}
		return strings.Join(text, between)
	}
	text := func() string { return pick("", "a", "12:", "\n", "\r\n", "|", "||", "\xff\xfe", "é") }
	values := func(between string) string {
		return pick(between, `1e3`, `12345678901234567890`, `"<\"]"`, `null`, `{"b": [1.0, {}], "a": 2}`, `[ ]`)
	}
	archive := func() string { return archived(text(), "", text()) }
	for fields, input := range map[string]func() string{
		`scanner: {to_the_end: {}}`: text, `scanner: {chunker: {size: 3}}`: text, `scanner: {tar: {}}`: archive,
		`scanner: {lines: {omit_empty: true}}`: text, `scanner: {lines: {custom_delimiter: "||"}}`: text,
		`scanner: {re_match: {pattern: '(?m)^\d\d:'}}`: text, `scanner: {re_match: {pattern: '\|+'}}`: text, `scanner: {skip_bom: {}}`: text,
		`scanner: {json_documents: {}}`: func() string { return values("\n") + pick("", "", "", " ", "{") },
		`scanner: {json_array: {}}`:     func() string { return "[" + values(", ") + "]\n[" + values(",") + "]" },
		`codec: all-bytes`:              text, `codec: lines`: text, `codec: "delim:|"`: text, `codec: "regex:a"`: text, `codec: "chunker:4"`: text,
		`codec: skipbom/lines/multipart`: text, `codec: tar`: archive,
		`codec: auto`: func() string { return zipped(archive()) }, `codec: tar-gzip`: func() string { return zipped(archive()) },
		`codec: "csv:;"`:    func() string { return "a;b\n" + pick("\n", "1;2", "x;") },
		`codec: gzip/lines`: func() string { return zipped("\xef\xbb\xbf" + text()) },
	} {
		mine, engines := ours(fields), must(enginecodec.DeprecatedCodecFromParsed(parse(fields, nil)))
		for range 100 {
			in := input()
			want, wantErr := scan(engines, strings.NewReader(in))
			got, err := scan(mine, iotest.HalfReader(strings.NewReader(in)))
			if !slices.Equal(got, want) || (err == nil) != (wantErr == nil) {
				t.Fatalf("%s of %q: got %q, %v; want %q, %v", fields, in, got, err, want, wantErr)
			}
		}
	}
}

func skip(record int) string {
	return fmt.Sprintf("record %d was skipped: it is longer than the limit of %d bytes\nhint: raise --max-message", record, limit)
}

func TestLargeRecordIsSkipped(t *testing.T) {
	full, long := strings.Repeat("x", limit), strings.Repeat("x", 100*limit)
	for _, c := range []struct {
		fields, input string
		want          []string
	}{
		{`scanner: {to_the_end: {}}`, full, []string{full}},
		{`scanner: {to_the_end: {}}`, full + "x", []string{skip(1)}},
		{`scanner: {lines: {}}`, "a\n" + long + "\n" + full, []string{"a", skip(2), full}},
		{`scanner: {lines: {custom_delimiter: "<>"}}`, full + "<>" + long + "<>" + full + "x<>b<>" + long, []string{full, skip(2), skip(3), "b", skip(5)}},
		{`scanner: {re_match: {pattern: '(?m)^x'}}`, "xa\n" + long + "\nxb", []string{"xa\n", skip(2), "xb"}},
		{`scanner: {chunker: {size: 100000}}`, long + "a", []string{skip(1), "a"}},
		{`scanner: {tar: {}}`, archived("a", long, full), []string{"0a", skip(2), "2" + full}},
		{`scanner: {json_documents: {}}`, `1 {"a":["\"}` + long + `"]}"` + long + `" 2`, []string{"1", skip(2), skip(3), "2"}},
		{`scanner: {json_array: {}}`, `["` + long + `", 1,[{"` + long + `":1}]] [2]`, []string{skip(1), "1", skip(3), "2"}},
		{`scanner: {switch: [{scanner: {skip_bom: {}}}]}`, long, []string{skip(1)}},
		{`scanner: {decompress: {algorithm: gzip}}`, zipped(long), []string{skip(1)}},
		{`codec: gzip/all-bytes`, zipped(long), []string{skip(1)}},
		{`codec: auto`, zipped(archived(long, "a")), []string{skip(1), "a"}},
		{`codec: lines/multipart`, "a\nb\n\nc\n" + long + "\nd\n\ne\n", []string{"a+b", skip(2), "e"}},
	} {
		for _, source := range []io.Reader{strings.NewReader(c.input), iotest.DataErrReader(strings.NewReader(c.input))} {
			got, err := scan(ours(c.fields), source)
			if err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%s: got %.99q, %v", c.fields, got, err)
			}
		}
	}
}

// watched is a long run of one text, which notes the most memory that was in use while it was read.
type watched struct {
	text       string
	read, peak uint64
}

func (w *watched) Read(p []byte) (int, error) {
	const step = 4 << 20
	n := copy(p, bytes.Repeat([]byte(w.text), len(p)/len(w.text)+1))
	w.read += uint64(n)
	if w.read%step < uint64(n) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		w.peak = max(w.peak, stats.HeapAlloc)
	}
	if w.read > 4*step {
		return n, io.EOF
	}
	return n, nil
}

func TestEndlessRecordIsNotHeld(t *testing.T) {
	for fields, start := range map[string]string{
		`scanner: {to_the_end: {}}`: "", `scanner: {csv: {}}`: "a\n\"", `scanner: {csv: {parse_header_row: false}}`: "",
		`scanner: {json_documents: {}}`: `"`, `scanner: {json_array: {}}`: `["`, `scanner: {re_match: {pattern: "y"}}`: "",
		`scanner: {chunker: {size: 1000000000}}`: "", `codec: "delim:y"`: "", `codec: lines`: "", `codec: "csv-safe"`: "a\n", `codec: "csv:;"`: "",
		`codec: "chunker:900/multipart"`: "",
	} {
		source, c := &watched{text: "x"}, ours(fields)
		var before runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		got, err := scan(c, io.MultiReader(strings.NewReader(start), source))
		if source.peak > before.HeapAlloc+2<<20 || (err == nil && len(got) == 0) {
			t.Errorf("%s: held %d bytes more, and got %.99q, %v", fields, source.peak-before.HeapAlloc, got, err)
		}
	}
}

func TestRecordThatAnErrorCutsShortIsNotReturned(t *testing.T) {
	cut := errors.New("cut")
	for fields, input := range map[string]string{
		`scanner: {lines: {}}`: "1\n2", `scanner: {lines: {custom_delimiter: ","}}`: "1,2", `scanner: {re_match: {pattern: '\d'}}`: "12",
		`scanner: {json_documents: {}}`: "1 2", `scanner: {json_array: {}}`: "[1,2", `scanner: {chunker: {size: 2}}`: "112",
		`scanner: {csv: {}}`: "a,b\n1,1\n2,2", `codec: lines/multipart`: "1\n\n2\n", `codec: skipbom/lines`: "1\n2",
	} {
		got, err := scan(ours(fields), io.MultiReader(strings.NewReader(input), iotest.ErrReader(cut)))
		if len(got) != 1 || !errors.Is(err, cut) {
			t.Errorf("%s: got %q, %v", fields, got, err)
		}
	}
}

// FuzzJSONIsSkippedToItsEnd puts a value that is too large, and holds the fuzzer's, between two others.
func FuzzJSONIsSkippedToItsEnd(f *testing.F) {
	f.Add(`"\\"`)
	f.Add(`{"]\"":[-1e3,"}"]}`)
	documents, array, long := ours(`scanner: {json_documents: {}}`), ours(`scanner: {json_array: {}}`), strings.Repeat("x", 20*limit)
	f.Fuzz(func(t *testing.T, value string) {
		large := `[` + value + `,"` + long + `",` + value + `]`
		gotDocuments, _ := scan(documents, strings.NewReader("1 "+large+"2"))
		gotArray, _ := scan(array, strings.NewReader("[1,"+large+",2]"))
		want := []string{"1", skip(2), "2"}
		if json.Valid([]byte(value)) && len(value) < limit && (!slices.Equal(gotDocuments, want) || !slices.Equal(gotArray, want)) {
			t.Errorf("got %q and %q", gotDocuments, gotArray)
		}
	})
}
