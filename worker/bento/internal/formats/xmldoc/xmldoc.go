// Package xmldoc turns XML into a document and back, in the shape that Bento gives it.
//
// An element is a key, and a repeated one an array. An attribute's key starts with "-", and text beside attributes or
// children is under "#text".
package xmldoc

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"math"
	"strconv"

	"github.com/clbanning/mxj/v2"
	"golang.org/x/net/html/charset"
)

// maxDepth is that of encoding/json.
const maxDepth = 10_000

// The library takes its settings from globals alone.
func init() {
	mxj.CustomDecoder = &xml.Decoder{Strict: false, CharsetReader: charset.NewReaderLabel}
}

// Parse reads the first element of data. It forgives unquoted attributes, unknown entities and missing end tags.
// With cast, text that reads as a number or a boolean becomes one.
func Parse(data []byte, cast bool) (map[string]any, error) {
	if isTooDeep(data) {
		return nil, fmt.Errorf("its elements nest more than %d deep", maxDepth)
	}
	document, err := mxj.NewMapXml(data)
	if cast {
		castAll(map[string]any(document))
	}
	return document, err
}

// isTooDeep looks ahead of the library, which nests until the stack overflows. It leaves any other fault to that.
func isTooDeep(data []byte) bool {
	if bytes.Count(data, []byte("<")) <= maxDepth {
		return false
	}
	decoder := xml.NewDecoder(bytes.NewReader(data))
	decoder.Strict, decoder.CharsetReader = mxj.CustomDecoder.Strict, mxj.CustomDecoder.CharsetReader
	for depth := 0; depth <= maxDepth; {
		token, err := decoder.Token()
		switch token.(type) {
		case xml.StartElement:
			depth++
		case xml.EndElement:
			depth--
		}
		if _, ends := token.(xml.EndElement); err != nil || (ends && depth == 0) {
			return false
		}
	}
	return true
}

// castAll works in place. The library's own cast makes a number of "Infinity", which JSON cannot hold.
func castAll(value any) any {
	switch value := value.(type) {
	case string:
		if number, err := strconv.ParseFloat(value, 64); err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
			return number
		} else if truth, err := strconv.ParseBool(value); err == nil {
			return truth
		}
	case []any:
		for i, element := range value {
			value[i] = castAll(element)
		}
	case map[string]any:
		for key, field := range value {
			value[key] = castAll(field)
		}
	}
	return value
}

// Format writes doc on one line, inside <doc> unless it has a single root. Text is written as it is, not escaped.
func Format(doc map[string]any) ([]byte, error) {
	return mxj.Map(doc).Xml()
}

// FormatIndented is Format with a line for each element.
func FormatIndented(doc map[string]any, indent string) ([]byte, error) {
	return mxj.Map(doc).XmlIndent("", indent)
}
