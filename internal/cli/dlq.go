package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/checkpoint"
	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/state"
)

// letterStore is the dead letters, through their supervisor or, while none runs, straight from disk.
type letterStore interface {
	List(ctx context.Context, filter deadletter.Filter, withPayload bool, visit func(deadletter.Letter) error) error
	Delete(ctx context.Context, ids []string) error
}

type dlqFlags struct {
	state, keyFile          string
	filter                  deadletter.Filter
	since                   time.Duration
	asJSON, summary, dryRun bool
	all                     bool
	rate                    float64
	// jobHasFinished is set if nothing runs, and the next run would read its files again.
	jobHasFinished bool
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
	addKeyFlag(shared, &flags.keyFile)
	shared.StringVar(&flags.filter.Gear, "gear", "", "only letters of the gear of this `NAME`")
	shared.StringVar(&flags.filter.Reason, "reason", "", "only letters whose reason contains `TEXT`")
	shared.DurationVar(&flags.since, "since", 0, "only letters younger than this, such as 2h")
	shared.IntVar(&flags.filter.Limit, "limit", 0, "only the oldest `N` letters")
	shared.BoolVar(&flags.asJSON, "json", false, "print JSON")

	list := &cobra.Command{
		Use:     "list [ID...]",
		Short:   "List dead letters, oldest first; only --json shows payloads and whole reasons",
		PreRunE: flags.checkValues,
		RunE:    flags.withStore(flags.list),
	}
	list.Flags().BoolVar(&flags.summary, "summary", false, "count the letters of each gear and kind of reason")
	show := &cobra.Command{
		Use:     "show [ID...]",
		Short:   "Show dead letters whole: reason, exit status, stderr, metadata and payload",
		PreRunE: flags.checkValues,
		RunE:    flags.withStore(flags.show),
	}
	replay := &cobra.Command{
		Use:   "replay [ID...]",
		Short: "Send dead letters back to where they failed",
		Long: "Replay sends the chosen letters, or all of them, back to the port where they failed, and waits\n" +
			"for the outcome. A letter is deleted once it is settled; if it fails again, it is updated and\n" +
			"the exit code is 3. While nothing runs, the letters are queued for the next run.\n" +
			"A finished job then reads its files again too, unless it is run with --replay-only.",
		PreRunE: flags.checkValues,
		RunE:    flags.withStore(flags.replay),
	}
	replay.Flags().Float64Var(&flags.rate, "rate", 0, "replay at most `N` letters a second (default: as fast as the gear takes them)")
	purge := &cobra.Command{
		Use:   "purge [ID...]",
		Short: "Delete the chosen dead letters, or all of them, for good",
		Long: "Purge erases the chosen letters from the disk. On a terminal it asks first, unless it is given\n" +
			"ids or --all. Elsewhere it needs ids, a filter or --all.",
		PreRunE: flags.checkPurge,
		RunE:    flags.withStore(flags.purge),
	}
	purge.Flags().BoolVar(&flags.all, "all", false, "delete every letter, without asking")
	for _, changes := range []*cobra.Command{replay, purge} {
		changes.Flags().BoolVar(&flags.dryRun, "dry-run", false, "list the letters that would be affected, and change nothing")
	}
	cmd.AddCommand(list, show, replay, purge)
	return cmd
}

// filterFlags are the flags that choose among the letters.
var filterFlags = []string{"gear", "reason", "since", "limit"}

// checkValues refuses what an unset shell variable leaves, which would otherwise choose every letter.
func (f *dlqFlags) checkValues(cmd *cobra.Command, ids []string) error {
	isBlank := func(text string) bool { return strings.TrimSpace(text) == "" }
	given := cmd.Flags().Changed
	switch {
	case slices.ContainsFunc(ids, isBlank):
		return hint.Wrap(usagef("an id is empty"), "gearbox dlq list shows the letters' ids")
	case f.rate < 0:
		return usagef("--rate cannot be negative")
	case given("since") && f.since <= 0:
		return hint.Wrap(usagef("--since must be more than 0"), "leave it out for letters of any age")
	case given("limit") && f.filter.Limit <= 0:
		return hint.Wrap(usagef("--limit must be more than 0"), "leave it out for any number of letters")
	}
	for _, name := range []string{"gear", "reason", "state"} {
		if given(name) && isBlank(cmd.Flag(name).Value.String()) {
			return hint.Wrap(usagef("--%s is empty", name), "give it a value, or leave it out")
		}
	}
	return nil
}

func (f *dlqFlags) checkPurge(cmd *cobra.Command, ids []string) error {
	if err := f.checkValues(cmd, ids); err != nil {
		return err
	}
	chooses := len(ids) > 0 || slices.ContainsFunc(filterFlags, cmd.Flags().Changed)
	switch {
	case chooses && f.all:
		return hint.Wrap(usagef("--all cannot go with ids or a filter"), "leave it out to purge only the chosen letters")
	case !chooses && !f.all && !f.dryRun && !canAsk():
		return hint.Wrap(usagef("no letters are chosen, and there is no terminal to ask on"), "give ids or a filter, or --all to purge every letter")
	}
	return nil
}

func canAsk() bool { return isTerminal(os.Stdin) && isTerminal(os.Stderr) }

