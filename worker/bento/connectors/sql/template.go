package sql

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A template makes a call of each message.
type template struct {
	args *bloblang.Executor
	// One of these gives the statement.
	fixed   statement
	dynamic *service.InterpolatedString
	byCount func(args int) statement
	// onlyReads says that the order of its calls cannot matter.
	onlyReads bool
}

// A textReader reads the fields that make up one component's statement.
type textReader func(*connector.Fields, server) template

func rawText(f *connector.Fields, _ server) template {
	if connector.Optional(f, f.FieldBool, "unsafe_dynamic_query") {
		return template{dynamic: connector.Get(f, f.FieldInterpolatedString, "query")}
	}
	return template{fixed: statementOf(connector.Get(f, f.FieldString, "query"))}
}

func selectText(f *connector.Fields, s server) template {
	columns := connector.Get(f, f.FieldStringList, "columns")
	if len(columns) == 0 {
		f.Err = errors.Join(f.Err, errors.New("columns is empty: name one, or '*'"))
	}
	text := "SELECT " + strings.Join(columns, ", ") + " FROM " + connector.Get(f, f.FieldString, "table")
	if where := connector.Optional(f, f.FieldString, "where"); where != "" {
		text += " WHERE " + where
	}
	query := framer(f, s)(text)
	return template{fixed: query, onlyReads: query.kind == reading}
}

func insertText(f *connector.Fields, s server) template {
	into, columns := "INSERT INTO "+connector.Get(f, f.FieldString, "table"), connector.Get(f, f.FieldStringList, "columns")
	if len(columns) > 0 {
		into += " (" + strings.Join(columns, ",") + ")"
	}
	frame := framer(f, s)
	byCount := func(args int) statement {
		return frame(into + " VALUES (" + strings.TrimSuffix(strings.Repeat("?,", args), ",") + ")")
	}
	if len(columns) == 0 {
		return template{byCount: byCount}
	}
	return template{fixed: byCount(len(columns))}
}

// framer returns what puts a text between the config's prefix and suffix.
func framer(f *connector.Fields, s server) func(string) statement {
	prefix, suffix := connector.Optional(f, f.FieldString, "prefix"), connector.Optional(f, f.FieldString, "suffix")
	return func(text string) statement {
		return statementOf(s.placeholders(strings.TrimSpace(prefix + " " + text + " " + suffix)))
	}
}

// calls returns one for each message. Its err is set if the message does not fit the template.
func (t template) calls(batch service.MessageBatch) []call {
	var args *service.MessageBatchBloblangExecutor
	if t.args != nil {
		args = batch.BloblangExecutor(t.args)
	}
	var texts *service.MessageBatchInterpolationExecutor
	if t.dynamic != nil {
		texts = batch.InterpolationExecutor(t.dynamic)
	}
	calls := make([]call, len(batch))
	for i := range calls {
		c := &calls[i]
		var err error
		if args != nil {
			c.args, err = argsOf(args, i)
		}
		switch {
		case err != nil:
			c.err = connector.Final(fmt.Errorf("args_mapping: %w", err))
		case texts != nil:
			text, err := texts.TryString(i)
			if err != nil {
				c.err = connector.Final(fmt.Errorf("query: %w", err))
			}
			c.statement = statementOf(text)
		case t.byCount != nil:
			c.statement = t.byCount(len(c.args))
		default:
			c.statement = t.fixed
		}
	}
	return calls
}

var errNoArray = errors.New("its result is not an array")

func argsOf(mapping *service.MessageBatchBloblangExecutor, index int) ([]any, error) {
	result, err := mapping.Query(index)
	if err != nil {
		return nil, err
	} else if result == nil {
		return nil, errNoArray
	}
	document, _ := result.AsStructured() // Then it is no array.
	values, isArray := document.([]any)
	if !isArray {
		return nil, errNoArray
	}
	args := make([]any, len(values))
	for i, value := range values {
		arg, isScalar := argOf(value)
		if !isScalar {
			return nil, fmt.Errorf("value %d is an object or an array, which no parameter can be: make it text with .string()", i+1)
		}
		args[i] = arg
	}
	return args, nil
}

func argOf(value any) (arg any, isScalar bool) {
	switch v := value.(type) {
	case nil, bool, int64, uint64, float64, string, time.Time:
		return value, true
	case []byte:
		if v == nil {
			return []byte{}, true // A driver would send NULL.
		}
		return value, true
	case json.Number:
		return string(v), true // As text it keeps every digit.
	}
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return v.Int(), true
	case v.CanUint():
		return v.Uint(), true
	case v.CanFloat():
		return v.Float(), true
	}
	return nil, false
}
