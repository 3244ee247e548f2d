// Package redact keeps payloads, which errors quote, out of logs and status.
package redact

import (
	"regexp"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

// knownCauses are words in an error that help an operator and come from no payload.
var knownCauses = regexp.MustCompile(`connection refused|connection reset|no such host|network is unreachable|no route to host|` +
	`broken pipe|deadline exceeded|i/o timeout|permission denied|no space left on device|read-only file system|` +
	`no such file or directory|is a directory|not a directory|too many open files|address already in use|` +
	`certificate (signed by unknown authority|has expired|is not valid)|unexpected EOF|` + benthos.RefusedStatus)

// Cause returns ": " and the known cause in an error's text, or "".
func Cause(text string) string {
	if cause := knownCauses.FindString(text); cause != "" {
		return ": " + cause
	}
	return ""
}
