package csvrows_test

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/gearbox-project/gearbox/worker/bento/internal/csvrows"
)

// outcomes returns each row's JSON, "bad: " and its error, or "stop: " and the error that ended the text.
func outcomes(text io.Reader, options csvrows.Options) (all []string) {
	options.MaxRow, options.DelimiterField = cmp.Or(options.MaxRow, 1<<20), "delimiter"
	rows := csvrows.NewReader(text, options)
	for {
		row, err := rows.Next()
		wrong, _ := errors.AsType[*csvrows.Error](err)
		switch {
		case errors.Is(err, io.EOF):
			return all
		case wrong != nil && wrong.Skipped:
			all = append(all, "skipped: "+err.Error())
		case err != nil:
			return append(all, "stop: "+err.Error())
		case row.Bad != nil:
			all = append(all, fmt.Sprintf("bad: %v\n<%s>", row.Bad, row.Text))
		default:
			value, _ := json.Marshal(row.Value)
			all = append(all, string(value))
		}
	}
}

// matches reports whether text is pattern, in which * stands for anything.
func matches(text, pattern string) bool {
	parts := strings.Split(pattern, "*")
	rest, ok := strings.CutPrefix(text, parts[0])
	for i := 1; ok && i < len(parts); i++ {
		_, rest, ok = strings.Cut(rest, parts[i])
	}
	return ok && (len(parts) > 1 || rest == "")
}

