package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/gateway"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/state"
	"github.com/gearbox-project/gearbox/supervisor"
)

type runFlags struct {
	supervisorFlags
	state, http string
	memory      size
}

func runCommand(engine *supervisor.Engine) *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run SCENARIO",
		Short: "Run a scenario or a plain Bento config",
		Long: "Run checks the scenario, then starts a worker for each gear. It ends by itself when every\n" +
			"source has finished and all messages are settled. SIGINT or SIGTERM drains; a second one\n" +
			"stops at once.",
		Example: "  gearbox run scenario.yaml\n  gearbox run scenario.yaml -s gears.mask.supervise.timeout=5s",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return flags.run(cmd.Context(), engine, args[0]) },
	}
	flags.add(cmd.Flags(), zerolog.InfoLevel)
	addStateFlag(cmd.Flags(), &flags.state, "a folder for the scenario under $XDG_STATE_HOME/gearbox")
	cmd.Flags().StringVar(&flags.http, "http", "", "the `ADDR` for probes and gears' endpoints, or off (default "+gateway.DefaultAddress+")")
	cmd.Flags().Var(&flags.memory, "memory", "resident limit for all gears together (default 90% of the container's limit, if any)")
	return cmd
}

func (f *runFlags) run(ctx context.Context, engine *supervisor.Engine, path string) error {
	signals := catchSignals()
	options, err := f.options(engine)
	if err != nil {
		return err
	}
	scenario, err := supervisor.Load(path, f.set...)
	if err != nil {
		return err
	}
	if options.StateDir = givenState(f.state); options.StateDir == "" {
		if options.StateDir, err = state.Default(path); err != nil {
			return err
		}
	}
	options.Memory = cmp.Or(int64(f.memory), proc.MemoryLimit()/10*9)
	sup, err := supervisor.New(scenario, options)
	if err != nil {
		return err
	}
	defer sup.Close()

	socket, err := sup.ListenControl()
	if err != nil {
		return err
	}
	defer control.Serve(socket, sup).Close()
	listener, err := f.listen(sup, options.Log)
	if err != nil {
		return err
	}
	if listener != nil {
		server := gateway.Serve(listener, sup)
		defer func() {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_ = server.Shutdown(ctx) // The gears are gone; this only lets their last responses out.
		}()
	}

	err = supervise(ctx, sup, signals, options.Log)
	stored := func(g supervisor.GearStatus) bool { return g.DeadLetters > 0 }
	if errors.Is(err, supervisor.ErrMessagesFailed) && slices.ContainsFunc(sup.Status().Gears, stored) {
		err = fmt.Errorf("%w\nhint: gearbox dlq list --state %s", err, shellWord(options.StateDir))
	}
	if errors.Is(err, supervisor.ErrMessagesFailed) && !isTerminal(os.Stderr) {
		options.Log.Error().Msg(err.Error()) // Keep a log of JSON lines just that.
		return exitCode(exitFailed)
	}
	return err
}

// listen opens the HTTP address. It returns nil where there is to be none.
func (f *runFlags) listen(sup *supervisor.Supervisor, log zerolog.Logger) (net.Listener, error) {
	wished, taken := sup.HTTPWishes()
	serving := slices.Sorted(maps.Keys(sup.Endpoints()))
	address, needed := cmp.Or(f.http, wished, gateway.DefaultAddress), len(serving) > 0
	optional := f.http == "" && wished == "" && !needed
	if address == "off" && needed {
		return nil, fmt.Errorf("gear %q serves on the supervisor's HTTP address, which is off\nhint: give --http an address", serving[0])
	}
	gearHasPort := slices.ContainsFunc(taken, func(a string) bool { return strings.HasSuffix(a, ":4195") })
	if address == "off" || (optional && gearHasPort) {
		return nil, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil && optional {
		log.Warn().Err(err).Msg("running without HTTP; choose an address with --http")
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w\nhint: choose another address with --http", err)
	}
	log.Debug().Stringer("address", listener.Addr()).Msg("serving HTTP")
	return listener, nil
}

// catchSignals must come before anything is started, so that an early signal still ends things in order.
func catchSignals() <-chan os.Signal {
	// With SIGPIPE caught, a write to a closed stdout is an error that we can see.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	return signals
}

// supervise runs sup to its end. The first signal drains it and the second stops it.
func supervise(ctx context.Context, sup *supervisor.Supervisor, signals <-chan os.Signal, log zerolog.Logger) error {
	ended := make(chan error, 1)
	go func() { ended <- sup.Run(ctx) }()
	for draining := false; ; draining = true {
		select {
		case err := <-ended:
			return err
		case received := <-signals:
			if draining {
				sup.Stop()
			} else {
				log.Info().Stringer("signal", received).Msg("draining; a second signal stops at once")
				sup.Drain()
			}
		}
	}
}
