package cli

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/supervisor"
)

// This file holds the commands that describe scenarios to other tools.

func graphCommand() *cobra.Command {
	var set []string
	cmd := &cobra.Command{
		Use:               "graph SCENARIO",
		Short:             "Print a scenario's gears and wires as a Mermaid flowchart",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeScenarios,
		RunE: func(_ *cobra.Command, args []string) error {
			s, err := supervisor.Load(args[0], set...)
			if err == nil {
				_, err = fmt.Print(s.Mermaid())
			}
			return err
		},
	}
	addSetFlag(cmd.Flags(), &set)
	return cmd
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "schema",
		Short:             "Print a JSON Schema of the scenario format, for editors",
		Example:           "  gearbox schema > gearbox.schema.json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			out := json.NewEncoder(os.Stdout)
			out.SetIndent("", "  ")
			return out.Encode(scenario.Schema())
		},
	}
}
