package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/conform"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/internal/proc"
)

func conformCommand() *cobra.Command {
	var options conform.Options
	var settings string
	cmd := &cobra.Command{
		Use:   "conform -- CMD ARGS...",
		Short: "Test a worker, in any language, against the protocol",
		Long: "Conform plays the supervisor, and starts the worker afresh for each check. It judges frames, not\n" +
			"bodies: a worker may fail every message and still pass. The worker does get messages, so point a\n" +
			"sink at something that does not matter. The exit code is 1 if a check fails.",
		Example: "  gearbox conform -- python3 score.py\n  gearbox conform --settings '{limit: 500}' -- ./score",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			if options.Timeout <= 0 {
				return usagef("--timeout must be more than zero")
			}
			if err := yaml.Unmarshal([]byte(settings), &options.Settings); err != nil {
				return usagef("--settings must be a YAML or JSON mapping, such as '{limit: 500}'")
			}
			if options.Command.Path, err = proc.Find(args[0], ""); err != nil {
				return err
			}
			options.Command.Args = args[1:]
			return printConformance(options)
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 10*time.Second, "how long the worker may take to start, and over each step")
	cmd.Flags().StringVar(&settings, "settings", "", "the worker's settings, as a YAML or JSON `MAPPING`")
	return cmd
}

func printConformance(options conform.Options) error {
	made, failed := 0, 0
	for outcome := range conform.Run(options) {
		if made++; outcome.Err == nil {
			fmt.Printf("ok    %-8s %s\n", outcome.Name, outcome.Rule)
			continue
		}
		failed++
		fmt.Printf("FAIL  %-8s %s\n", outcome.Name, outcome.Rule)
		for line := range strings.SplitSeq(outcome.Err.Error(), "\n") {
			fmt.Printf("      %s\n", printable.Line(line))
		}
		for _, line := range outcome.Printed {
			fmt.Printf("      | %s\n", printable.Line(fmt.Sprintf("%.200s", line)))
		}
	}
	if failed > 0 {
		fmt.Printf("%d of %s failed\n", failed, english.Plural(made, "check", ""))
		return exitCode(exitError)
	}
	fmt.Printf("all %d checks passed\n", made)
	return nil
}