func TestReading(t *testing.T) {
	const a, c = `{"n":"1","s":"a"}`, `{"n":"3","s":"c"}`
	named, arrays := csvrows.Options{Header: true}, csvrows.Options{}
	lazy := csvrows.Options{Header: true, LazyQuotes: true}
	utf16 := func(bom unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String("s,n\na,1\n")
		return text
	}
	want := func(outcomes ...string) []string { return outcomes }
	for name, test := range map[string]struct {
		options csvrows.Options
		text    string
		want    []string
	}{
		"nothing":          {named, "", nil},
		"only a header":    {named, "s,n\n", nil},
		"BOM and CRLF":     {named, "\ufeff\"s\",n\r\na,1\r\nc,3", want(a, c)},
		"CR":               {named, "s,n\ra,1\r\"b\r\"\rc,3\r", want(a, "bad: line 3*", c)},
		"CR CR LF":         {named, "s,n\r\r\na,1\r\r\nc,3\r\r\n", want(a, c)},
		"CR as data":       {named, "s,n\na\rb,1\n", want(`{"n":"1","s":"a\rb"}`)},
		"UTF-16":           {named, utf16(unicode.UseBOM), want(a)},
		"quoted":           {named, "s,n\n\"a,\r\n\"\"\",\"\"\nb\n", want(`{"n":"","s":"a,\n\""}`, "bad: line 4*")},
		"wide delimiter":   {csvrows.Options{Header: true, Delimiter: '§'}, "s§n\n©§1\n", want(`{"n":"1","s":"©"}`)},
		"empty rows":       {named, ",\n \ns,n\n\na,1\n,,,\n\"\",\"\"\n \t\nc,3\n", want(a, c)},
		"empty columns":    {named, ",s,,n,,\n,a,,1,,\n,c,,3\n", want(a, c)},
		"trailing commas":  {named, "s,n\na,1,\nc,3,\n", want(a, c)},
		"index column":     {named, ",s,n\n0,a,1\n", want(`{"":"0","n":"1","s":"a"}`)},
		"one column":       {named, "tags\na;b\nc|d\n", want(`{"tags":"a;b"}`, `{"tags":"c|d"}`)},
		"one odd name":     {named, "a|b\nx\n", want(`{"a|b":"x"}`)},
		"one quoted name":  {named, "\"a;b\"\n1;2\n", want(`{"a;b":"1;2"}`)},
		"chosen delimiter": {csvrows.Options{Header: true, Delimiter: ';'}, "s;n, net\na;1,5\n", want(`{"n, net":"1,5","s":"a"}`)},
		"arrays":           {arrays, "a,,1\nb\nc,2|3,\n", want(`["a","","1"]`, "bad: line 2*", `["c","2|3",""]`)},
		"ragged arrays":    {csvrows.Options{AnyWidth: true}, "a,1\nb\n", want(`["a","1"]`, `["b"]`)},
		"lazy quotes":      {lazy, "s,n\n5\" x,\"a\"b\"\n", want(`{"n":"a\"b","s":"5\" x"}`)},

		"short row":         {named, "s,n\na,1\nb\nc,3\n", want(a, "bad: line 3*hint: *continue_on_error*<b>", c)},
		"long first row":    {named, "s,n\nb,2,x\na,1\n", want("bad: line 2*quote*<b,2,x>", a)},
		"pushed-on row":     {named, "s,n\na,1\nb,x,\nc,3\n", want(a, "bad: line 3*", c)},
		"unnamed value":     {named, "s,,n\na,,1\nb,x,2\n", want(a, "bad: line 3: column 2*")},
		"comma in a column": {named, "s\nb,x\na\n", want("bad: line 2*", `{"s":"a"}`)},
		"stray quotes":      {named, "s,n\n5\" x,1\n\"b\"x,\"2\n\"\nc,3\n", want("bad: line 2*lazy_quotes*", "bad: line 3*", c)},
		"row not UTF-8":     {named, "s,n\nM\xfcller,2\nc,3\n", want("bad: line 2*UTF-8*<M\xfcller,2>", c)},
		"long row":          {csvrows.Options{Header: true, MaxRow: 3}, "s,n\na,1\n\"bb\nb,2\n\",2\nb,22\nc,3\n", want(a, "skipped: line 3*", "skipped: line 6*", c)},

		"semicolons":             {named, "s;n\na;1\n", want(`stop: line 1*delimiter: ";"`)},
		"quoted semicolons":      {named, "\"s\";\"n\"\n\"a\";\"1\"\n", want(`stop: line 1*delimiter: ";"`)},
		"decimal commas":         {named, "s;n, net\na;1,5\n", want(`stop: line 1*delimiter: ";"`)},
		"tabs":                   {arrays, "a\t1\nc\t3\n", want(`stop: line 1*delimiter: "\t"`)},
		"commas after all":       {csvrows.Options{Header: true, Delimiter: ';'}, "s,n\na,1\n", want(`stop: line 1*delimiter: ","`)},
		"sep line":               {named, "sep=;\ns;n\na;1\n", want("stop: line 1*remove this line")},
		"title":                  {named, "\nReport\ns,n\na,1\n", want("stop: line 2*title")},
		"padded title":           {named, "Report,\n,\ns,n\na,1\n", want("stop: line 1*title")},
		"two titles":             {named, "Report\nof today\ns,n\na,1\n", want("stop: line 1*title")},
		"title with a date":      {named, "Report,today\ns,n,x\na,1,2\n", want("stop: line 1*title")},
		"repeated name":          {named, "s,n,s\na,1,b\n", want("stop: line 1*column 3*column 1*rename")},
		"header not UTF-8":       {named, "\xfc,n\na,1\n", want("stop: line 1*UTF-8")},
		"bare UTF-16":            {named, utf16(unicode.IgnoreBOM), want("stop: line 1*UTF-8")},
		"open quote":             {named, "s,n\na,1\nb,\"2\nc,3\n", want(a, "stop: line 3*quote")},
		"lazy open quote":        {lazy, "s,n\na,1\nb,\"2\nc,3\n", want(a, "stop: line 3*quote")},
		"lazy past a line":       {lazy, "s,n\na,1\n\"5\" x,2\nb,2\nc,\"3\"\n", want(a, "stop: line 3*quote")},
		"lazily closed by a row": {lazy, "s,n\nb,\"2\nc,3\n\"d\",4\n", want("stop: line 2*quote")},
		"lazy, then lines":       {lazy, "s,n\n\"a\"b\",\"1\n2\"\n", want(`{"n":"1\n2","s":"a\"b"}`)},
		"lazy is no cure":        {named, "s,n\nb,\"5\" x\nc,3\n", want("bad: line 2*pipe\"\n<b,", c)},
		"half a character":       {named, utf16(unicode.UseBOM) + "\x3d\xd8,\x002\x00\n\x00\x3d\xd8\x00\xde,\x00\xfd\xff\n\x00c\x00,\x003", want(a, "bad: line 3*UTF-16*hint: ", "{\"n\":\"\ufffd\",\"s\":\"\U0001f600\"}", "bad: line 5*UTF-16")},
		"half a name":            {named, "\xfe\xff\x00s\xde\x00\x00\n\x00a", want("stop: line 1*UTF-16")},
		"title, semicolons":      {named, "Report\ns;n\na;1\n", want(`stop: line 1*title*delimiter: ";"*delimiter: ","`)},
		"titles, tabs":           {named, "\"Report\"\nof today\ns\tn\na\t1\n", want(`stop: line 1*title*delimiter: "\t"`)},
		"chosen one column":      {csvrows.Options{Header: true, Delimiter: ','}, "s\na;b\nc;d\n", want(`{"s":"a;b"}`, `{"s":"c;d"}`)},
		"closed by a row":        {named, "s,n\nb,\"2\nc,3\n\"d\",4\ne,5\n", want("stop: line 2*quote")},
	} {
		t.Run(name, func(t *testing.T) {
			if got := outcomes(strings.NewReader(test.text), test.options); !slices.EqualFunc(got, test.want, matches) {
				t.Errorf("got  %q\nwant %q", got, test.want)
			}
		})
	}
}

