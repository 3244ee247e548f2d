package blobl

import (
	"slices"
	"strings"
)

// scope is what is known of the place where a query runs.
//
// The engine remembers two values for this: the present one and the one before. A method
// such as map_each enters a new one, and a lambda takes that for its parameter and leaves it.
type scope struct {
	// rebound and outerRebound say that this, and the value before it, are not the document.
	rebound, outerRebound bool
	// inMap says that root is a map's own result.
	inMap bool
	// negated is set beneath an odd number of negations.
	negated bool
	// ofOthers is set in the target of from or from_all.
	ofOthers bool
}

func (s scope) enter(isDocument bool) scope {
	s.rebound, s.outerRebound = !isDocument, s.rebound
	return s
}

func (s scope) leave() scope {
	s.rebound, s.outerRebound = s.outerRebound, false
	return s
}

func (s scope) negate() scope {
	s.negated = !s.negated
	return s
}

// application is a use of a map.
type application struct {
	name string
	// anyName stands for a name that is computed.
	anyName bool
	scope   scope
}

type analysis struct {
	Facts
	// parameters are those of the lambdas round the present query.
	parameters []string
	applied    set[application]
	pending    []application
}

func factsOf(tree *node, read Reader) Facts {
	p := program{read: read, maps: map[string][]*node{}, imported: map[string]bool{}}
	tree = p.load(tree, "", 0)
	if tree == nil {
		return unknown
	}
	var a analysis
	tree.each(a.noteCall)
	for _, bodies := range p.maps {
		for _, body := range bodies {
			body.each(a.noteCall)
		}
	}
	a.visit(tree, scope{})
	for i := 0; i < len(a.pending); i++ {
		next := a.pending[i]
		if !next.anyName {
			a.useAll(p.maps[next.name], next.scope)
			continue
		}
		for name := range p.maps {
			a.apply(application{name: name, scope: next.scope})
		}
	}
	return a.Facts
}

func (a *analysis) noteCall(n *node) {
	if n.kind == kindFunction || n.kind == kindMethod {
		a.calls.add(Call{Name: n.name, IsMethod: n.kind == kindMethod})
	}
	if n.kind != kindFunction || !strings.HasPrefix(n.name, "cache_") {
		return
	}
	for i, argument := range n.kids {
		isResource := i == 0
		if argument.kind == kindArgument {
			isResource = argument.name == "resource"
		}
		if label, isLiteral := literals(n.kids[i : i+1]); isResource && isLiteral {
			a.caches.add(label[0])
		}
	}
}

func (a *analysis) apply(use application) {
	if !a.applied[use] {
		a.applied.add(use)
		a.pending = append(a.pending, use)
	}
}

// use visits a query whose value may be looked into in any way.
func (a *analysis) use(n *node, s scope) {
	if a.visit(n, s) {
		a.flags |= wholeDocument
	}
}

func (a *analysis) useAll(nodes []*node, s scope) {
	for _, n := range nodes {
		a.use(n, s)
	}
}

// visit notes what a node does, and reports whether its value may be the document, with
// fields under their own names that nothing has seen yet. The caller answers for those.
func (a *analysis) visit(n *node, s scope) (isDocument bool) {
	switch n.kind {
	case kindName:
		return a.name(n.name, s)
	case kindField:
		if a.visit(n.kids[0], s) {
			a.fields.add(n.name)
		}
	case kindMeta:
		a.readMeta(n.name)
	case kindFunction:
		return a.function(n, s)
	case kindMethod:
		return a.method(n, s)
	case kindGroup:
		return a.visit(n.kids[0], s)
	case kindWithin:
		return a.visit(n.kids[1], s.enter(a.visit(n.kids[0], s)))
	case kindNot:
		a.use(n.kids[0], s.negate())
	case kindOperation:
		if comparesWithFalse(n) {
			s = s.negate()
		}
		a.useAll(n.kids, s)
	case kindLambda:
		a.lambda(n, s)
	case kindIf:
		return a.branches(n.kids, s)
	case kindMatch:
		return a.match(n, s)
	case kindAssign:
		a.assign(n, s)
	case kindAssignMeta:
		a.assignMeta(n, s)
	case kindMap: // It runs where it is applied.
	default:
		a.useAll(n.kids, s)
	}
	return false
}

func (a *analysis) this(s scope) (isDocument bool) {
	if !s.rebound {
		a.flags |= readsDocument
	}
	return !s.rebound
}

func (a *analysis) name(name string, s scope) (isDocument bool) {
	switch {
	case name == "this":
		return a.this(s)
	case name == "root":
		return !s.inMap // It is the document in a mutation, and after root = this.
	case name != "_" && slices.Contains(a.parameters, name):
	case a.this(s):
		a.fields.add(name)
	}
	return false
}

func (a *analysis) lambda(n *node, s scope) {
	if a.this(s) {
		a.flags |= wholeDocument
	}
	a.parameters = append(a.parameters, n.name)
	a.use(n.kids[0], s.leave())
	a.parameters = a.parameters[:len(a.parameters)-1]
}

// branches visits conditions and their results.
func (a *analysis) branches(kids []*node, s scope) (isDocument bool) {
	for pair := range slices.Chunk(kids, 2) {
		a.use(pair[0], s)
		isDocument = a.visit(pair[1], s) || isDocument
	}
	return isDocument
}

func (a *analysis) match(n *node, s scope) (isDocument bool) {
	subject, cases := n.kids[0], n.kids[1:]
	ofDocument := a.visit(subject, s) || (subject.kind == kindOmitted && a.this(s))
	for pair := range slices.Chunk(cases, 2) {
		// A pattern that is a value is compared with the subject.
		if ofDocument && pair[0].bare().kind == kindObject {
			a.flags |= wholeDocument
		}
	}
	return a.branches(cases, s.enter(ofDocument))
}

func (a *analysis) assign(n *node, s scope) {
	if len(n.words) == 0 && !s.inMap {
		a.visit(n.kids[0], s)
		return
	}
	if len(n.words) > 1 && !s.inMap {
		a.fields.add(n.words[0])
	}
	a.use(n.kids[0], s)
}

func (a *analysis) assignMeta(n *node, s scope) {
	a.flags |= usesMeta | setsMeta
	if len(n.words) == 0 {
		a.flags |= wholeMeta
	} else {
		a.seeMeta(n.words[0])
	}
	a.use(n.kids[0], s)
}

// readMeta notes that a key is read. The empty one means all.
func (a *analysis) readMeta(key string) {
	a.flags |= usesMeta
	if key == "" {
		a.flags |= wholeMeta
	}
	a.seeMeta(key)
}

func (a *analysis) seeMeta(key string) {
	a.metaKeys.add(key)
	if key == "trace_id" || key == "ref_flux_id" || strings.HasPrefix(key, "flux_") || strings.HasPrefix(key, "gearbox_") {
		a.flags |= wholeMeta
	}
}

// comparesWithFalse reports whether an operation is x == false or x != true, either way round.
func comparesWithFalse(n *node) bool {
	hasOperand := func(name string) bool {
		return n.kids[0].bare().is(kindConstant, name) || n.kids[1].bare().is(kindConstant, name)
	}
	return len(n.words) == 1 && ((n.words[0] == "==" && hasOperand("false")) || (n.words[0] == "!=" && hasOperand("true")))
}
