package bloblextra

import (
	"errors"
	"maps"
	"strconv"

	"github.com/Jeffail/gabs/v2"
	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

func registerSet(r registry) {
	r.advancedMethod("set", describe("Returns its target with a value at a dot path, or without that path if the value is deleted().",
		bloblang.NewStringParam("path"), bloblang.NewQueryParam("value", true)), newSet)
}

func newSet(args *bloblang.ParsedParams) (method, error) {
	dotted, pathErr := args.GetString("path")
	query, valueErr := args.GetQuery("value")
	path := gabs.DotPathToSlice(dotted)
	return func(ctx *bloblang.ExecContext, _ *bloblang.ExecFunction, target any) (any, error) {
		value, err := ctx.Exec(query)
		if err != nil {
			return nil, err
		}
		result := gabs.Wrap(copiedAlong(target, path))
		switch value.(type) {
		case bloblang.ExecResultDelete:
			err = result.Delete(path...)
		case bloblang.ExecResultNothing:
			_, err = result.Set(nil, path...)
		default:
			_, err = result.Set(value, path...)
		}
		return result.Data(), err
	}, errors.Join(pathErr, valueErr)
}

// copiedAlong copies the objects and arrays that a path leads through. The original may be the input, or a literal that all messages share.
func copiedAlong(value any, path []string) any {
	if len(path) == 0 {
		return value
	}
	switch value := value.(type) {
	case map[string]any:
		object := make(map[string]any, len(value)+1)
		maps.Copy(object, value)
		if child, ok := object[path[0]]; ok {
			object[path[0]] = copiedAlong(child, path[1:])
		}
		return object
	case []any:
		array := append(make([]any, 0, len(value)), value...)
		if i, err := strconv.Atoi(path[0]); err == nil && 0 <= i && i < len(array) {
			array[i] = copiedAlong(array[i], path[1:])
		}
		return array
	}
	return value
}