func TestRowDoesNotWaitForTheNext(t *testing.T) {
	for _, text := range []string{"s,n\na,1\n", "s,n\r\na,1\r\n", "s,n\ra,1\r"} {
		source, sink := io.Pipe()
		go func() { _, _ = io.WriteString(sink, text) }()
		if row, err := csvrows.NewReader(source, csvrows.Options{Header: true, MaxRow: 10}).Next(); err != nil || row.Text != "a,1" {
			t.Errorf("%q: got %+v, %v", text, row, err)
		}
	}
}

func TestReadErrorDoesNotEndARow(t *testing.T) {
	got := outcomes(io.MultiReader(strings.NewReader("n\n1\n12"), iotest.ErrReader(io.ErrUnexpectedEOF)), csvrows.Options{Header: true})
	if want := []string{`{"n":"1"}`, "stop: unexpected EOF"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestOpenQuoteHoldsNoMoreThanTheLimit(t *testing.T) {
	text := strings.NewReader("n\n\"" + strings.Repeat("row\n", 2<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := outcomes(text, csvrows.Options{Header: true, MaxRow: 4096})
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 1<<20 || len(got) != 1 || !matches(got[0], "stop: line 2*") {
		t.Errorf("allocated %d bytes, and got %q", used, got)
	}
}

var seeds = []string{"a,b\n1,2\n", "a,b\r\n\"1\r\n\"\"\",2", "a\r1\r", "a;b\n1;2\n", "T,,\n,,\na,b\n1\"2,\"3\"4\n\"", "\xff\xfea\x00", "a\n\xfc\n"}

func FuzzRowsAreThoseOfEncodingCSV(f *testing.F) {
	for _, seed := range seeds {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, text string, lazy bool) {
		text = "x\n" + text // Never a byte order mark.
		options := csvrows.Options{Delimiter: ',', AnyWidth: true, LazyQuotes: lazy}
		got := outcomes(strings.NewReader(text), options)
		if split := outcomes(iotest.OneByteReader(strings.NewReader(text)), options); !slices.Equal(got, split) {
			t.Fatalf("read whole: %q; a byte at a time: %q", got, split)
		}
		if !utf8.ValidString(text) || strings.Contains(text, "\r\r") || strings.HasSuffix(text, "\r") {
			return
		}
		standard := csv.NewReader(strings.NewReader(text))
		standard.FieldsPerRecord, standard.LazyQuotes = -1, lazy
		want, err := standard.ReadAll()
		want = slices.DeleteFunc(want, func(row []string) bool { return strings.Trim(strings.Join(row, ""), " \t") == "" })
		var rows [][]string
		for _, outcome := range got {
			var row []string
			if json.Unmarshal([]byte(outcome), &row) == nil {
				rows = append(rows, row)
			}
		}
		refused := len(rows) < len(got)
		if (err != nil && !refused) || (err == nil && refused && !lazy) || (!refused && !slices.EqualFunc(rows, want, slices.Equal)) {
			t.Errorf("got %q; encoding/csv: %q, %v", got, want, err)
		}
	})
}

func FuzzJSONIsThatOfTheValue(f *testing.F) {
	for _, seed := range append(seeds, ",b,a\u2028\n0,<\t>,\\é\n ,1\r\n1,2,3,4\n") {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, text string, header bool) {
		options := csvrows.Options{Header: header, MaxRow: 64}
		values, texts := csvrows.NewReader(strings.NewReader(text), options), csvrows.NewReader(strings.NewReader(text), options)
		for row, err := values.Next(); err == nil; row, err = values.Next() {
			var want bytes.Buffer
			if row.Value != nil {
				encoder := json.NewEncoder(&want)
				encoder.SetEscapeHTML(false)
				_ = encoder.Encode(row.Value)
			}
			got, _ := texts.NextJSON(nil)
			if string(got.JSON) != strings.TrimSuffix(want.String(), "\n") {
				t.Fatalf("%q became %s, want %s", row.Text, got.JSON, &want)
			}
		}
	})
}

func FuzzObjectHoldsEveryValueOfItsRow(f *testing.F) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		rows := csvrows.NewReader(bytes.NewReader(text), csvrows.Options{Header: true, MaxRow: 64})
		for row, err := rows.Next(); err == nil; row, err = rows.Next() {
			if row.Bad != nil || strings.Contains(row.Text, "\r") {
				continue
			}
			fields, err := csv.NewReader(strings.NewReader(row.Text)).Read()
			if err != nil {
				t.Fatalf("%q became %q: %v", row.Text, row.Value, err)
			}
			for _, value := range row.Value.(map[string]any) {
				i := slices.Index(fields, value.(string))
				if i < 0 {
					t.Fatalf("%q became %q", row.Text, row.Value)
				}
				fields[i] = ""
			}
			if strings.Trim(strings.Join(fields, ""), " \t") != "" {
				t.Fatalf("%q became %q", row.Text, row.Value)
			}
		}
	})
}