func (f *dlqFlags) withStore(do func(context.Context, letterStore) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, ids []string) error {
		f.filter.IDs = ids
		if f.since > 0 {
			f.filter.Since = time.Now().Add(-f.since)
		}
		path, err := findLetters(f.state)
		if err != nil {
			return err
		}
		return f.withLetters(cmd.Context(), path, func(ctx context.Context, store letterStore) error {
			if err := checkIDs(ctx, store, ids); err != nil {
				return err
			} else if f.dryRun {
				return f.list(ctx, store)
			}
			return do(ctx, store)
		})
	}
}

// turnPatience bounds the wait for a state directory that is locked while no supervisor
// answers on it: one is starting or ending, or another dlq command is at work.
const turnPatience = 30 * time.Second

func (f *dlqFlags) withLetters(ctx context.Context, path string, do func(context.Context, letterStore) error) error {
	client := control.NewClient(path)
	for deadline := time.Now().Add(turnPatience); ; {
		if _, err := client.Status(ctx); !errors.Is(err, control.ErrNotRunning) {
			return do(ctx, client)
		}
		if !state.Exists(path) {
			return hint.Wrap(fmt.Errorf("%w at %s", errNoState, path), "give --state the directory that gearbox run used")
		}
		// Open waits a little for the lock, which paces this loop.
		if dir, err := state.Open(path); err == nil {
			return f.withStoredLetters(ctx, dir, do)
		} else if !errors.Is(err, state.ErrLocked) || time.Now().After(deadline) {
			return err
		}
	}
}

func (f *dlqFlags) withStoredLetters(ctx context.Context, dir *state.Dir, do func(context.Context, letterStore) error) error {
	defer dir.Close()
	key, err := readSecret(f.keyFile)
	if err != nil {
		return err
	}
	server := embedded.New(dir.Path(), embedded.Options{Key: key})
	defer server.Close()
	f.jobHasFinished = checkpoint.JobHasFinished(dir.Path())
	return do(ctx, deadletter.NewStore(server, key))
}

func listBriefly(ctx context.Context, store letterStore, filter deadletter.Filter, visit func(deadletter.Letter) error) error {
	filter.Brief = true
	return store.List(ctx, filter, false, visit)
}

func selectIDs(ctx context.Context, store letterStore, filter deadletter.Filter) (ids []string, err error) {
	err = listBriefly(ctx, store, filter, func(l deadletter.Letter) error {
		ids = append(ids, l.ID)
		return nil
	})
	return ids, err
}

func checkIDs(ctx context.Context, store letterStore, named []string) error {
	if len(named) == 0 {
		return nil
	}
	found, err := selectIDs(ctx, store, deadletter.Filter{IDs: named})
	slices.Sort(found)
	for _, id := range named {
		if _, ok := slices.BinarySearch(found, id); !ok && err == nil {
			return hint.Wrap(fmt.Errorf("there is no dead letter %q", id), "gearbox dlq list shows their ids")
		}
	}
	return err
}

func (f *dlqFlags) replay(ctx context.Context, store letterStore) error {
	ids, err := selectIDs(ctx, store, f.filter)
	if err != nil {
		return err
	}
	if stored, offline := store.(*deadletter.Store); offline {
		if f.rate > 0 {
			return usagef("--rate needs a running supervisor; without one, the letters are queued for the next run")
		} else if err := stored.SetQueued(ctx, ids, true); err != nil {
			return err
		}
		err := f.report(map[string]int{"queued": len(ids)}, "queued %s for the next run", letters(len(ids)))
		if f.jobHasFinished && len(ids) > 0 {
			fmt.Fprintln(os.Stderr, "gearbox:", hint.Join("the job had finished, so the next run also reads its files again, from their start",
				"to send only the letters, give gearbox run --replay-only"))
		}
		return err
	}
	counts, err := store.(*control.Client).Replay(ctx, ids, f.rate)
	if err != nil {
		return err
	}
	outcome := fmt.Sprintf("replayed %s: %d settled, %d failed again", letters(counts.Settled+counts.FailedAgain), counts.Settled, counts.FailedAgain)
	if counts.Skipped > 0 {
		outcome += fmt.Sprintf("\nskipped %s: the gear is not in the scenario, or another replay has them", letters(counts.Skipped))
	}
	if err := f.report(counts, "%s", outcome); err != nil || counts.FailedAgain+counts.Skipped == 0 {
		return err
	}
	return exitCode(exitFailed)
}

func (f *dlqFlags) purge(ctx context.Context, store letterStore) error {
	ids, err := selectIDs(ctx, store, f.filter)
	if err != nil {
		return err
	}
	if len(ids) > 0 && len(f.filter.IDs) == 0 && !f.all && canAsk() {
		fmt.Fprintf(os.Stderr, "delete %s for good? [y/N] ", letters(len(ids)))
		if answer, _ := bufio.NewReader(os.Stdin).ReadString('\n'); !strings.HasPrefix(strings.ToLower(answer), "y") {
			return errors.New("nothing was deleted")
		}
	}
	if err := store.Delete(ctx, ids); err != nil {
		return err
	}
	return f.report(map[string]int{"purged": len(ids)}, "purged %s", letters(len(ids)))
}

func letters(n int) string { return english.Plural(n, "letter", "") }

func (f *dlqFlags) report(asJSON any, format string, args ...any) error {
	if f.asJSON {
		return json.NewEncoder(os.Stdout).Encode(asJSON)
	}
	_, err := fmt.Printf(format+"\n", args...)
	return err
}
