package scanners

import (
	"context"
	"errors"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/csvrows"
)

// csvScanner is the csv scanner. A csv input is a file input with one.
type csvScanner struct {
	options         csvrows.Options
	continueOnError bool
	// forInput gives rows the csv input's metadata, not the scanner's.
	forInput   bool
	batchCount int
}

// unreadRow marks a bad row that is to fail as it is: processors would take its text for a message, and might filter it.
type unreadRow struct{ error }

// IsUnreadRow reports whether a message's error says that it is a bad row, which is to fail without being processed.
func IsUnreadRow(err error) bool { return errors.As(err, new(unreadRow)) }

func csvSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(
		service.NewStringField("custom_delimiter").Default(""),
		service.NewBoolField("parse_header_row").Default(true),
		service.NewBoolField("lazy_quotes").Default(false),
		service.NewBoolField("continue_on_error").Default(false),
		service.NewObjectField(analyse.CSVInput, service.NewIntField("batch_count")).Optional(),
	).Fields(expectedFields()...)
}

func newCSVScanner(conf *service.ParsedConfig, maxMessage int) (service.BatchScannerCreator, error) {
	delimiter, delimiterErr := conf.FieldString("custom_delimiter")
	header, headerErr := conf.FieldBool("parse_header_row")
	lazyQuotes, lazyErr := conf.FieldBool("lazy_quotes")
	continueOnError, continueErr := conf.FieldBool("continue_on_error")
	s := &csvScanner{
		options:         csvrows.Options{DelimiterField: "custom_delimiter", Header: header, LazyQuotes: lazyQuotes, MaxRow: maxMessage},
		continueOnError: continueOnError, forInput: conf.Contains(analyse.CSVInput, "batch_count"), batchCount: 1,
	}
	if delimiter != "" {
		s.options.Delimiter, delimiterErr = csvrows.ParseDelimiter(delimiter)
	}
	var countErr, expectedErr error
	s.options.Expected, expectedErr = expectedOf(conf, header)
	if s.forInput {
		s.options.DelimiterField, s.options.AnyWidth = "delimiter", true
		s.batchCount, countErr = conf.FieldInt(analyse.CSVInput, "batch_count")
	}
	if countErr == nil && s.batchCount < 1 {
		countErr = errors.New("batch_count is less than 1")
	}
	return s, errors.Join(delimiterErr, headerErr, lazyErr, continueErr, countErr, expectedErr)
}

// AutoCSV reads a .csv file for the auto codec, which has no settings.
func AutoCSV(maxMessage int) service.BatchScannerCreator {
	return &csvScanner{batchCount: 1, options: csvrows.Options{
		DelimiterField: "scanner.csv.custom_delimiter (in place of codec)", Header: true, MaxRow: maxMessage,
	}}
}

func (*csvScanner) Close(context.Context) error { return nil }

func (s *csvScanner) Create(source io.ReadCloser, ack service.AckFunc, _ *service.ScannerSourceDetails) (service.BatchScanner, error) {
	return service.AutoAggregateBatchScannerAcks(&csvStream{csvScanner: s, source: source, rows: csvrows.NewReader(source, s.options)}, ack), nil
}

type csvStream struct {
	*csvScanner
	source io.Closer
	rows   *csvrows.Reader
	count  int
	header any
	// held is the error that cut the last batch short.
	held error
}

func (s *csvStream) NextBatch(context.Context) (batch service.MessageBatch, err error) {
	for s.held == nil && len(batch) < s.batchCount {
		var row csvrows.Row
		row, s.held = s.rows.Next()
		if s.held == nil {
			batch = append(batch, s.message(row))
		}
	}
	if len(batch) == 0 {
		err, s.held = s.held, nil
	}
	return batch, err
}

func (s *csvStream) message(row csvrows.Row) *service.Message {
	msg := service.NewMessage(nil)
	if row.Bad == nil || (s.continueOnError && row.Value != nil) {
		msg.SetStructuredMut(row.Value)
	} else {
		msg.SetBytes([]byte(row.Text))
	}
	if row.Bad != nil && s.continueOnError {
		msg.SetError(row.Bad)
	} else if row.Bad != nil {
		msg.SetError(unreadRow{row.Bad})
	}
	if !s.forInput {
		msg.MetaSetMut("csv_row", s.count)
		s.count++
	} else if s.options.Header {
		if s.header == nil {
			s.header = s.rows.Names()
		}
		msg.MetaSetMut(metaHeader, s.header)
	}
	return msg
}

func (s *csvStream) Close(context.Context) error { return s.source.Close() }

// metaHeader holds the names of a csv input's columns.
const metaHeader = "header"
