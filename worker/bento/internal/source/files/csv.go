package files

import (
	"io"
	"maps"
	"strconv"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/csvrows"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// This file gives the items that the csv scanner's messages would, with no message or map on the way.

const metaRow, metaHeader = "csv_row", "header"

type csvFormat struct {
	options         csvrows.Options
	continueOnError bool
	// forInput gives rows the csv input's metadata, not the scanner's.
	forInput   bool
	batchCount int
}

// csvFormatOf takes fields that the scanner has accepted. It returns nil if that is not csv.
func csvFormatOf(input *yaml.Node, maxMessage int) *csvFormat {
	scanner := tree.At(tree.Get(input, "scanner"), "")
	if scanner.Kind != "csv" || tree.Get(input, "codec") != nil {
		return nil
	}
	fields := scanner.Fields
	f := &csvFormat{
		continueOnError: tree.Bool(fields, "continue_on_error"), forInput: analyse.IsCSVInput(input), batchCount: 1,
		options: csvrows.Options{
			DelimiterField: "custom_delimiter", LazyQuotes: tree.Bool(fields, "lazy_quotes"), MaxRow: maxMessage, Expected: scanners.CSVExpected(fields),
			Header: tree.Get(fields, "parse_header_row") == nil || tree.Bool(fields, "parse_header_row"),
		},
	}
	var err error
	if delimiter := tree.Text(fields, "custom_delimiter"); delimiter != "" {
		f.options.Delimiter, err = csvrows.ParseDelimiter(delimiter)
	}
	if f.forInput {
		f.options.DelimiterField, f.options.AnyWidth, f.batchCount = "delimiter", true, tree.Int(fields, analyse.CSVInput, "batch_count")
	}
	if err != nil || f.batchCount < 1 { // The engine reads more spellings of a number.
		return nil
	}
	return f
}

type csvRows struct {
	*csvrows.Reader
	count int
	// blank has the metadata of a good row, once there has been one.
	blank proto.Item
	slab  note.Slab
	// held is the error that cut the last batch short.
	held error
}

func (f *csvFormat) read(source io.Reader) *csvRows {
	return &csvRows{Reader: csvrows.NewReader(source, f.options)}
}

// appendRows appends one batch.
func (o *openFile) appendRows(items []proto.Item) ([]proto.Item, error) {
	rows, before := o.rows, o.rows.count
	for rows.held == nil && rows.count-before < o.csv.batchCount {
		var row csvrows.Row
		row, rows.held = rows.NextJSON(rows.slab.Room())
		if rows.held != nil {
			break
		}
		if rows.count == before {
			o.count++
		}
		item := o.itemOfRow(row)
		rows.count++
		// The size of metadata takes a walk, and is the same for all good rows but for some digits.
		isKnownToFit := row.Bad == nil && len(item.Body) <= o.csv.options.MaxRow && rows.blank.Port != ""
		fits := isKnownToFit || o.fits(&item)
		if fits {
			items = append(items, item)
		}
		if fits && row.Bad == nil {
			rows.blank = item
		}
	}
	if rows.count > before {
		return items, nil
	}
	err := rows.held
	rows.held = nil
	return items, o.unlessSkipped(err)
}

func (o *openFile) itemOfRow(row csvrows.Row) proto.Item {
	rows := o.rows
	item := rows.blank
	switch {
	case row.Bad != nil || item.Port == "":
		item = o.metaOfRow(row.Bad)
	case !o.csv.forInput:
		item.Meta = maps.Clone(item.Meta)
		item.Meta[metaRow] = strconv.Itoa(rows.count)
	}
	if row.Bad == nil || (o.csv.continueOnError && row.JSON != nil) {
		item.Body = rows.slab.Take(row.JSON)
	} else {
		item.Body = []byte(row.Text)
	}
	if row.Bad != nil && !o.csv.continueOnError {
		feed.Fail(&item, item.Meta[proto.MetaError], item.Meta[proto.MetaError])
	}
	return item
}

// metaOfRow returns the next row's item, without its body.
func (o *openFile) metaOfRow(bad *csvrows.Error) proto.Item {
	msg := o.withMeta(service.NewMessage(nil))
	if !o.csv.forInput {
		msg.MetaSetMut(metaRow, o.rows.count)
	} else if o.csv.options.Header {
		msg.MetaSetMut(metaHeader, o.rows.Names())
	}
	if bad != nil {
		msg.SetError(aboutFile(o.path, bad))
	}
	return o.encoder.Item(msg)
}
