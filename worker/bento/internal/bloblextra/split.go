package bloblextra

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/bloblang"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

func registerSplits(r registry) {
	r.advancedMethod("split", describe("Cuts a string, bytes or an array at each delimiter.", bloblang.NewAnyParam("delimiter")), newSplit)
	r.advancedMethod("split_by", describe("Cuts a string, bytes or an array at each character, byte or element for which a query is true.",
		bloblang.NewQueryParam("predicate", true)), newSplitBy)
}

func newSplit(args *bloblang.ParsedParams) (method, error) {
	delimiter, err := args.Get("delimiter")
	text, isText := asText(delimiter)
	return func(_ *bloblang.ExecContext, target *bloblang.ExecFunction, value any) (any, error) {
		switch value := value.(type) {
		case []any:
			pieces, err := cut(value, func(element any) (bool, error) { return equal(element, delimiter), nil })
			return boxed(pieces), err
		case string:
			if isText {
				return boxed(strings.Split(value, text)), nil
			}
		case []byte:
			if isText {
				return boxed(bytes.Split(value, []byte(text))), nil
			}
		default:
			return nil, benthos.WrongType(value, target, "string", "array", "bytes")
		}
		return nil, errors.New("the delimiter of a string has to be a string")
	}, err
}

func newSplitBy(args *bloblang.ParsedParams) (method, error) {
	predicate, err := args.GetQuery("predicate")
	return func(ctx *bloblang.ExecContext, target *bloblang.ExecFunction, value any) (any, error) {
		holds := func(of any) (bool, error) {
			verdict, err := benthos.ExecOn(ctx, predicate, of)
			return verdict == true, err
		}
		switch value := value.(type) {
		case []any:
			pieces, err := cut(value, holds)
			return boxed(pieces), err
		case []byte:
			pieces, err := cut(value, func(b byte) (bool, error) { return holds(int64(b)) })
			return boxed(pieces), err
		case string:
			pieces, err := cut([]rune(value), func(character rune) (bool, error) { return holds(string(character)) })
			texts := make([]any, len(pieces))
			for i, piece := range pieces {
				texts[i] = string(piece)
			}
			return texts, err
		}
		return nil, benthos.WrongType(value, target, "string", "array", "bytes")
	}, err
}

// cut returns what is before, between and after the delimiters.
func cut[T any](all []T, isDelimiter func(T) (bool, error)) (pieces [][]T, _ error) {
	if all == nil {
		all = []T{} // A nil piece would be written as null.
	}
	from := 0
	for i, element := range all {
		found, err := isDelimiter(element)
		if err != nil {
			return nil, fmt.Errorf("at index %d: %w", i, err)
		}
		if found {
			pieces, from = append(pieces, slices.Clip(all[from:i])), i+1
		}
	}
	return append(pieces, slices.Clip(all[from:])), nil
}

func boxed[T any](values []T) []any {
	array := make([]any, len(values))
	for i, value := range values {
		array[i] = value
	}
	return array
}

func asText(value any) (text string, ok bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case []byte:
		return string(value), true
	}
	return "", false
}

// equal compares numbers by value, and strings with bytes.
func equal(a, b any) bool {
	switch a := a.(type) {
	case nil, bool:
		return a == b
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equal)
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, equal)
	}
	if text, ok := asText(a); ok {
		other, ok := asText(b)
		return ok && text == other
	}
	x, xErr := bloblang.ValueAsFloat64(a)
	y, yErr := bloblang.ValueAsFloat64(b)
	return xErr == nil && yErr == nil && x == y
}
