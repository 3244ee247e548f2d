package xmldoc

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for _, c := range []struct {
		xml  string
		cast bool
		want string
	}{
		{`<a x="1">t<b>1</b><b/><c> s </c></a>`, false, `{"a":{"#text":"t","-x":"1","b":["1",""],"c":"s"}}`},
		{`<a x=1><b>1e3</b><b>NaN</b><b>TRUE</b></a>`, true, `{"a":{"-x":1,"b":[1000,"NaN",true]}}`},
		{`<a x="+Inf"><b>Infinity</b><b>1e999</b><b>f</b><b>0</b></a>`, true, `{"a":{"-x":"+Inf","b":["Infinity","1e999",false,0]}}`},
		{`<n:a xmlns:n="u"><n:b>1</n:b></n:a>`, false, `{"a":{"-n":"u","b":"1"}}`},
		{"<?xml version=\"1.0\" encoding=\"ISO-8859-1\"?><a>\xe9</a>", false, `{"a":"é"}`},
		{`<a><b></a>`, false, `{"a":{"b":""}}`},
	} {
		doc, err := Parse([]byte(c.xml), c.cast)
		got, _ := json.Marshal(doc)
		if err != nil || string(got) != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.xml, got, err, c.want)
		}
	}
	for _, bad := range []string{"", "text", "<a>", `<?xml version="1.0" encoding="none"?><a/>`} {
		if doc, err := Parse([]byte(bad), false); err == nil {
			t.Errorf("%q: got %v, want an error", bad, doc)
		}
	}
}

func TestParseBoundsDepthAndNotLength(t *testing.T) {
	const many = 20_000
	for text, isDeep := range map[string]bool{
		"<r>" + strings.Repeat("<a>", many) + "</r>":             true,
		"<r>" + strings.Repeat("<a><!--</a>-->", many) + "</r>":  true,
		"<r>" + strings.Repeat("<a><br></a><b/>", many) + "</r>": false,
		"<r/>" + strings.Repeat("<a>", many):                     false,
	} {
		if _, err := Parse([]byte(text), false); (err != nil) != isDeep {
			t.Errorf("%.30s: got %v", text, err)
		}
	}
}

func TestFormat(t *testing.T) {
	got, err := Format(map[string]any{"a": map[string]any{"-x": "1", "c": []any{json.Number("2.5"), nil, true}}})
	if want := `<a x="1"><c>2.5</c><c/><c>true</c></a>`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	got, err = FormatIndented(map[string]any{"a": "x", "b": int64(1)}, " ")
	if want := "<doc>\n <a>x</a>\n <b>1</b>\n</doc>"; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
