// Package purity judges whether a Bloblang mapping keeps no state and looks at
// one message only. What is not known to be pure is not: a mapping, and what it
// imports, may call only the built-in functions and methods in pure.txt.
package purity

import (
	_ "embed" // for pure.txt
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/bloblang"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
)

// pure has a line for each built-in that is pure. A name alone would not do, as a plugin can take
// a built-in's, and may be registered before any code of ours runs. So a line also has a checksum of
// the built-in's description. The test of this package rewrites the file when given -update.
//
//go:embed pure.txt
var pure string

// pureInBento has the lines of those same built-ins where an engine binary describes them in other words.
// The test adds to it when given -update and a binary in GEARBOX_TEST_ENGINE.
//
//go:embed bento.txt
var pureInBento string

// lineFor returns what pure has for a function or method, if it has anything.
func lineFor(sort, name string, description []byte) string {
	return fmt.Sprintf("%s %s %08x\n", sort, name, crc32.ChecksumIEEE(description))
}

func isListed(sort, name string, description []byte) bool {
	return strings.Contains(pure, lineFor(sort, name, description))
}

type describer interface{ FormatJSON() ([]byte, error) }

// IsPure reports whether a mapping is pure when it runs in env. The empty text is no mapping.
func IsPure(mapping string, env *bloblang.Environment) bool {
	return mapping != "" && IsPureFacts(blobl.Mapping(mapping), env)
}

// IsPureInterpolation reports whether an interpolated string is pure when it runs in env.
func IsPureInterpolation(text string, env *bloblang.Environment) bool {
	return IsPureFacts(blobl.Interpolation(text), env)
}

// IsPureFacts reports whether the Bloblang that has these facts is pure when it runs in env.
// The engine has no way to look up one name, so asking once for many mappings saves walks of its lists.
func IsPureFacts(facts blobl.Facts, env *bloblang.Environment) bool {
	if !facts.Parsed() || mayAlterAFile(facts) {
		return false
	}
	doubtful := map[string]map[string]bool{function: {}, method: {}}
	for call := range facts.Calls() {
		if call.IsMethod {
			doubtful[method][call.Name] = true
		} else {
			doubtful[function][call.Name] = true
		}
	}
	vouch := func(sort, name string, view describer) {
		if !doubtful[sort][name] {
			return
		}
		if description, _ := view.FormatJSON(); isListed(sort, name, description) {
			delete(doubtful[sort], name)
		}
	}
	if len(doubtful[function]) > 0 {
		walkFunctions(env, vouch)
	}
	if len(doubtful[function]) == 0 && len(doubtful[method]) > 0 {
		walkMethods(env, vouch)
	}
	return len(doubtful[function])+len(doubtful[method]) == 0
}

// mayAlterAFile reports whether the document of a file, which all messages share, may be merged into. The engine does that in place.
func mayAlterAFile(facts blobl.Facts) bool {
	var reads, merges bool
	for call := range facts.Calls() {
		reads = reads || call.Name == "file_rel_json"
		merges = merges || call.Name == "assign" || call.Name == "merge"
	}
	return reads && merges
}

const (
	function = "function"
	method   = "method"
)

type visitor func(sort, name string, view describer)

func walk(env *bloblang.Environment, visit visitor) {
	walkFunctions(env, visit)
	walkMethods(env, visit)
}

func walkFunctions(env *bloblang.Environment, visit visitor) {
	env.WalkFunctions(func(name string, view *bloblang.FunctionView) { visit(function, name, view) })
}

func walkMethods(env *bloblang.Environment, visit visitor) {
	env.WalkMethods(func(name string, view *bloblang.MethodView) { visit(method, name, view) })
}

// SharedWith returns the part of env that an engine binary has as a pure built-in too, for IsPure
// to judge what that binary runs. listing is what its list command prints in the format json-full.
func SharedWith(listing []byte, env *bloblang.Environment) *bloblang.Environment {
	shared := map[[2]string]bool{}
	walkListing(listing, func(sort, name string, description []byte) {
		shared[[2]string{sort, name}] = isListed(sort, name, description) || strings.Contains(pureInBento, lineFor(sort, name, description))
	})
	others := map[string][]string{}
	walk(env, func(sort, name string, _ describer) {
		if !shared[[2]string{sort, name}] {
			others[sort] = append(others[sort], name)
		}
	})
	return env.WithoutFunctions(others[function]...).WithoutMethods(others[method]...)
}

func walkListing(listing []byte, visit func(sort, name string, description []byte)) {
	var listed struct {
		Functions []json.RawMessage `json:"bloblang-functions"`
		Methods   []json.RawMessage `json:"bloblang-methods"`
	}
	_ = json.Unmarshal(listing, &listed) // A binary that does not say has nothing that is known.
	for sort, descriptions := range map[string][]json.RawMessage{function: listed.Functions, method: listed.Methods} {
		for _, description := range descriptions {
			var named struct{ Name string }
			_ = json.Unmarshal(description, &named)
			visit(sort, named.Name, description)
		}
	}
}
