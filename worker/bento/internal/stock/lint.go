package stock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
)

// Lint is one finding of a binary's linter.
type Lint struct {
	Line int
	Text string
}

var lintLine = regexp.MustCompile(`(?m)` + inherited(0) + `\((\d+),\d+\) (.*)$`)

// RunLinter has the binary at path lint a config that has a rewrite.Canary.
func RunLinter(path, text string, patience time.Duration) (lints []Lint, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var said strings.Builder
	cmd := exec.CommandContext(ctx, path, lintArgs...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &said, &said, time.Second
	if err = startWith(cmd, []byte(text)); err == nil {
		err = cmd.Wait()
	}
	for _, match := range lintLine.FindAllStringSubmatch(said.String(), -1) {
		line, _ := strconv.Atoi(match[1])
		lints = append(lints, Lint{Line: line, Text: match[2]})
	}
	if lints != nil {
		return slices.DeleteFunc(lints, func(lint Lint) bool { return strings.Contains(lint.Text, rewrite.Canary) }), nil
	}
	err = cmp.Or(err, errors.New("it passes a config that is wrong"))
	if first, _, _ := strings.Cut(strings.TrimSpace(said.String()), "\n"); first != "" {
		err = fmt.Errorf("%w: %.200q", err, first)
	}
	return nil, errors.Join(err, ctx.Err())
}
