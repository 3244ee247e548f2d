// Package xmldoc turns XML into a document and back, in the shape that Bento gives it.
//
// An element is a key, and a repeated one an array. An attribute's key starts with "-", and text beside attributes or
// children is under "#text".
package xmldoc

import (
	"encoding/xml"

	"github.com/clbanning/mxj/v2"
	"golang.org/x/net/html/charset"
)

// The library takes its settings from globals alone.
func init() {
	mxj.CustomDecoder = &xml.Decoder{Strict: false, CharsetReader: charset.NewReaderLabel}
}

// Parse reads the first element of data. It forgives unquoted attributes, unknown entities and missing end tags.
// With cast, text that reads as a number or a boolean becomes one.
func Parse(data []byte, cast bool) (map[string]any, error) {
	return mxj.NewMapXml(data, cast)
}

// Format writes doc on one line, inside <doc> unless it has a single root. Text is written as it is, not escaped.
func Format(doc map[string]any) ([]byte, error) {
	return mxj.Map(doc).Xml()
}

// FormatIndented is Format with a line for each element.
func FormatIndented(doc map[string]any, indent string) ([]byte, error) {
	return mxj.Map(doc).XmlIndent("", indent)
}
