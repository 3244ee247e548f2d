package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/supervisor"
)

// This file holds the commands that act on a running supervisor.

// withClient gives cmd a --state flag, and has it run do with the supervisor that it finds.
func withClient(cmd *cobra.Command, do func(ctx context.Context, client *control.Client, args []string) error) *cobra.Command {
	var stateDir string
	addFindFlag(cmd.Flags(), &stateDir)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := connect(stateDir)
		if err != nil {
			return err
		}
		return do(cmd.Context(), client, args)
	}
	return cmd
}

func gearCommands() (commands []*cobra.Command) {
	for _, c := range []struct {
		verb        control.Verb
		short, done string
	}{
		{control.Start, "Start a gear that is stopped or in back-off", "running"},
		{control.Stop, "Stop a gear once it has answered what it holds; its messages wait", "stopped"},
		{control.Restart, "Replace a gear's workers once they have answered what they hold", "restarted"},
	} {
		cmd := &cobra.Command{Use: string(c.verb) + " GEAR", Short: c.short, Args: cobra.ExactArgs(1), ValidArgsFunction: completeGears}
		commands = append(commands, withClient(cmd, func(ctx context.Context, client *control.Client, args []string) error {
			if err := client.Command(ctx, c.verb, args[0]); err != nil {
				return err
			}
			_, err := fmt.Printf("%s: %s\n", args[0], c.done)
			return err
		}))
	}
	return commands
}

func reloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Read the scenario again, and replace only what changed",
		Long: "Reload checks the scenario file first. If it is bad, or a new worker does not come up, the old\n" +
			"scenario runs on. No message is lost. SIGHUP does the same.\n\n" +
			"It also reads the run's resource and template files again, and matches their globs anew.",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var imports scenario.ImportPaths
	addImportFlags(cmd.Flags(), &imports, "may be repeated, and replaces the run's from now on")
	return withClient(cmd, func(ctx context.Context, client *control.Client, _ []string) error {
		here, _ := os.Getwd() // Without one, the supervisor's will have to do.
		changes, err := client.ReloadWith(ctx, imports.From(here))
		if err == nil {
			_, err = fmt.Println(describeChanges(changes))
		}
		return err
	})
}

func describeChanges(changes supervisor.Changes) string {
	var parts []string
	for i, gears := range [][]string{changes.Added, changes.Replaced, changes.Removed} {
		if len(gears) > 0 {
			parts = append(parts, []string{"added ", "replaced ", "removed "}[i]+strings.Join(gears, ", "))
		}
	}
	if parts == nil {
		return "reloaded: no gear changed"
	}
	return "reloaded: " + strings.Join(parts, "; ")
}

func logsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use: "logs [GEAR]", Short: "Print the recent log of the supervisor, or of one gear",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: completeGears,
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new lines")
	return withClient(cmd, func(ctx context.Context, client *control.Client, args []string) error {
		var out io.Writer = os.Stdout
		if isTerminal(os.Stdout) {
			out = consoleWriter(os.Stdout)
		}
		return client.Logs(ctx, strings.Join(args, ""), follow, func(line []byte) error {
			_, err := out.Write(line)
			return err
		})
	})
}

func tapCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "tap GEAR.PORT",
		Short:             "Print the messages that pass a port",
		Long:              "Tap prints one message a line. It never slows the wire: what it cannot keep up with is skipped,\nand counted on stderr.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completePorts,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each message as JSON, with its id and metadata")
	return withClient(cmd, func(ctx context.Context, client *control.Client, args []string) error {
		gear, port, ok := strings.Cut(args[0], ".")
		if !ok {
			return usagef("name a port, as in %s.out", gear)
		}
		onTerminal := isTerminal(os.Stdout)
		return client.Tap(ctx, gear, port, func(m control.Tapped) (err error) {
			if m.Missed > 0 {
				fmt.Fprintf(os.Stderr, "gearbox: skipped %d messages\n", m.Missed)
			}
			switch {
			case asJSON:
				err = json.NewEncoder(os.Stdout).Encode(tappedJSON(m))
			case onTerminal:
				_, err = fmt.Println(printable.Line(string(m.Body)))
			default:
				_, err = os.Stdout.Write(append(m.Body, '\n'))
			}
			return err
		})
	})
}

func tappedJSON(m control.Tapped) map[string]any {
	fields := map[string]any{"flux_id": m.ID, "meta": m.Meta}
	if utf8.Valid(m.Body) {
		fields["payload"] = string(m.Body)
	} else {
		fields["payload_base64"] = m.Body
	}
	return fields
}
