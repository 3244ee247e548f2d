package blobl

// kind is what a node of the syntax tree stands for. Each comment says what the node holds.
type kind uint8

const (
	// Queries.
	kindString    kind = iota // name is the value
	kindConstant              // name is a number, true, false or null
	kindArray                 // the elements
	kindObject                // keys and values in turn
	kindName                  // name is this, root, a lambda's parameter or a field of this
	kindVariable              // $name
	kindMeta                  // @name, or all metadata without one
	kindFunction              // name(arguments)
	kindMethod                // target.name(arguments)
	kindArgument              // name: value
	kindField                 // target.name
	kindWithin                // target.(query)
	kindIndex                 // target[index]
	kindSlice                 // target[from:to] or target[from:to:step]
	kindGroup                 // (query)
	kindNot                   // !query
	kindMinus                 // -query
	kindOperation             // the operands; words has the operators between them, all of one precedence
	kindLambda                // name -> body
	kindIf                    // conditions and their results in turn; that of an else is omitted
	kindMatch                 // the subject, then patterns and their results in turn; the pattern _ is omitted
	kindOmitted               // stands for a part that is left out

	// Statements.
	kindBlock      // the statements
	kindAssign     // words is the path beneath root; the value
	kindAssignMeta // words is the key, or nothing for all metadata; the value
	kindLet        // let name = value
	kindMap        // map name block
	kindImport     // import name
	kindFrom       // from name, which is a whole mapping
)

type node struct {
	kind  kind
	name  string
	words []string
	kids  []*node
	span
	// nameSpan is where a call or an import has its name.
	nameSpan span
	height   int
}

// span is a range of bytes in a text.
type span struct{ from, to int }

// each visits n and everything beneath it.
func (n *node) each(visit func(*node)) {
	visit(n)
	for _, kid := range n.kids {
		kid.each(visit)
	}
}

// bare returns n without the brackets round it.
func (n *node) bare() *node {
	for n.kind == kindGroup {
		n = n.kids[0]
	}
	return n
}

func (n *node) is(kind kind, name string) bool { return n.kind == kind && n.name == name }

// literals returns the values of arguments, if all of them are written out as strings.
func literals(arguments []*node) (values []string, ok bool) {
	for _, argument := range arguments {
		if argument.kind == kindArgument {
			argument = argument.kids[0]
		}
		if argument = argument.bare(); argument.kind != kindString {
			return nil, false
		}
		values = append(values, argument.name)
	}
	return values, true
}
