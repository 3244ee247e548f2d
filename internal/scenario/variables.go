package scenario

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// variables expands ${NAME} in two steps. Before parsing, each reference
// becomes a word that is harmless anywhere in YAML; afterwards, the words that
// ended up in scalars become values. So a value never meets the parser.
type variables struct {
	lookup func(string) (string, bool)
	marker string // a placeholder is marker, an index into refs, marker
	refs   []reference
}

type reference struct {
	name       string // "" for an escaped reference, whose text is the fallback
	fallback   string
	hasDefault bool
	line       int
}

func newVariables(lookup func(string) (string, bool)) *variables {
	// Random, so that no file can spell it, even with escapes.
	return &variables{lookup: lookup, marker: "Q" + strings.ToLower(rand.Text()[:12])}
}

// The closing braces are optional so that a match never has to be given up,
// which would make a long line of unclosed references quadratic.
var referencePattern = regexp.MustCompile(`\$\{(\{?)([\w.]+)(:(?:\$\{[^}\n]+\}|[^}\n])*)?(\}{0,2})`)

// hide swaps each reference for a placeholder.
func (v *variables) hide(text string) string {
	var out strings.Builder
	line, done := 1, 0
	for _, m := range referencePattern.FindAllStringSubmatchIndex(text, -1) {
		opened, closed := 1+m[3]-m[2], m[9]-m[8]
		if closed < opened {
			continue
		}
		line += strings.Count(text[done:m[0]], "\n")
		ref := reference{name: text[m[4]:m[5]], line: line}
		if opened == 2 {
			ref.name, ref.fallback, ref.hasDefault = "", "${"+text[m[4]:m[8]]+"}", true
		} else if m[6] >= 0 {
			ref.fallback, ref.hasDefault = text[m[6]+1:m[7]], true
		}
		out.WriteString(text[done:m[0]] + v.marker + strconv.Itoa(len(v.refs)) + v.marker)
		v.refs = append(v.refs, ref)
		done = m[8] + opened
	}
	return out.String() + text[done:]
}

// fill puts values in the place of a scalar's placeholders.
func (r *resolver) fill(n *yaml.Node) {
	if r.vars == nil || !strings.Contains(n.Value, r.vars.marker) {
		return
	}
	parts := strings.Split(n.Value, r.vars.marker)
	complete, breaksLines := true, false
	for i := 1; i < len(parts); i += 2 {
		index, _ := strconv.Atoi(parts[i])
		text, ok := r.valueOf(r.vars.refs[index], n.Style)
		if !r.grow(n, len(text)) {
			return
		}
		parts[i] = text
		complete = complete && ok
		breaksLines = breaksLines || strings.Contains(text, "\n")
	}
	n.Value = strings.Join(parts, "")
	if n.Style == 0 {
		// Unquoted, it is a number, a boolean or nothing if it now reads so.
		if n.Tag = ""; n.Value == "" || isTyped(n) {
			n.Tag = n.ShortTag()
		} else {
			n.Tag = tagString
		}
	}
	if breaksLines || strings.IndexFunc(n.Value, unicode.IsSpace) == 0 {
		quoteLineBreaks(n)
	}
	if !complete {
		n.Tag = tagUnset
	}
}

func (r *resolver) valueOf(ref reference, style yaml.Style) (string, bool) {
	var text string
	var set bool
	if ref.name != "" {
		text, set = r.vars.lookup(ref.name)
	}
	switch {
	case text == "" && ref.hasDefault:
		return unquote(ref.fallback, style), true
	case !set:
		r.failAt(ref.line, fmt.Sprintf("the variable %s is not set", ref.name),
			fmt.Sprintf("set it, give it a default as in ${%[1]s:value}, or write ${{%[1]s}} to leave it for a shell", ref.name))
	case !utf8.ValidString(text):
		r.failAt(ref.line, fmt.Sprintf("the variable %s is not UTF-8", ref.name), "pass binary values in base64")
	default:
		return text, true
	}
	return "${" + ref.name + "}", false
}

// unquote reads a default by the rules of the quotes that it was written in.
func unquote(text string, style yaml.Style) string {
	var unescaped string
	switch {
	case style&yaml.SingleQuotedStyle != 0:
		return strings.ReplaceAll(text, "''", "'")
	case style&yaml.DoubleQuotedStyle != 0 && strings.Contains(text, `\`) && yaml.Unmarshal([]byte(`"`+text+`"`), &unescaped) == nil:
		return unescaped
	}
	return text
}
