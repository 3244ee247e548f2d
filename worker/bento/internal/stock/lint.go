package stock

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Lint is one finding of a binary's linter.
type Lint struct {
	Line int
	Text string
}

var lintLine = regexp.MustCompile(`(?m)` + inherited(0) + `\((\d+),\d+\) (.*)$`)

// RunLinter has the binary at path lint a config.
func RunLinter(path, dir string, env []string, config string, patience time.Duration) (lints []Lint, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var said strings.Builder
	cmd := exec.CommandContext(ctx, path, "lint", inherited(0))
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = dir, &said, &said, time.Second
	cmd.Env = append(cmd.Environ(), env...)
	if err = startWith(cmd, []byte(config)); err == nil {
		err = cmd.Wait()
	}
	for _, match := range lintLine.FindAllStringSubmatch(said.String(), -1) {
		line, _ := strconv.Atoi(match[1])
		lints = append(lints, Lint{Line: line, Text: match[2]})
	}
	if err == nil || lints != nil {
		return lints, nil
	}
	if first, _, _ := strings.Cut(strings.TrimSpace(said.String()), "\n"); first != "" {
		err = fmt.Errorf("%w: %.200q", err, first)
	}
	return nil, errors.Join(err, ctx.Err())
}
