package scanners

import (
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/csvrows"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

const expectedHeaders, expectedWidth = "expected_headers", "expected_number_of_fields"

func expectedFields() []*service.ConfigField {
	return []*service.ConfigField{service.NewStringListField(expectedHeaders).Default([]any{}), service.NewIntField(expectedWidth).Default(0)}
}

func expectedOf(conf *service.ParsedConfig, hasHeader bool) (csvrows.Expected, error) {
	names, namesErr := conf.FieldStringList(expectedHeaders)
	width, err := conf.FieldInt(expectedWidth)
	switch {
	case len(names) > 0 && !hasHeader:
		err = errors.New("expected_headers is set, and parse_header_row is false")
	case len(names) > 0 && width > 0 && width != len(names):
		err = errors.New("expected_number_of_fields is not the number of expected_headers")
	}
	return csvrows.Expected{Names: names, Width: width}, errors.Join(namesErr, err)
}

// CSVExpected reads the same from fields that the csv scanner has accepted.
func CSVExpected(fields *yaml.Node) (expected csvrows.Expected) {
	for _, name := range tree.Items(fields, expectedHeaders) {
		expected.Names = append(expected.Names, name.Value)
	}
	if width := tree.Get(fields, expectedWidth); width != nil {
		_ = width.Decode(&expected.Width)
	}
	return expected
}
