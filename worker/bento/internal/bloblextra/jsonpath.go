package bloblextra

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"text/scanner"

	"github.com/PaesslerAG/gval"
	"github.com/PaesslerAG/jsonpath"
	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

var pathLanguage = sync.OnceValue(func() gval.Language {
	return gval.Full(jsonpath.Language(), gval.PrefixExtension(scanner.Char, parseSingleQuoted))
})

// parseSingleQuoted reads 'text', where the library would take only one character.
func parseSingleQuoted(_ context.Context, p *gval.Parser) (gval.Evaluable, error) {
	inner, closed := strings.CutSuffix(p.TokenText()[1:], "'")
	text, err := strconv.Unquote(`"` + strings.NewReplacer(`\\`, `\\`, `\'`, `'`, `\"`, `\"`, `"`, `\"`).Replace(inner) + `"`)
	if err != nil || !closed {
		return nil, fmt.Errorf("bad string %s", p.TokenText())
	}
	return p.Const(text), nil
}

func registerJSONPath(r registry) {
	spec := describe("Returns what a JSONPath expression finds in its target.", bloblang.NewStringParam("expression"))
	r.method("json_path", spec, func(args *bloblang.ParsedParams) (bloblang.Method, error) {
		expression, err := args.GetString("expression")
		if err != nil {
			return nil, err
		}
		find, err := pathLanguage().NewEvaluable(expression)
		if err != nil {
			return nil, fmt.Errorf("bad JSONPath: %w", err)
		}
		// Any operator but *, which is mostly a wildcard, has one of these.
		computes := strings.ContainsAny(expression, "( +/%<>=")
		return func(document any) (any, error) {
			if computes {
				document = withPlainNumbers(document)
			}
			return find(context.Background(), document)
		}, nil
	})
}

// withPlainNumbers returns a copy with no json.Number, which the library would compare and add as text.
func withPlainNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		return bloblang.ValueSanitized(value)
	case []any:
		array := make([]any, len(value))
		for i, element := range value {
			array[i] = withPlainNumbers(element)
		}
		return array
	case map[string]any:
		object := make(map[string]any, len(value))
		for key, field := range value {
			object[key] = withPlainNumbers(field)
		}
		return object
	}
	return value
}
