package bento

import (
	"regexp"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

// builtins are the engine's own Bloblang functions and methods. This is set
// before main runs, and after the engine's packages have registered theirs.
var builtins = func() map[string]bool {
	names := map[string]bool{"if": true, "match": true, "else": true}
	bloblang.GlobalEnvironment().WalkFunctions(func(name string, _ *bloblang.FunctionView) { names[name] = true })
	bloblang.GlobalEnvironment().WalkMethods(func(name string, _ *bloblang.MethodView) { names[name] = true })
	return names
}()

var call = regexp.MustCompile(`(\w+)\(`)

// callsPlugin reports whether code calls something of which we do not know what it does.
func callsPlugin(code string) bool {
	for _, match := range call.FindAllStringSubmatch(code, -1) {
		if !builtins[match[1]] {
			return true
		}
	}
	return false
}
