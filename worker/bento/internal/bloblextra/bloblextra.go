// Package bloblextra adds to the engine's Bloblang the functions and methods that Bento has besides, and the
// two that brackets are lowered to. Importing it registers all but those that need a gear; see ForGear.
package bloblextra

import (
	"strings"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure" // to be registered first
)

func init() {
	r := newRegistry(bloblang.GlobalEnvironment())
	for _, register := range []func(registry){
		registerBrackets, registerSplits, registerSet, registerJSONPath, registerFormats, registerText,
		registerIDs, registerFake, registerFunctions,
	} {
		register(r)
	}
}

// registry adds to an environment, but leaves a name to a program's own plugin that has it already.
type registry struct {
	env                *bloblang.Environment
	functions, methods map[string]bool
}

func newRegistry(env *bloblang.Environment) registry {
	r := registry{env: env, functions: map[string]bool{}, methods: map[string]bool{}}
	env.WalkFunctions(func(name string, view *bloblang.FunctionView) {
		r.functions[name] = !strings.HasPrefix(name, "cache_") || view.TemplateData().Category != gearCategory
	})
	env.WalkMethods(func(name string, view *bloblang.MethodView) {
		r.methods[name] = name != "split" || !isEnginesSplit(view)
	})
	return r
}

func isEnginesSplit(view *bloblang.MethodView) bool {
	categories := view.TemplateData().Categories
	return len(categories) == 1 && categories[0].Category == "String Manipulation"
}

func (r registry) function(name string, spec *bloblang.PluginSpec, build bloblang.FunctionConstructorV2) {
	if !r.functions[name] {
		must(r.env.RegisterFunctionV2(name, spec, build))
	}
}

func (r registry) advancedFunction(name string, spec *bloblang.PluginSpec, build bloblang.AdvancedFunctionConstructor) {
	if !r.functions[name] {
		must(r.env.RegisterAdvancedFunction(name, spec, build))
	}
}

// A method gets its target's value, and the target itself to name in an error.
type method func(ctx *bloblang.ExecContext, target *bloblang.ExecFunction, value any) (any, error)

func (r registry) advancedMethod(name string, spec *bloblang.PluginSpec, build func(*bloblang.ParsedParams) (method, error)) {
	if r.methods[name] {
		return
	}
	must(r.env.RegisterAdvancedMethod(name, spec, func(args *bloblang.ParsedParams) (bloblang.AdvancedMethod, error) {
		run, err := build(args)
		return func(ctx *bloblang.ExecContext, target *bloblang.ExecFunction) (any, error) {
			value, err := ctx.Exec(target)
			if err != nil {
				return nil, err
			}
			return run(ctx, target, value)
		}, err
	}))
}

func (r registry) method(name string, spec *bloblang.PluginSpec, build bloblang.MethodConstructorV2) {
	if !r.methods[name] {
		must(r.env.RegisterMethodV2(name, spec, build))
	}
}

// must is for a registration, which only a mistake in this package can fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// describe begins a spec. The purity package knows a function or method by its whole spec, so a change there needs its list updated.
func describe(description string, params ...bloblang.ParamDefinition) *bloblang.PluginSpec {
	spec := bloblang.NewPluginSpec().Description(description)
	for _, param := range params {
		spec.Param(param)
	}
	return spec
}
