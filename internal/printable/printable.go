// Package printable makes users' text safe to show on a terminal.
package printable

import (
	"strconv"
	"strings"
)

var keepQuotes = strings.NewReplacer(`\\`, `\`, `\"`, `"`)

// Line escapes control characters, line breaks among them, and bytes that are not UTF-8.
func Line(s string) string {
	quoted := strconv.Quote(s)
	return keepQuotes.Replace(quoted[1 : len(quoted)-1])
}

// Text is Line for each line of s. It keeps tabs.
func Text(s string) string {
	var text strings.Builder
	for len(s) > 0 {
		end := strings.IndexAny(s, "\n\t")
		if end < 0 {
			return text.String() + Line(s)
		}
		text.WriteString(Line(s[:end]) + s[end:end+1])
		s = s[end+1:]
	}
	return text.String()
}
