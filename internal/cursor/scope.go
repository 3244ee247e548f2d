package cursor

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// A Scope keeps the values of one of a gear's file sources apart from those of the others.
// A source that is the gear's whole input has the empty one.
type Scope string

const (
	// scopesKey lists the gear's scopes, unless it has only the empty one.
	scopesKey = "file_sources"
	// scopePrefix, a scope and a space stand before each key of that scope.
	scopePrefix = "file_source "
)

// ScopeOf returns the scope of a source inside another input, given those of the sources before it.
// It goes by the source's Identity, so that the source keeps its place when others are added or moved.
func ScopeOf(identity []byte, taken []Scope) Scope {
	sum := sha256.Sum256(identity)
	for n := 1; ; n++ {
		if scope := Scope(fmt.Sprintf("%x-%d", sum[:6], n)); !slices.Contains(taken, scope) {
			return scope
		}
	}
}

// Declare returns the change that makes scopes the gear's, and drops the values of all others.
// It is to be kept before any source begins. dropsPlaces is set if one of those others had read something.
func Declare(kept Kept, scopes []Scope) (change Kept, dropsPlaces bool) {
	change, earlier := Kept{}, scopesOf(kept)
	if slices.Equal(earlier, scopes) {
		return nil, false
	}
	for key := range kept {
		if scope, own := splitKey(key); isOfSource(own) && !slices.Contains(scopes, scope) {
			change[key] = []byte{}
		}
	}
	change[scopesKey] = encode(scopes)
	return change, slices.ContainsFunc(earlier, func(scope Scope) bool { return !slices.Contains(scopes, scope) && hasRead(scope.Of(kept)) })
}

// Of returns the values of a gear as the scope's source sees them.
func (s Scope) Of(kept Kept) Kept {
	own := Kept{}
	for key, value := range kept {
		if scope, rest := splitKey(key); (scope == s && isOfSource(rest)) || strings.HasPrefix(key, writtenPrefix) {
			own[rest] = value
		}
	}
	return own
}

// Change returns a change of the scope's source as one to the gear's values.
func (s Scope) Change(own Kept) Kept {
	if s == "" {
		return own
	}
	change := make(Kept, len(own))
	for key, value := range own {
		change[scopePrefix+string(s)+" "+key] = value
	}
	return change
}

func splitKey(key string) (scope Scope, own string) {
	rest, isScoped := strings.CutPrefix(key, scopePrefix)
	if !isScoped {
		return "", key
	}
	name, own, _ := strings.Cut(rest, " ")
	return Scope(name), own
}

func isOfSource(own string) bool {
	return own == inputKey || strings.HasPrefix(own, listKey) || own == positionKey || strings.HasPrefix(own, placePrefix)
}

func scopesOf(kept Kept) []Scope {
	if scopes, _ := decode[[]Scope](kept[scopesKey]); len(scopes) > 0 {
		return scopes
	}
	return []Scope{""}
}

// bySource returns the values of each of a gear's sources.
func bySource(kept Kept) (sources []Kept) {
	for _, scope := range scopesOf(kept) {
		sources = append(sources, scope.Of(kept))
	}
	return sources
}
