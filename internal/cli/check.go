package cli

import (
	"fmt"
	"os"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/supervisor"
)

func checkCommand(engine *supervisor.Engine) *cobra.Command {
	var reading scenario.Options
	options := supervisor.Options{Engine: engine}
	cmd := &cobra.Command{
		Use:   "check SCENARIO...",
		Short: "Find what is wrong with scenarios, and start nothing",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) (outcome error) {
			for _, path := range paths {
				if err := checkFile(options, path, reading); err != nil {
					fmt.Fprintln(os.Stderr, printable.Text(err.Error()))
					outcome = exitCode(exitError)
				}
			}
			return outcome
		},
	}
	addReadingFlags(cmd.Flags(), &reading)
	addRackFlag(cmd.Flags(), &options.Rack)
	cmd.Flags().StringVar(&options.NATS.URL, "nats", "", "check as for a run with this `URL`; nothing connects to it")
	return cmd
}

func checkFile(options supervisor.Options, path string, reading scenario.Options) error {
	loaded, err := scenario.Load(path, reading)
	if err != nil {
		return err
	}
	warnings, err := supervisor.Check(loaded, options)
	for _, warning := range warnings {
		fmt.Fprintln(os.Stderr, "warning:", warning)
	}
	if err == nil {
		fmt.Printf("%s: ok, %s and %s\n", printable.Line(path),
			english.Plural(len(loaded.Gears), "gear", ""), english.Plural(len(loaded.Wires), "wire", ""))
	}
	return err
}
