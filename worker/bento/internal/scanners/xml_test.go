package scanners_test

import (
	"encoding/xml"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestXMLDocuments(t *testing.T) {
	long := strings.Repeat("x", 10*limit)
	const passed = "record 2 was skipped"
	for text, want := range map[string][]string{
		"":                   nil,
		"\ufeff<!-- c -->\n": nil,
		"\ufeff<?xml version=\"1.0\"?>\r\n<a id=\"1\">5</a>\r\n<b><c>x &amp; y</c></b> stray <d/>\r\n": {`{"a":{"#text":5,"-id":1}}`, `{"b":{"c":"x & y"}}`, `{"d":""}`},
		`<a t="/>"><a/><a><!-- </a> --><![CDATA[</a>]]]></a></a ><b/>`:                                 {`{"a":{"-t":"/>","a":["","</a>]"]}}`, `{"b":""}`},
		`<!DOCTYPE a [<!-- it's --><!ENTITY e "<b>">]><a/><b/>`:                                        {`{"a":""}`, `{"b":""}`},
		`<a x=1>&nbsp;<br></a><n:b xmlns:n="u"/>`:                                                      {`{"a":{"#text":"&nbsp;","-x":1,"br":""}}`, `{"b":{"-n":"u"}}`},
		"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a><b/>":                                   {`{"a":"é"}`, `{"b":""}`},
		"<a/><b>" + long + "</b><c/>":                                                                  {`{"a":""}`, passed, `{"c":""}`},
		"<a/><b t='" + long + "'><!--" + long + "--></b><c/>":                                          {`{"a":""}`, passed, `{"c":""}`},
		"<a/><b><c>": {`{"a":""}`, "unexpected EOF"},
		"<a/><b":     {`{"a":""}`, "unexpected EOF"},
		`{"a":1}`:    {"it has text, and no XML element"},
	} {
		got, err := scan(ours("scanner: {xml_documents: {operator: to_json, cast: true}}"), iotest.OneByteReader(strings.NewReader(text)))
		if err != nil {
			got = append(got, err.Error())
		}
		for i := range max(len(got), len(want)) {
			if len(got) != len(want) || !strings.HasPrefix(got[i], want[i]) {
				t.Errorf("%.80q\n got %q\nwant %q", text, got, want)
				break
			}
		}
	}
}

// rootsOf counts the root elements of text that is well formed and has no directive, as the standard decoder sees them.
func rootsOf(text string) (roots int, ok bool) {
	for decoder := xml.NewDecoder(strings.NewReader(text)); ; {
		token, err := decoder.Token()
		if _, isDirective := token.(xml.Directive); err != nil || isDirective {
			return roots, errors.Is(err, io.EOF)
		}
		if _, starts := token.(xml.StartElement); starts {
			roots++
			if decoder.Skip() != nil {
				return roots, false
			}
		}
	}
}

func FuzzXMLDocuments(f *testing.F) {
	f.Add(`<?p ?><a t='">'><a/><!-- - --><![CDATA[<a>]]></a> <b></b >`)
	codec := ours("scanner: {xml_documents: {operator: to_json}}")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := scan(codec, strings.NewReader(text))
		if roots, ok := rootsOf(text); ok && roots > 0 && err == nil && len(got) != roots {
			t.Errorf("got %q, want %d documents", got, roots)
		}
	})
}
