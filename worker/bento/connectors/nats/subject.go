package nats

import (
	"errors"
	"fmt"
	"strings"
)

// longestSubject leaves room for the rest of a line within the server's usual max_control_line. It hangs up on a longer one.
const longestSubject = 4000

// checkSubject refuses what the server would drop in silence, or take for more of the protocol.
func checkSubject(subject string) error {
	switch {
	case subject == "":
		return errors.New("the subject is empty")
	case len(subject) > longestSubject:
		return fmt.Errorf("the subject has %d bytes, and the limit is %d", len(subject), longestSubject)
	case strings.ContainsAny(subject, whiteSpace):
		return errors.New("the subject has white space in it")
	case strings.ContainsAny(subject, "\x00\uFFFD"): // The second matches whatever is not UTF-8.
		return errors.New("the subject is not text")
	case subject[0] == '.' || subject[len(subject)-1] == '.' || strings.Contains(subject, ".."):
		return errors.New("the subject has an empty token: a dot at either end, or two in a row")
	}
	return nil
}

const whiteSpace = " \t\r\n\f"

// checkFilter is checkSubject for one that is read from.
func checkFilter(subject string) error {
	if strings.Contains("."+subject, ".>.") {
		return errors.New("the subject has > before its last token")
	}
	return checkSubject(subject)
}

// checkName is for a field that names a stream or a consumer, if it is set.
func checkName(field, name string) error {
	if strings.ContainsAny(name, whiteSpace+`.*>/\`) {
		return fmt.Errorf(`%s %q has white space or one of . * > / \ in it`, field, name)
	}
	return nil
}

func isHeaderName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
