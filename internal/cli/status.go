package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/supervisor"
)

func statusCommand() *cobra.Command {
	var stateDir string
	var asJSON bool
	var server supervisor.NATS
	cmd := &cobra.Command{
		Use:   "status [GEAR]",
		Short: "Show what the gears of a running scenario are doing",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			status, err := fetchStatus(cmd.Context(), stateDir, server)
			if err != nil {
				return err
			}
			if len(args) == 1 {
				status.Gears = slices.DeleteFunc(status.Gears, func(g supervisor.GearStatus) bool { return g.Name != args[0] })
				if len(status.Gears) == 0 {
					return fmt.Errorf("%w: %q\nhint: gearbox status lists them", supervisor.ErrNoSuchGear, args[0])
				}
			}
			if asJSON {
				err = json.NewEncoder(os.Stdout).Encode(status)
			} else {
				err = printStatus(status)
			}
			if err == nil && !status.Healthy() {
				return exitCode(exitFailed)
			}
			return err
		},
	}
	addFindFlag(cmd.Flags(), &stateDir)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	addNATSFlags(cmd.Flags(), &server, "ask every supervisor on the NATS server at `URL`")
	return cmd
}

func fetchStatus(ctx context.Context, stateDir string, server supervisor.NATS) (supervisor.Status, error) {
	if server.URL != "" {
		return statusOverNATS(ctx, server)
	}
	client, err := connect(stateDir)
	if err != nil {
		return supervisor.Status{}, err
	}
	return client.Status(ctx)
}

func printStatus(status supervisor.Status) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "GEAR\tTYPE\tSTATE\tPIDS\tRESTARTS\tIN\tOUT\tFAILED\tIN FLIGHT")
	for _, g := range status.Gears {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\n", g.Name, g.Type, g.State,
			strings.Trim(fmt.Sprint(g.PIDs), "[]"), g.Restarts, g.In, g.Out, g.Failed, g.InFlight)
	}
	for _, g := range status.Gears {
		if g.Detail != "" {
			fmt.Fprintf(table, "%s: %s\n", g.Name, printable.Line(g.Detail))
		}
	}
	return table.Flush()
}
