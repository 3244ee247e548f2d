// Package cli is the gearbox command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/supervisor"
)

// The exit codes.
const (
	exitOK          = 0
	exitError       = 1
	exitUsage       = 2
	exitFailed      = 3 // some messages failed, or a gear is unhealthy
	exitNotFound    = 4 // no such supervisor or gear
	exitInterrupted = 5 // a job was stopped before its end
)

// exitCode ends the command with a code and no words: they have been said.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// usageError is a mistake on the command line that cobra could not see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs the command in os.Args, and returns its exit code.
func Main(engine *supervisor.Engine, version string) int {
	if code, wasInit := proc.RunAsInit(); wasInit {
		return code
	}
	root := &cobra.Command{
		Use:     "gearbox",
		Short:   "Run message pipelines with every gear in its own supervised process",
		Version: version,
		Long: "Gearbox runs a fluxrig scenario, or a plain Bento config, with every gear in its own\n" +
			"process. When a gear crashes, it is restarted and what it held is replayed.\n\n" +
			"Exit codes: 0 good; 1 error; 2 usage; 3 some messages failed, or a gear is unhealthy;\n" +
			"4 no such supervisor or gear; 5 a job was stopped before its end.",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// Cobra checks flags and arguments before it runs this, so any error before then is one of usage.
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		parsed = err == nil
		return err
	}
	root.AddCommand(runCommand(engine), checkCommand(engine), pipeCommand(engine), statusCommand(), dlqCommand())
	root.AddCommand(append(gearCommands(), reloadCommand(), logsCommand(), tapCommand())...)
	root.AddCommand(initCommand(), conformCommand(), graphCommand(), schemaCommand())

	cmd, err := root.ExecuteContextC(context.Background())
	stderrLog.Flush()
	var silent exitCode
	if err == nil {
		return exitOK
	} else if errors.As(err, &silent) {
		return int(silent)
	}
	code := codeOf(err)
	switch {
	case !parsed || errors.As(err, new(usageError)):
		code, err = exitUsage, hint.Wrap(err, "see "+cmd.CommandPath()+" --help")
	case errors.Is(err, control.ErrNotRunning):
		err = hint.Wrap(err, "start one with gearbox run, or name its directory with --state")
	}
	fmt.Fprintln(os.Stderr, "gearbox:", printable.Text(err.Error()))
	return code
}

// codeOf returns the exit code of a command that has run.
func codeOf(err error) int {
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, supervisor.ErrInterrupted):
		return exitInterrupted
	case errors.Is(err, supervisor.ErrMessagesFailed):
		return exitFailed
	case errors.Is(err, control.ErrNotRunning), errors.Is(err, supervisor.ErrNoSuchGear), errors.Is(err, errNoState):
		return exitNotFound
	}
	return exitError
}
