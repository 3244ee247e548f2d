package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/internal/state"
)

// letterStore is the dead letters, through their supervisor or, while none runs, straight from disk.
type letterStore interface {
	List(ctx context.Context, filter deadletter.Filter, withPayload bool, visit func(deadletter.Letter) error) error
}

type dlqFlags struct {
	state  string
	filter deadletter.Filter
	since  time.Duration
	asJSON bool
}

func dlqCommand() *cobra.Command {
	var flags dlqFlags
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "Work with dead letters, whether or not their scenario is running",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return usagef("say what to do with the dead letters") },
	}
	shared := cmd.PersistentFlags()
	addFindFlag(shared, &flags.state)
	shared.StringVar(&flags.filter.Gear, "gear", "", "only letters of the gear of this `NAME`")
	shared.StringVar(&flags.filter.Reason, "reason", "", "only letters whose reason contains `TEXT`")
	shared.DurationVar(&flags.since, "since", 0, "only letters younger than this, such as 2h")
	shared.IntVar(&flags.filter.Limit, "limit", 0, "only the oldest `N` letters")
	shared.BoolVar(&flags.asJSON, "json", false, "print JSON")

	cmd.AddCommand(&cobra.Command{
		Use:   "list [ID...]",
		Short: "List dead letters, oldest first; only --json shows payloads and whole reasons",
		RunE:  flags.withStore(flags.list),
	})
	return cmd
}

func (f *dlqFlags) withStore(do func(context.Context, letterStore) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, ids []string) error {
		if f.since < 0 || f.filter.Limit < 0 {
			return usagef("--since and --limit cannot be negative")
		}
		if f.filter.IDs = ids; f.since > 0 {
			f.filter.Since = time.Now().Add(-f.since)
		}
		path, err := findLetters(f.state)
		if err != nil {
			return err
		}
		return withLetters(cmd.Context(), path, do)
	}
}

// turnPatience bounds the wait for a state directory that is locked while no supervisor
// answers on it: one is starting or ending, or another dlq command is at work.
const turnPatience = 30 * time.Second

func withLetters(ctx context.Context, path string, do func(context.Context, letterStore) error) error {
	client := control.NewClient(path)
	for deadline := time.Now().Add(turnPatience); ; {
		if _, err := client.Status(ctx); !errors.Is(err, control.ErrNotRunning) {
			return do(ctx, client)
		}
		if !state.Exists(path) {
			return fmt.Errorf("%w at %s\nhint: give --state the directory that gearbox run used", errNoState, path)
		}
		// Open waits a little for the lock, which paces this loop.
		if dir, err := state.Open(path); err == nil {
			return withStoredLetters(ctx, dir, do)
		} else if !errors.Is(err, state.ErrLocked) || time.Now().After(deadline) {
			return err
		}
	}
}

func withStoredLetters(ctx context.Context, dir *state.Dir, do func(context.Context, letterStore) error) error {
	defer dir.Close()
	server := embedded.New(filepath.Join(dir.Path(), state.StoreFolder), embedded.Options{})
	defer server.Close()
	return do(ctx, deadletter.NewStore(server))
}

func (f *dlqFlags) list(ctx context.Context, store letterStore) error {
	if f.asJSON {
		return f.listJSON(ctx, store)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tTIME\tGEAR\tKIND\tWHERE")
	err := store.List(ctx, f.filter, false, func(l deadletter.Letter) error {
		// Not the reason: that may quote the payload.
		_, err := fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", l.ID, l.Time.Local().Format(time.DateTime), l.Gear, l.Kind,
			printable.Line(cmp.Or(l.At, l.Exit, "port "+l.Port)))
		return err
	})
	return errors.Join(err, table.Flush())
}

// listJSON prints an array as it goes, so that it never holds more than one payload.
func (f *dlqFlags) listJSON(ctx context.Context, store letterStore) error {
	out := bufio.NewWriter(os.Stdout)
	separator := "[\n"
	err := store.List(ctx, f.filter, true, func(l deadletter.Letter) error {
		text, err := json.Marshal(l)
		if err == nil {
			_, err = fmt.Fprintf(out, "%s%s", separator, text)
		}
		separator = ",\n"
		return err
	})
	if err != nil {
		return err
	}
	if separator == "[\n" {
		fmt.Fprintln(out, "[]")
	} else {
		fmt.Fprintln(out, "\n]")
	}
	return out.Flush()
}
