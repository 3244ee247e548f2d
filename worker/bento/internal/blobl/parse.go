package blobl

import "strings"

// maxDepth bounds the parser's recursion and the height of a tree, and so the recursion of whatever walks it.
const maxDepth = 1000

// parser builds the tree that the engine would, for every text that the engine accepts. It
// accepts some more, as it knows no names of functions, and leaves all errors to the engine to word.
type parser struct {
	scanner
	depth int
	// parsed has the queries that were read to look ahead, by their starts, so that none is read twice.
	parsed map[int]*node
	// subscripts has the brackets that have been read whole, which outlast a mistake further on.
	subscripts []subscript
}

func newParser(text string) *parser { return &parser{scanner: scanner{text: text}} }

// parseMapping returns a block, a from or a single query, or nil if the text is none of them.
func parseMapping(text string) *node {
	tree, _ := readMapping(text)
	return tree
}

// readMapping is parseMapping with the text's subscripts, or those before its first mistake.
func readMapping(text string) (_ *node, subscripts []subscript) {
	for _, form := range []func(*parser) *node{(*parser).from, (*parser).statements, (*parser).query} {
		p := newParser(text)
		p.blank()
		tree := form(p)
		p.blank()
		if p.atEnd() && !p.failed {
			return tree, p.subscripts
		}
		if len(p.subscripts) > len(subscripts) {
			subscripts = p.subscripts
		}
	}
	return nil, subscripts
}

const (
	queryOpener  = "${!"
	escapeOpener = "${{!"
)

// parseInterpolation returns a group for each ${! … } in a text.
func parseInterpolation(text string) (groups []*node, ok bool) {
	return newParser(text).interpolation()
}

func (p *parser) interpolation() (groups []*node, ok bool) {
	for !p.atEnd() {
		from := p.at
		switch {
		case p.take(escapeOpener):
			_, rest, closed := strings.Cut(p.text[p.at:], "}}")
			p.at = len(p.text) - len(rest)
			p.require(closed)
		case p.take(queryOpener):
			query := p.query()
			p.require(p.afterSpaces("}"))
			groups = append(groups, p.node(kindGroup, from, "", query))
		default:
			p.at++
		}
	}
	if p.failed {
		return nil, false
	}
	return groups, true
}

// node makes a node that ends here.
func (p *parser) node(kind kind, from int, name string, kids ...*node) *node {
	n := &node{kind: kind, name: name, kids: kids, span: span{from, p.at}}
	for _, kid := range kids {
		n.height = max(n.height, kid.height+1)
	}
	p.require(n.height <= maxDepth)
	return n
}

func (p *parser) omitted() *node { return p.node(kindOmitted, p.at, "") }

// nested parses one level further down.
func (p *parser) nested(parse func() *node) *node {
	p.require(p.depth < maxDepth)
	if p.failed {
		return p.omitted()
	}
	p.depth++
	n := parse()
	p.depth--
	return n
}

// list parses items between brackets. The last may have a separator after it too.
func (p *parser) list(opener, closer string, separator func() bool, item func()) {
	p.need(opener)
	p.blank()
	for more := true; more && !p.atEnd() && !p.sees(closer); p.blank() {
		item()
		p.spaces()
		more = separator()
	}
	p.need(closer)
}

func (p *parser) comma() bool { return p.take(",") }

func (p *parser) from() *node {
	from := p.at
	p.require(p.keyword("from"))
	return p.file(kindFrom, from)
}

func (p *parser) file(kind kind, from int) *node {
	nameFrom := p.at
	n := p.node(kind, from, p.quoted())
	n.nameSpan = span{nameFrom, p.at}
	return n
}

func (p *parser) statements() *node {
	from := p.at
	var statements []*node
	for more := true; more; {
		statements = append(statements, p.topStatement())
		p.spaces()
		more = p.lineBreak()
		p.blank()
		more = more && !p.atEnd()
	}
	return p.node(kindBlock, from, "", statements...)
}

func (p *parser) topStatement() *node {
	from := p.at
	switch {
	case p.keyword("import"):
		return p.file(kindImport, from)
	case p.keyword("map"):
		name := p.name()
		p.require(p.spaces())
		return p.node(kindMap, from, name, p.block())
	}
	return p.statement()
}

func (p *parser) block() *node {
	return p.nested(func() *node {
		from := p.at
		var statements []*node
		p.list("{", "}", p.lineBreak, func() { statements = append(statements, p.statement()) })
		return p.node(kindBlock, from, "", statements...)
	})
}

func (p *parser) statement() *node {
	from := p.at
	switch {
	case p.keyword("let"):
		name := p.name()
		p.require(p.spaces())
		return p.node(kindLet, from, name, p.assigned())
	case p.keyword("meta"):
		var key []string
		if p.seesName() {
			key = []string{p.name()}
		}
		p.spaces()
		n := p.node(kindAssignMeta, from, "", p.assigned())
		n.words = key
		return n
	case p.attempt(func() bool { return p.keyword("if") && !p.sees("=") }):
		return p.conditional(from, p.block)
	}
	path := []string{p.word()}
	for p.take(".") {
		path = append(path, p.name())
	}
	p.require(path[0] != "" && p.spaces())
	if path[0] == "root" {
		path = path[1:]
	}
	n := p.node(kindAssign, from, "", p.assigned())
	n.words = path
	return n
}

func (p *parser) assigned() *node {
	p.require(p.keyword("="))
	return p.query()
}

// conditional parses what follows the word if. The results are blocks in a statement, and queries in a query.
func (p *parser) conditional(from int, result func() *node) *node {
	var kids []*node
	for more := true; more; {
		kids = append(kids, p.query())
		p.blank()
		kids = append(kids, result())
		more = p.attempt(func() bool {
			p.blank()
			return p.keyword("else if")
		})
	}
	hasElse := p.attempt(func() bool {
		p.blank()
		p.need("else")
		p.blank()
		return p.sees("{")
	})
	if hasElse {
		kids = append(kids, p.omitted(), result())
	}
	return p.node(kindIf, from, "", kids...)
}
