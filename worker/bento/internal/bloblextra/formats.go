package bloblextra

import (
	"errors"
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/bloblang"

	"github.com/gearbox-project/gearbox/worker/bento/internal/formats/msgpackdoc"
	"github.com/gearbox-project/gearbox/worker/bento/internal/formats/xmldoc"
)

func registerFormats(r registry) {
	r.method("parse_xml", describe("Reads XML as a document.", bloblang.NewBoolParam("cast").Default(false)), newParseXML)
	r.method("format_xml", describe("Writes an object as XML.",
		bloblang.NewStringParam("indent").Default("    "), bloblang.NewBoolParam("no_indent").Default(false)), newFormatXML)
	r.method("parse_msgpack", describe("Reads MessagePack as a document."), func(*bloblang.ParsedParams) (bloblang.Method, error) {
		return bloblang.BytesMethod(msgpackdoc.Parse), nil
	})
	r.method("format_msgpack", describe("Writes a document as MessagePack."), func(*bloblang.ParsedParams) (bloblang.Method, error) {
		return func(document any) (any, error) { return msgpackdoc.Format(document) }, nil
	})
}

func newParseXML(args *bloblang.ParsedParams) (bloblang.Method, error) {
	cast, err := args.GetBool("cast")
	return bloblang.BytesMethod(func(data []byte) (any, error) {
		document, err := xmldoc.Parse(data, cast)
		if err != nil {
			return nil, fmt.Errorf("bad XML: %w", err)
		}
		return document, nil
	}), err
}

func newFormatXML(args *bloblang.ParsedParams) (bloblang.Method, error) {
	indent, indentErr := args.GetString("indent")
	oneLine, oneLineErr := args.GetBool("no_indent")
	return bloblang.ObjectMethod(func(document map[string]any) (any, error) {
		if oneLine {
			return xmldoc.Format(document)
		}
		return xmldoc.FormatIndented(document, indent)
	}), errors.Join(indentErr, oneLineErr)
}
