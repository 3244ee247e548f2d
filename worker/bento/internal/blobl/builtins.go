package blobl

import (
	"slices"
	"strings"
)

// rebinders are the methods that run their query with a value of their own for this.
var rebinders = []string{
	"all", "any", "catch", "filter", "find_all_by", "find_by", "fold", "map", "map_each", "map_each_key", "sort", "sort_by",
	"split_by", "unique",
}

func (a *analysis) function(call *node, s scope) (isDocument bool) {
	a.useAll(call.kids, s)
	values, isLiteral := literals(call.kids)
	first := ""
	if len(values) > 0 {
		first = values[0]
	}
	switch call.name {
	case "content":
		a.flags |= readsBytes
	case "json":
		a.flags |= readsDocument
		if !isLiteral {
			a.flags |= wholeDocument
		}
		if first == "" {
			return true
		}
		a.fields.add(topField(first))
	case "meta", "metadata", "root_meta":
		a.readMeta(first)
	case "batch_index":
		a.flags |= usesBatch | picksByPlace
	case "batch_size":
		a.flags |= usesBatch
	case "errored":
		if !s.negated {
			a.flags |= asksForFailures
		}
	}
	if call.name == "error" || call.name == "errored" || strings.HasPrefix(call.name, "error_source_") {
		a.flags |= readsErrors
		if s.ofOthers {
			a.flags |= readsOthersErrors
		}
	}
	return false
}

func (a *analysis) method(call *node, s scope) (isDocument bool) {
	target, arguments := call.kids[0], call.kids[1:]
	for i, argument := range arguments {
		if rebinds(call.name, i, argument) {
			a.use(argument, s.enter(false))
		} else {
			a.use(argument, s)
		}
	}
	values, isLiteral := literals(arguments)
	switch call.name {
	case "get", "exists", "with", "without":
		if isLiteral {
			return a.visit(target, s) && a.followPaths(call.name, values)
		}
	case "apply":
		inMap := s.enter(a.visit(target, s))
		inMap.inMap = true
		a.apply(application{name: strings.Join(values, ""), anyName: !isLiteral, scope: inMap})
		return false
	case "from", "from_all":
		a.flags |= usesBatch
		if !target.bare().is(kindFunction, "errored") {
			a.flags |= readsOthers
		}
		s.ofOthers = true
	case "not":
		s = s.negate()
	case "values", "key_values", "json_path":
		a.flags |= unordered
	}
	a.use(target, s)
	return false
}

func rebinds(method string, index int, argument *node) bool {
	if method != "fold" {
		return slices.Contains(rebinders, method)
	}
	// Its first argument is the value to start from.
	if argument.kind == kindArgument {
		return argument.name == "query"
	}
	return index == 1
}

// followPaths notes what a method sees of the document by its paths, and reports whether it leaves the other fields in its result.
func (a *analysis) followPaths(method string, paths []string) (isDocument bool) {
	for _, path := range paths {
		if method != "without" || strings.Contains(path, ".") {
			a.fields.add(topField(path))
		}
	}
	return method == "without"
}

var pathEscapes = strings.NewReplacer("~1", ".", "~0", "~")

// topField returns the first key of a dot path.
func topField(path string) string {
	first, _, _ := strings.Cut(path, ".")
	return pathEscapes.Replace(first)
}
