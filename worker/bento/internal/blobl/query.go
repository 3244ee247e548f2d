package blobl

import "slices"

// precedence lists the operators, from those that bind least.
var precedence = [][]string{{"&&", "||"}, {"==", "!=", ">=", "<=", ">", "<"}, {"+", "-"}, {"*", "/", "%", "|"}}

func (p *parser) query() *node {
	p.spaces()
	if n := p.parsed[p.at]; n != nil && !p.failed {
		p.at = n.to
		return n
	}
	return p.nested(func() *node { return p.operation(0) })
}

func (p *parser) operation(level int) *node {
	if level == len(precedence) {
		return p.operand()
	}
	from := p.at
	first := p.operation(level + 1)
	var rest []*node
	var operators []string
	for operator := p.operator(level); operator != ""; operator = p.operator(level) {
		p.blank()
		operators, rest = append(operators, operator), append(rest, p.operation(level+1))
	}
	if rest == nil {
		return first
	}
	n := p.node(kindOperation, from, "", slices.Insert(rest, 0, first)...)
	n.words = operators
	return n
}

// operator moves past an operator of one precedence, if one comes next on the line.
func (p *parser) operator(level int) string {
	before := p.at
	p.spaces()
	for _, operator := range precedence[level] {
		isHalfOfOr := operator == "|" && p.sees("||")
		if !isHalfOfOr && p.take(operator) {
			return operator
		}
	}
	p.at = before
	return ""
}

func (p *parser) operand() *node {
	from := p.at
	if p.take("-") {
		p.blank()
		return p.node(kindMinus, from, "", p.negatable())
	}
	return p.negatable()
}

func (p *parser) negatable() *node {
	from := p.at
	if p.take("!") {
		p.spaces()
		return p.node(kindNot, from, "", p.chain())
	}
	return p.chain()
}

// chain parses a value with the fields, methods and indexes that follow it.
func (p *parser) chain() *node {
	n := p.value()
	for {
		switch {
		case p.take("."):
			p.blank()
			n = p.member(n)
		case p.take("["):
			n = p.subscript(n)
		default:
			return n
		}
	}
}

func (p *parser) member(target *node) *node {
	switch {
	case p.sees("("):
		return p.node(kindWithin, target.from, "", target, p.enclosed("(", ")"))
	case p.seesCall():
		return p.call(kindMethod, target.from, target)
	}
	return p.node(kindField, target.from, p.name(), target)
}

// subscript parses what follows a square bracket.
func (p *parser) subscript(target *node) *node {
	kids := []*node{target}
	var parts subscript
	for more := true; more; more = p.take(":") {
		from := p.at
		p.blank()
		isOmitted := p.sees(":") || p.sees("]")
		if isOmitted {
			kids = append(kids, p.omitted())
		} else {
			kids = append(kids, p.query())
		}
		p.blank()
		parts = append(parts, subscriptPart{span{from, p.at}, isOmitted})
	}
	p.need("]")
	kind := kindSlice
	if len(parts) == 1 {
		kind = kindIndex
		p.require(!parts[0].isOmitted)
	}
	p.require(len(parts) <= len(sliceParameters))
	if !p.failed {
		p.subscripts = append(p.subscripts, parts)
	}
	return p.node(kind, target.from, "", kids...)
}

func (p *parser) enclosed(opener, closer string) *node {
	p.need(opener)
	p.blank()
	n := p.query()
	p.blank()
	p.need(closer)
	return n
}

func (p *parser) value() *node {
	from := p.at
	switch {
	case p.keyword("match"):
		return p.match(from)
	case p.keyword("if"):
		return p.conditional(from, func() *node { return p.enclosed("{", "}") })
	case p.ahead(func() bool { return p.word() != "" && p.spaces() && p.keyword("->") }):
		name := p.word()
		p.require(p.afterSpaces("->"))
		return p.node(kindLambda, from, name, p.query())
	case p.sees("("):
		return p.node(kindGroup, from, "", p.enclosed("(", ")"))
	case p.sees("["):
		return p.array()
	case p.sees("{"):
		return p.object()
	case p.sees(tripleQuote):
		return p.node(kindString, from, p.tripleQuoted())
	case p.sees(`"`):
		return p.node(kindString, from, p.quoted())
	case p.sees("-") || isDigit(p.peek()):
		return p.number()
	case p.take("$"):
		p.require(isWordByte(p.peek()))
		return p.node(kindVariable, from, p.word())
	case p.take("@"):
		if p.seesName() {
			return p.node(kindMeta, from, p.name())
		}
		return p.node(kindMeta, from, "")
	case p.seesCall():
		return p.call(kindFunction, from)
	}
	name := p.name()
	if name == "true" || name == "false" || name == "null" {
		return p.node(kindConstant, from, name)
	}
	return p.node(kindName, from, name)
}

func (p *parser) number() *node {
	from := p.at
	p.take("-")
	p.require(p.takeWhile(isDigit) != "")
	p.attempt(func() bool { return p.take(".") && p.takeWhile(isDigit) != "" })
	return p.node(kindConstant, from, p.text[from:p.at])
}

func (p *parser) array() *node {
	from := p.at
	var elements []*node
	p.list("[", "]", p.comma, func() { elements = append(elements, p.query()) })
	return p.node(kindArray, from, "", elements...)
}

func (p *parser) object() *node {
	from := p.at
	var kids []*node
	p.list("{", "}", p.comma, func() {
		key := p.query()
		p.require(p.afterSpaces(":"))
		p.blank()
		kids = append(kids, key, p.query())
	})
	return p.node(kindObject, from, "", kids...)
}

func (p *parser) seesCall() bool {
	return p.ahead(func() bool { return p.word() != "" && p.sees("(") })
}

// call parses a name and its arguments, which it puts after kids.
func (p *parser) call(kind kind, from int, kids ...*node) *node {
	nameFrom := p.at
	name := p.word()
	p.list("(", ")", p.comma, func() { kids = append(kids, p.argument()) })
	n := p.node(kind, from, name, kids...)
	n.nameSpan = span{nameFrom, nameFrom + len(name)}
	return n
}

func (p *parser) argument() *node {
	from := p.at
	if !p.attempt(func() bool { return p.word() != "" && p.take(":") }) {
		return p.query()
	}
	name := p.text[from : p.at-len(":")]
	return p.node(kindArgument, from, name, p.query())
}

// match parses what follows the word match.
func (p *parser) match(from int) *node {
	kids := []*node{p.omitted()}
	if !p.ahead(p.lineBreak) && !p.seesCases() {
		kids[0] = p.query()
	}
	p.blank()
	p.list("{", "}", func() bool { return p.comma() || p.lineBreak() }, func() {
		pattern := p.query()
		if pattern.is(kindName, "_") {
			pattern.kind = kindOmitted
		}
		p.require(p.afterSpaces("=>"))
		kids = append(kids, pattern, p.query())
	})
	return p.node(kindMatch, from, "", kids...)
}

// seesCases tells the cases of a match from an object that is its subject. They differ only after the first query.
func (p *parser) seesCases() bool {
	before := p.at
	if !p.take("{") {
		return false
	}
	p.blank()
	isObject := p.sees("}")
	if !isObject {
		if p.parsed == nil {
			p.parsed = map[int]*node{}
		}
		from := p.at
		first := p.query()
		p.parsed[from], isObject = first, p.afterSpaces(":")
	}
	if !p.failed {
		p.at = before
	}
	return !isObject
}
