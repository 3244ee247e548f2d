package blobl

import (
	"strings"
	"unicode/utf8"
)

// eachPiece visits a mapping as its strings, its comments and the code between them.
// It needs no tree, so a mapping with a mistake reaches the engine with that mistake only.
func eachPiece(mapping string, visit func(piece string, isCode bool)) {
	for s := (scanner{text: mapping}); !s.atEnd(); {
		from, isCode := s.at, false
		switch {
		case s.comment():
		case s.sees(tripleQuote):
			s.passTripleQuoted()
		case s.sees(`"`):
			s.passQuoted()
		default:
			s.takeWhile(func(c byte) bool { return c != '#' && c != '"' })
			isCode = true
		}
		visit(mapping[from:s.at], isCode)
	}
}

// SplitStatements turns each semicolon between statements into a line break.
// fluxrig's documentation writes them, and the engine does not know them.
// Every other character keeps its offset.
func SplitStatements(mapping string) string {
	if !strings.Contains(mapping, ";") {
		return mapping
	}
	var split strings.Builder
	eachPiece(mapping, func(piece string, isCode bool) {
		if isCode {
			piece = strings.ReplaceAll(piece, ";", "\n")
		}
		split.WriteString(piece)
	})
	return split.String()
}

// Unsplit takes a line and a column, from 1, of what SplitStatements made of a
// mapping, and returns them for the mapping itself.
func Unsplit(mapping string, line, column int) (int, int) {
	line, start := placeAfter(mapping[:lineStart(SplitStatements(mapping), line)])
	return line, start + column - 1
}

// PlaceOfError is Unsplit for the place in one of the engine's errors, which is off after a line that is not all ASCII.
// The engine takes the error's offset in runes, and finds its line by lengths in bytes.
func PlaceOfError(mapping string, line, column int) (int, int) {
	return placeAfter(mapping[:offsetOfError(SplitStatements(mapping), line, column)])
}

// PlaceOfLoweredError is PlaceOfError where the engine was given what Lower made of the split mapping.
func PlaceOfLoweredError(mapping string, line, column int) (int, int) {
	split := SplitStatements(mapping)
	edits := mappingLowering(split)
	offset := offsetOfError(withEdits(split, edits), line, column)
	for _, e := range edits {
		if offset < e.from+len(e.text) {
			offset = min(offset, e.from)
			break
		}
		offset -= len(e.text) - (e.to - e.from)
	}
	return placeAfter(mapping[:offset])
}

func offsetOfError(text string, line, column int) int {
	runes := lineStart(text, line) + column - 1
	for offset := range text {
		if runes <= 0 {
			return offset
		}
		runes--
	}
	return len(text)
}

func lineStart(text string, line int) (offset int) {
	for ; line > 1; line-- {
		offset += strings.IndexByte(text[offset:], '\n') + 1
	}
	return offset
}

func placeAfter(text string) (line, column int) {
	return 1 + strings.Count(text, "\n"), 1 + utf8.RuneCountInString(text[strings.LastIndexByte(text, '\n')+1:])
}

// EndComment adds the line break without which the engine refuses a comment after the last statement.
func EndComment(mapping string) string {
	last := ""
	eachPiece(mapping, func(piece string, _ bool) { last = piece })
	if strings.HasPrefix(last, "#") {
		return mapping + "\n"
	}
	return mapping
}
