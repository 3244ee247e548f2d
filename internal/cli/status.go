package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/statusview"
	"github.com/gearbox-project/gearbox/supervisor"
)

const (
	// readyPeriod is how often those who wait for readiness look.
	readyPeriod = 50 * time.Millisecond
	// statusPatience keeps a supervisor that is frozen from freezing its status too.
	statusPatience = 30 * time.Second
)

type statusFlags struct {
	stateDir, gear string
	server         supervisor.NATS
	json, watch    bool
	wait           time.Duration
}

func statusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status [GEAR]",
		Short: "Show what the gears of a running scenario are doing",
		Long: "Status shows a line for each gear, and exits 3 if one is unhealthy. With a gear's name it\n" +
			"adds its output's last refusal, its recent deaths, their stderr, and the stacks of a worker that hung.",
		Example:           "  gearbox status --watch\n  gearbox status score\n  gearbox status --wait 30s",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeGears,
		RunE: func(cmd *cobra.Command, args []string) error {
			f.gear = strings.Join(args, "")
			return f.run(cmd.Context())
		},
	}
	addFindFlag(cmd.Flags(), &f.stateDir)
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&f.watch, "watch", "w", false, "show it again every second; with --json, as JSON lines")
	cmd.Flags().DurationVar(&f.wait, "wait", 0, "first wait this long for the supervisor to appear and its gears to be ready")
	addNATSFlags(cmd.Flags(), &f.server, "ask every supervisor on the NATS server at `URL`")
	return cmd
}

func (f *statusFlags) run(ctx context.Context) error {
	if f.wait < 0 {
		return usagef("--wait cannot be negative")
	}
	unready := f.awaitReady(ctx)
	report, err := f.report(ctx)
	if err != nil {
		return err
	}
	if f.watch && unready == nil {
		return f.follow(ctx, report)
	}
	if err := f.print(report); err != nil {
		return err
	}
	if unready != nil {
		fmt.Fprintf(os.Stderr, "gearbox: not ready after %s: %s\n", f.wait, strings.Join(unready, ", "))
	}
	if unready != nil || !report.Healthy() {
		return exitCode(exitFailed)
	}
	return nil
}

// awaitReady returns the gears that were still not ready at the end of --wait. It leaves errors to the next fetch.
func (f *statusFlags) awaitReady(ctx context.Context) (unready []string) {
	for deadline := time.Now().Add(f.wait); f.wait > 0; time.Sleep(readyPeriod) {
		status, err := f.fetch(ctx, (*control.Client).Status)
		unready = nil
		for _, g := range status.Gears {
			if !g.Ready {
				unready = append(unready, g.Name)
			}
		}
		// Over NATS, the gear's rack may be yet to start.
		absent := errors.Is(err, control.ErrNotRunning) || (err != nil && f.server.URL != "")
		if (unready == nil && !absent) || time.Now().After(deadline) {
			break
		}
	}
	return unready
}

// report is all that can be shown. A refusal may quote a payload, so it comes only by the control socket.
func (f *statusFlags) report(ctx context.Context) (report statusview.Report, err error) {
	report.Status, err = f.fetch(ctx, (*control.Client).Inspect)
	if err == nil && f.gear != "" && f.server.URL == "" {
		ctx, cancel := context.WithTimeout(ctx, statusPatience)
		defer cancel()
		// The status stands if the supervisor has ended since, or is of a version that keeps no refusals.
		report.Refusal, _ = control.NewClient(f.stateDir).LastRefusal(ctx, f.gear)
	}
	return report, err
}

// fetch returns the status, or of it what concerns the gear that was named.
func (f *statusFlags) fetch(ctx context.Context, ask func(*control.Client, context.Context) (supervisor.Status, error)) (status supervisor.Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	var dir string
	if f.server.URL != "" {
		status, err = statusOverNATS(ctx, f.server)
	} else if dir, err = findRunning(f.stateDir); err == nil {
		f.stateDir = dir // A watch stays with its supervisor, whichever others start.
		status, err = ask(control.NewClient(dir), ctx)
	}
	if err != nil || f.gear == "" {
		return status, err
	}
	if status.Gears = slices.DeleteFunc(status.Gears, func(g supervisor.GearStatus) bool { return g.Name != f.gear }); len(status.Gears) == 0 {
		return status, hint.Wrap(fmt.Errorf("%w: %q", supervisor.ErrNoSuchGear, f.gear), "gearbox status lists them")
	}
	status.Wires = slices.DeleteFunc(status.Wires, func(w supervisor.WireStatus) bool { return gearOf(w.From) != f.gear && gearOf(w.To) != f.gear })
	return status, nil
}

// gearOf takes the gear out of gear.port or rack.gear.port.
func gearOf(endpoint string) string {
	names := strings.Split(endpoint, ".")
	return names[max(0, len(names)-2)]
}

func (f *statusFlags) view() statusview.View {
	width, _, _ := term.GetSize(int(os.Stdout.Fd()))
	columns, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	return statusview.View{
		Width: cmp.Or(max(0, width), max(0, columns), 80), Now: time.Now(), Detailed: f.gear != "", Piped: !isTerminal(os.Stdout),
		Colour: isSmartTerminal(os.Stdout) && os.Getenv("NO_COLOR") == "",
	}
}

func isSmartTerminal(f *os.File) bool { return isTerminal(f) && os.Getenv("TERM") != "dumb" }

func (f *statusFlags) print(report statusview.Report) error {
	if f.json {
		return json.NewEncoder(os.Stdout).Encode(report)
	}
	_, err := fmt.Print(f.view().Render(report))
	return err
}

// follow is --watch. Where there is no screen to fill, it prints one status after another until the run ends.
func (f *statusFlags) follow(ctx context.Context, report statusview.Report) (err error) {
	next := func() (statusview.Report, error) { return f.report(ctx) }
	if !f.json && isSmartTerminal(os.Stdout) {
		return f.view().Watch(ctx, report, next)
	}
	for err == nil {
		if err := f.print(report); err != nil {
			return err
		}
		time.Sleep(statusview.Period)
		report, err = next()
		if err == nil && !f.json {
			_, err = fmt.Println()
		}
	}
	if errors.Is(err, control.ErrNotRunning) {
		return nil
	}
	return err
}
