package stock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
)

// RunLinter has the binary at path lint a config that has a rewrite.Canary.
func RunLinter(path, text string, patience time.Duration) (lints []benthos.BinaryLint, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var said strings.Builder
	cmd := exec.CommandContext(ctx, path, lintArgs...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &said, &said, time.Second
	if err = startWith(cmd, []byte(text)); err == nil {
		err = cmd.Wait()
	}
	lints = benthos.ParseLints(said.String(), inherited(0))
	if slices.ContainsFunc(lints, func(lint benthos.BinaryLint) bool { return !lint.Deprecation }) {
		return slices.DeleteFunc(lints, func(lint benthos.BinaryLint) bool { return strings.Contains(lint.Text, rewrite.Canary) }), nil
	}
	err = cmp.Or(err, errors.New("it passes a config that is wrong"))
	if first, _, _ := strings.Cut(strings.TrimSpace(said.String()), "\n"); first != "" {
		err = fmt.Errorf("%w: %.200q", err, first)
	}
	return nil, errors.Join(err, ctx.Err())
}
