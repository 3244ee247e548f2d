package sql

import "strings"

// A statement is SQL as the server gets it.
type statement struct {
	text string
	kind kind
}

// A kind says how statements may be sent together.
type kind int

const (
	// solitary ones may end a transaction or not run in one, as a procedure, a script or a change of schema may.
	solitary kind = iota
	// reading ones need no commit, so sharing a transaction would gain nothing.
	reading
	writing
)

// statementOf errs towards solitary, which is always right: it takes a semicolon in a string for the end of a statement.
func statementOf(text string) statement {
	s := statement{text: text}
	if strings.Contains(strings.TrimRight(text, "; \t\r\n"), ";") {
		return s
	}
	rest := pastComments(text)
	afterWord := strings.TrimLeftFunc(rest, func(r rune) bool { return 'a' <= r|0x20 && r|0x20 <= 'z' })
	switch strings.ToLower(rest[:len(rest)-len(afterWord)]) {
	case "select":
		s.kind = reading
	case "insert", "update", "delete", "replace", "merge", "with":
		s.kind = writing
	}
	return s
}

// asWrite is for an output, whose SELECT is there for a function's effects, and so has to keep its order and commit.
// A notification stays apart, since a transaction sends two that are alike only once.
func (s statement) asWrite() statement {
	if s.kind == reading && !strings.Contains(strings.ToLower(s.text), "pg_notify") {
		s.kind = writing
	}
	return s
}

// pastComments stops at one that MySQL or MariaDB would run.
func pastComments(text string) string {
	for {
		text = strings.TrimSpace(text)
		switch {
		case strings.HasPrefix(text, "--"):
			_, text, _ = strings.Cut(text, "\n")
		case strings.HasPrefix(text, "/*") && !strings.HasPrefix(text, "/*!") && !strings.HasPrefix(text, "/*M!"):
			_, text, _ = strings.Cut(text[2:], "*/")
		default:
			return text
		}
	}
}
