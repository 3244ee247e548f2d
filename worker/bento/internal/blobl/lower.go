package blobl

import "strings"

// The methods that Lower calls. A Bloblang environment has to have them.
const (
	// IndexMethod takes the index.
	IndexMethod = "bracket_index"
	// SliceMethod takes any of from, to and step, by name.
	SliceMethod = "bracket_slice"
)

var sliceParameters = []string{"from", "to", "step"}

// subscript is the one to three parts in a pair of square brackets.
type subscript []subscriptPart

// subscriptPart spans all that is between a bracket or colon and the next.
type subscriptPart struct {
	span
	isOmitted bool
}

// Lower returns a mapping with calls in the places of x[i] and x[a:b:c]. Every query keeps its line.
// A mapping with a mistake is lowered up to there, so that the engine refuses it for that and not for a bracket.
func Lower(mapping string) string { return withEdits(mapping, mappingLowering(mapping)) }

// LowerInterpolation is Lower for an interpolated string.
func LowerInterpolation(text string) string {
	if !strings.Contains(text, queryOpener) || !strings.Contains(text, "[") {
		return text
	}
	p := newParser(text)
	p.interpolation()
	return withEdits(text, lowering(p.subscripts))
}

// Lowered returns a Reader that lowers what read gives.
func Lowered(read Reader) Reader {
	return func(path string) ([]byte, error) {
		text, err := read(path)
		return []byte(Lower(string(text))), err
	}
}

func mappingLowering(mapping string) []edit {
	if !strings.Contains(mapping, "[") {
		return nil
	}
	_, subscripts := readMapping(mapping)
	return lowering(subscripts)
}

// lowering replaces only brackets and colons. A part goes in round brackets, where line breaks and comments may stand.
func lowering(subscripts []subscript) (edits []edit) {
	for _, parts := range subscripts {
		text := "." + SliceMethod + "("
		for i, part := range parts {
			opener, closer := sliceParameters[i]+": (", "), "
			if len(parts) == 1 {
				text, opener, closer = "."+IndexMethod+"(", "(", ")"
			} else if part.isOmitted {
				opener, closer = "", ""
			}
			edits = append(edits, edit{span{part.from - 1, part.from}, text + opener})
			text = closer
		}
		end := parts[len(parts)-1].to
		edits = append(edits, edit{span{end, end + 1}, text + ")"})
	}
	return inOrder(edits)
}
