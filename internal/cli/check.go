package cli

import (
	"fmt"
	"os"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/supervisor"
)

func checkCommand(engine *supervisor.Engine) *cobra.Command {
	var set []string
	cmd := &cobra.Command{
		Use:   "check SCENARIO...",
		Short: "Find what is wrong with scenarios, and start nothing",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) (outcome error) {
			for _, path := range paths {
				if err := checkFile(engine, path, set); err != nil {
					fmt.Fprintln(os.Stderr, printable.Text(err.Error()))
					outcome = exitCode(exitError)
				}
			}
			return outcome
		},
	}
	addSetFlag(cmd.Flags(), &set)
	return cmd
}

func checkFile(engine *supervisor.Engine, path string, set []string) error {
	scenario, err := supervisor.Load(path, set...)
	if err != nil {
		return err
	}
	warnings, err := supervisor.Check(scenario, supervisor.Options{Engine: engine})
	for _, warning := range warnings {
		fmt.Fprintln(os.Stderr, "warning:", warning)
	}
	if err == nil {
		fmt.Printf("%s: ok, %s and %s\n", printable.Line(path),
			english.Plural(len(scenario.Gears), "gear", ""), english.Plural(len(scenario.Wires), "wire", ""))
	}
	return err
}
