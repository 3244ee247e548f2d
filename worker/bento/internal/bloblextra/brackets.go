package bloblextra

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/redpanda-data/benthos/v4/public/bloblang"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
)

// The arguments are queries, so that the engine does not build the method again for each message.
func registerBrackets(r registry) {
	r.advancedMethod(blobl.IndexMethod, describe("What x[i] stands for.", bloblang.NewQueryParam("index", true)), newIndex)
	bound := func(name string) bloblang.ParamDefinition { return bloblang.NewQueryParam(name, true).Optional() }
	r.advancedMethod(blobl.SliceMethod, describe("What x[from:to:step] stands for.", bound("from"), bound("to"), bound("step")), newSlice)
}

func integer(ctx *bloblang.ExecContext, query *bloblang.ExecFunction, role string) (int, error) {
	value, err := ctx.Exec(query)
	if err != nil {
		return 0, err
	}
	n, err := bloblang.ValueAsInt64(value)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", role, err)
	}
	return int(n), nil
}

func newIndex(args *bloblang.ParsedParams) (method, error) {
	query, err := args.GetQuery("index")
	return func(ctx *bloblang.ExecContext, target *bloblang.ExecFunction, value any) (any, error) {
		i, err := integer(ctx, query, "index")
		if err != nil {
			return nil, err
		}
		switch value := value.(type) {
		case []any:
			return element(value, i)
		case []byte:
			b, err := element(value, i)
			return int64(b), err
		case string:
			character, err := element([]rune(value), i)
			return string(character), err
		}
		return nil, benthos.WrongType(value, target, "array", "string")
	}, err
}

func element[T any](all []T, index int) (none T, _ error) {
	switch {
	case index >= len(all) || index < -len(all):
		return none, fmt.Errorf("index %d out of bounds for length %d", index, len(all))
	case index < 0:
		return all[len(all)+index], nil
	}
	return all[index], nil
}

func newSlice(args *bloblang.ParsedParams) (method, error) {
	from, fromErr := args.GetOptionalQuery("from")
	to, toErr := args.GetOptionalQuery("to")
	step, stepErr := args.GetOptionalQuery("step")
	return func(ctx *bloblang.ExecContext, target *bloblang.ExecFunction, value any) (any, error) {
		s, err := selectionOf(ctx, from, to, step)
		if err != nil {
			return nil, err
		}
		switch value := value.(type) {
		case []any:
			return pick(value, s), nil
		case []byte:
			return pick(value, s), nil
		case string:
			if s.step == 1 && isASCII(value) {
				from, to := s.forwards(len(value))
				return value[from:to], nil
			}
			return string(pick([]rune(value), s)), nil
		}
		return nil, benthos.WrongType(value, target, "array", "string")
	}, errors.Join(fromErr, toErr, stepErr)
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// selection is what a slice's brackets hold. A negative bound counts from the end.
type selection struct {
	from, to, step int
	hasFrom, hasTo bool
}

func selectionOf(ctx *bloblang.ExecContext, from, to, step *bloblang.ExecFunction) (s selection, err error) {
	s = selection{step: 1, hasFrom: from != nil, hasTo: to != nil}
	if s.hasFrom {
		s.from, err = integer(ctx, from, "slice start")
	}
	if s.hasTo && err == nil {
		s.to, err = integer(ctx, to, "slice end")
	}
	if step != nil && err == nil {
		s.step, err = integer(ctx, step, "slice step")
	}
	switch {
	case err != nil:
	case s.step == 0:
		err = errors.New("a slice's step cannot be zero")
	case s.step == 1 && s.hasFrom && s.hasTo && s.from > s.to && (s.from < 0) == (s.to < 0):
		err = fmt.Errorf("a slice's start (%d) is after its end (%d)", s.from, s.to)
	}
	return s, err
}

func clamp(bound, length, lowest, highest int) int {
	if bound < 0 {
		bound += length
	}
	return min(max(bound, lowest), highest)
}

func (s selection) forwards(length int) (from, to int) {
	from, to = clamp(s.from, length, 0, length), length
	if s.hasTo {
		to = clamp(s.to, length, from, length)
	}
	return from, to
}

// backwards starts at the first element if from is before it, as Bento does.
func (s selection) backwards(length int) (from, to int) {
	from, to = length-1, -1
	if s.hasFrom {
		from = clamp(s.from, length, 0, length-1)
	}
	if s.hasTo {
		to = clamp(s.to, length, -1, from)
	}
	return from, to
}

func pick[T any](all []T, s selection) []T {
	from, to := s.forwards(len(all))
	if s.step == 1 && from < to {
		return all[from:to:to] // With room to spare, append would write over what follows.
	}
	// A longer step gets no further, and could overflow.
	step := min(max(s.step, -len(all)), len(all))
	if s.step < 0 {
		from, to = s.backwards(len(all))
	}
	picked := []T{}
	for i := from; (step > 0 && i < to) || (step < 0 && i > to); i += step {
		picked = append(picked, all[i])
	}
	return picked[:len(picked):len(picked)]
}
