package bloblextra

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

func registerFunctions(r registry) {
	r.function("cosine_similarity", describe("Returns the cosine of the angle between two arrays of numbers.",
		bloblang.NewAnyParam("a"), bloblang.NewAnyParam("b")), newCosineSimilarity)
	r.function("file_rel_json", describe("Returns the document in a JSON file.", bloblang.NewStringParam("path")).Impure().Static(), newFileJSON)
	// Bento has flow IDs only in streams that a Go program traces.
	r.function("flow_id", describe("Returns the empty string."), func(*bloblang.ParsedParams) (bloblang.Function, error) {
		return func() (any, error) { return "", nil }, nil
	})
	r.advancedFunction("error_source_type", describe("Is error_source_name."), func(*bloblang.ParsedParams) (bloblang.AdvancedFunction, error) {
		query, err := errorSourceName()
		return func(ctx *bloblang.ExecContext) (any, error) { return ctx.Exec(query) }, err
	})
}

// errorSourceName returns the engine's function as a query. A plugin gets one only as an argument.
var errorSourceName = sync.OnceValues(func() (query *bloblang.ExecFunction, err error) {
	env := bloblang.NewEnvironment()
	must(env.RegisterFunctionV2("keep", describe("", bloblang.NewQueryParam("query", false)), func(args *bloblang.ParsedParams) (_ bloblang.Function, err error) {
		query, err = args.GetQuery("query")
		return nil, err
	}))
	_, err = env.Parse("root = keep(error_source_name())")
	return query, err
})

func newFileJSON(args *bloblang.ParsedParams) (bloblang.Function, error) {
	path, err := args.GetString("path")
	if err != nil {
		return nil, err
	}
	text, err := args.ImportFile(path)
	if err != nil {
		return nil, err
	}
	var document any
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &document); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return func() (any, error) { return document, nil }, nil
}

func newCosineSimilarity(args *bloblang.ParsedParams) (bloblang.Function, error) {
	return func() (any, error) {
		a, err := vector(args, "a")
		if err != nil {
			return nil, err
		}
		b, err := vector(args, "b")
		if err != nil {
			return nil, err
		}
		return cosine(a, b)
	}, nil
}

func vector(args *bloblang.ParsedParams, name string) ([]float64, error) {
	value, _ := args.Get(name)
	elements, isVector := value.([]any)
	numbers := make([]float64, len(elements))
	for i, element := range elements {
		number, err := bloblang.ValueAsFloat64(element)
		numbers[i], isVector = number, isVector && err == nil
	}
	if !isVector {
		return nil, fmt.Errorf("%s has to be an array of numbers", name)
	}
	return numbers, nil
}

func cosine(a, b []float64) (float64, error) {
	if len(a) != len(b) {
		return 0, fmt.Errorf("the vectors have lengths %d and %d", len(a), len(b))
	}
	var ab, aa, bb float64
	for i := range a {
		ab, aa, bb = ab+a[i]*b[i], aa+a[i]*a[i], bb+b[i]*b[i]
	}
	if aa == 0 || bb == 0 {
		return 0, errors.New("a vector that is empty or all zeros has no direction")
	}
	return ab / (math.Sqrt(aa) * math.Sqrt(bb)), nil
}
