package childcheck

import (
	"bufio"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// crashLine matches the line with which the Go runtime says why it gives up, before it lists the stacks.
var crashLine = regexp.MustCompile(`^(panic|fatal error|SIG[A-Z]+): `)

// lastWords reads stderr to its end, and returns the start of the line that best tells why a process died.
func lastWords(stderr io.Reader) (words string) {
	crashed := false
	for lines := bufio.NewReader(stderr); ; {
		// A long line comes in pieces, so that it takes no more memory than a short one.
		piece, _, err := lines.ReadLine()
		if err != nil {
			return fmt.Sprintf("%.300s", words)
		}
		if line := strings.TrimSpace(string(piece)); line != "" && !crashed {
			words, crashed = line, crashLine.MatchString(line)
		}
	}
}
