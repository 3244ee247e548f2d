package scanners

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/formats/xmldoc"
)

func xmlSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(service.NewStringEnumField("operator", "to_json"), service.NewBoolField("cast").Default(false))
}

func newXMLScanner(conf *service.ParsedConfig, limit int) (service.BatchScannerCreator, error) {
	cast, err := conf.FieldBool("cast")
	return format(func(source io.Reader, _ string) (records, error) {
		documents := &xmlDocuments{source: bufio.NewReader(source), limit: limit}
		return func(context.Context) (service.MessageBatch, error) {
			text, err := documents.next()
			if err != nil {
				return nil, err
			}
			document, err := xmldoc.Parse(text, cast)
			if err != nil {
				return nil, unfinished(err)
			}
			return structured(document), nil
		}, nil
	}), err
}

var errNotXML = errors.New("it has text, and no XML element")

// xmlDocuments finds where each root element ends. A decoder could not get past one that is too large to hold.
type xmlDocuments struct {
	source *bufio.Reader
	limit  int
	// text is the document so far, cut off just past the limit.
	text           []byte
	hadRoot, stray bool
}

// next returns a root element with its prolog, until the next call.
func (d *xmlDocuments) next() ([]byte, error) {
	d.text = d.text[:0]
	// Only elements of the root's name are counted, since the parser forgives the others a missing end tag.
	var root string
	for depth := 0; root == "" || depth > 0; {
		err := d.toMarkup(root != "")
		if err != nil {
			return nil, err
		}
		name, change, err := d.markup()
		if err != nil {
			return nil, unfinished(err)
		}
		if root == "" {
			root = name
		}
		if name == root {
			depth += change
		}
	}
	d.hadRoot = true
	if len(d.text) > d.limit {
		return nil, skipped(d.limit)
	}
	return d.text, nil
}

func (d *xmlDocuments) keep(text ...byte) {
	d.text = append(d.text, text[:min(len(text), d.limit+1-len(d.text))]...)
}

// toMarkup reads through the next "<". Text outside a root is passed over.
func (d *xmlDocuments) toMarkup(inRoot bool) error {
	for {
		text, err := d.source.ReadSlice('<')
		if inRoot {
			d.keep(text...)
		} else if len(bytes.Trim(text, "< \t\r\n\ufeff")) > 0 {
			d.stray = true
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case inRoot:
			return unfinished(err)
		case err == nil:
			d.keep('<')
		case errors.Is(err, io.EOF) && d.stray && !d.hadRoot:
			return errNotXML
		}
		return err
	}
}

// markup reads what follows a "<". Of a tag it returns the name, and 1 if that opens an element or -1 if it closes one.
func (d *xmlDocuments) markup() (name string, change int, err error) {
	switch {
	case d.accept("!--"):
		return "", 0, d.through("-->")
	case d.accept("![CDATA["):
		return "", 0, d.through("]]>")
	case d.accept("?"):
		return "", 0, d.through("?>")
	case d.accept("!"):
		// The parser has no use for a DOCTYPE. It ends here at its "[", and the declarations in it are markup of their own.
		start := max(0, len(d.text)-len("<!"))
		isWhole := len(d.text) <= d.limit
		_, _, err = d.tag('[')
		if isWhole {
			d.text = d.text[:start]
		}
		return "", 0, err
	case d.accept("/"):
		name, _, err = d.tag('>')
		return name, -1, err
	}
	name, last, err := d.tag('>')
	if last == '/' {
		return name, 0, err
	}
	return name, 1, err
}

// accept reads prefix if that comes next. It waits for no byte beyond the first that differs.
func (d *xmlDocuments) accept(prefix string) bool {
	for i := range len(prefix) {
		if ahead, _ := d.source.Peek(i + 1); string(ahead) != prefix[:i+1] {
			return false
		}
	}
	d.keep([]byte(prefix)...)
	_, _ = d.source.Discard(len(prefix)) // They are in the buffer.
	return true
}

func (d *xmlDocuments) through(end string) error {
	for !d.accept(end) {
		c, err := d.source.ReadByte()
		if err != nil {
			return err
		}
		d.keep(c)
	}
	return nil
}

// tag reads through a ">" or an end that is not in quotes. It returns the first word, and the last byte before the end.
func (d *xmlDocuments) tag(end byte) (name string, last byte, _ error) {
	const longestName = 256
	word, inWord := make([]byte, 0, longestName), true
	for quote := byte(0); ; {
		c, err := d.source.ReadByte()
		if err != nil {
			return "", 0, err
		}
		d.keep(c)
		switch {
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '>' || c == end:
			return string(word), last, nil
		case c == '"' || c == '\'':
			quote = c
		case c <= ' ' || c == '/':
			inWord = false
		case inWord && len(word) < longestName:
			word = append(word, c)
		}
		last = c
	}
}
