package benthos

import (
	"net/http"
	"regexp"
	"strings"
)

// CustomLogKey is the field by which the engine marks the lines of a log processor.
const CustomLogKey = "custom_source"

// InputEnded is the debug line that is the engine's one sign of an input that has ended or been removed.
const InputEnded = "Waiting for pending acks to resolve before shutting down."

// The end of a line may hold a peer's words, so only its start, which is the engine's, decides anything.
var (
	nowActive         = regexp.MustCompile(`^(?:In|Out)put type \w+ is now active$`)
	valueStart        = regexp.MustCompile(`: | ['"]`)
	logProcessorError = regexp.MustCompile(`^(Failed to execute fields mapping|Failed to extract fields object|(Message|Field .*) interpolation error): `)
)

// SaysActive reports whether a log line only says that a component has connected.
func SaysActive(line string) bool { return nowActive.MatchString(line) }

// SaysUnreachable reports whether a log line says that a component has failed to connect, and why.
func SaysUnreachable(line string) (reason string, says bool) {
	_, reason, _ = strings.Cut(line, ": ")
	return reason, strings.HasPrefix(line, "Failed to connect to")
}

// SaysLogProcessorFailed reports whether a log processor's line is not the user's, but says why it could not make that.
func SaysLogProcessorFailed(line string) bool { return logProcessorError.MatchString(line) }

// CutValues cuts a log line where the engine's own words end.
func CutValues(line string) (words, values string) {
	if at := valueStart.FindStringIndex(line); at != nil {
		return line[:at[0]], line[at[0]:]
	}
	return line, ""
}

var (
	pathInError = regexp.MustCompile(`path (root\.[\w.-]*\w)`)
	// preamble is the engine's list of the components that it was inside when it failed.
	preamble = regexp.MustCompile(`^.*(?:failed to init \w+ (?:<no label>|'[^']*')(?: path root[\w.-]*)?|path root[\w.-]*): `)
)

// SplitBuildError returns the path of the component that a constructor's error is about, or "", and what is wrong with it.
func SplitBuildError(err error) (path, text string) {
	if paths := pathInError.FindAllStringSubmatch(err.Error(), -1); paths != nil {
		path = paths[len(paths)-1][1]
	}
	return path, preamble.ReplaceAllString(err.Error(), "")
}

// IsRefusalResponse reports whether an http_server input is answering a refused message, with the error's text.
func IsRefusalResponse(status int, header http.Header) bool {
	// http.Error sets this header, and a sync_response with a status of its own does not.
	return status == http.StatusBadGateway && header.Get("X-Content-Type-Options") != ""
}

// What the linter and the constructors say. The first group of UnknownField is the field, and that of Dangling the sort of resource.
var (
	UnknownType  = regexp.MustCompile(`unable to infer \w+ type(?::| from candidates:)|failed to obtain docs for \w+ type`)
	UnknownField = regexp.MustCompile(`field (\S+) (?:not recognised|is invalid when)`)
	Dangling     = regexp.MustCompile(`(cache|input|output|processor|rate limit) (?:resource|named) .* not found`)
)
