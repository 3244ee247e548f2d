package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/gateway"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/internal/state"
	"github.com/gearbox-project/gearbox/supervisor"
)

type runFlags struct {
	supervisorFlags
	state, keyFile, http, rack string
	tokenFile                  string
	nats                       supervisor.NATS
	memory, streamSize         size
	fromStart, replayOnly      bool
	// servesHTTP is set before the run starts.
	servesHTTP bool
	// reloading guards reading, once the run has started.
	reloading sync.Mutex
}

func runCommand(engine *supervisor.Engine) *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run SCENARIO",
		Short: "Run a scenario or a plain Bento config",
		Long: "Run checks the scenario, then starts a worker for each gear. It ends by itself when every\n" +
			"source has finished and all messages are settled. SIGINT or SIGTERM drains; a second one\n" +
			"stops at once. SIGHUP reloads the scenario.\n\n" +
			"A run resumes where the last one stopped: file inputs go on at their place, and what a drain\n" +
			"left unsettled comes first. A job, whose sources are all files, exits 5 if it is stopped early.",
		Example: "  gearbox run scenario.yaml\n  gearbox run scenario.yaml -s gears.mask.supervise.timeout=5s\n" +
			"  gearbox run bento.yaml -r 'resources/*.yaml' -t 'templates/*.yaml'",
		Args: oneScenario,
		RunE: func(cmd *cobra.Command, args []string) error { return flags.run(cmd.Context(), engine, args[0]) },
	}
	flags.add(cmd.Flags(), zerolog.InfoLevel)
	addStateFlag(cmd.Flags(), &flags.state, "a folder for the scenario under $XDG_STATE_HOME/gearbox")
	addKeyFlag(cmd.Flags(), &flags.keyFile)
	cmd.Flags().BoolVar(&flags.fromStart, "from-start", false, "do not resume: read files from their start, and discard stored input")
	cmd.Flags().BoolVar(&flags.replayOnly, "replay-only", false, "of a finished job, replay the queued dead letters and read no file")
	cmd.MarkFlagsMutuallyExclusive("from-start", "replay-only")
	addRackFlag(cmd.Flags(), &flags.rack)
	addNATSFlags(cmd.Flags(), &flags.nats, "carry guaranteed wires on the server or cluster at `URL` (default: an embedded one)")
	cmd.Flags().Var(&flags.streamSize, "stream-size", "what a stream that gearbox creates holds before traffic waits (default 1GiB)")
	cmd.Flags().StringVar(&flags.http, "http", "", "the `ADDR` for probes and gears' endpoints, or off (default "+gateway.DefaultAddress+")")
	cmd.Flags().StringVar(&flags.tokenFile, "token-file", "", "let in to the dynamic API only the bearer of the token in `FILE` (default $GEARBOX_TOKEN)")
	cmd.Flags().Var(&flags.memory, "memory", "resident limit for all gears together (default 90% of the container's limit, if any)")
	return cmd
}

func oneScenario(cmd *cobra.Command, args []string) error {
	err := cobra.ExactArgs(1)(cmd, args)
	if len(args) > 1 && (cmd.Flags().Changed("resources") || cmd.Flags().Changed("templates")) {
		return hint.Wrap(err, "put a glob in quotes, as in -r 'resources/*.yaml'")
	}
	return err
}

func (f *runFlags) run(ctx context.Context, engine *supervisor.Engine, path string) error {
	signals, hangUps := catchSignals(), make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	options, err := f.options(engine)
	if err != nil {
		return err
	}
	loaded, err := scenario.Load(path, f.reading)
	if err != nil {
		return err
	}
	if options.StateDir = givenState(f.state); options.StateDir == "" {
		if options.StateDir, err = state.Default(path); err != nil {
			return err
		}
	}
	if options.StateKey, err = readSecret(f.keyFile); err != nil {
		return err
	}
	token, err := readSecret(f.tokenFile)
	if err != nil {
		return err
	}
	options.Rack, options.NATS, options.StreamSize = f.rack, f.nats, int64(f.streamSize)
	options.FromStart, options.ReplayOnly = f.fromStart, f.replayOnly
	options.Memory = cmp.Or(int64(f.memory), proc.MemoryLimit()/10*9)
	sup, err := stoppable(func() (*supervisor.Supervisor, error) { return supervisor.New(loaded, options) })
	if err != nil {
		return err
	}
	defer sup.Close()

	socket, err := sup.ListenControl()
	if err != nil {
		return err
	}
	node := control.Node{Supervisor: sup, Log: &f.logBook}
	manager := &notifier{log: options.Log}
	defer manager.follow(sup)()
	node.ReloadFile = func(imports scenario.ImportPaths) (supervisor.Changes, error) {
		defer manager.reloading()()
		return f.reload(sup, path, imports, options.Log)
	}
	defer shutDown(control.Serve(socket, node))
	listener, err := f.listen(sup, options.Log)
	if err != nil {
		return err
	}
	if f.servesHTTP = listener != nil; f.servesHTTP {
		defer shutDown(gateway.Serve(listener, sup, cmp.Or(token, strings.TrimSpace(os.Getenv("GEARBOX_TOKEN")))))
	} else {
		sup.WithoutHTTP()
	}
	go func() {
		for range hangUps {
			_, _ = node.ReloadFile(scenario.ImportPaths{}) // It logs the outcome.
		}
	}()

	err = supervise(ctx, sup, signals, options.Log)
	stored := func(g supervisor.GearStatus) bool { return g.DeadLetters > 0 }
	if errors.Is(err, supervisor.ErrMessagesFailed) && slices.ContainsFunc(sup.Status().Gears, stored) {
		err = hint.Wrap(err, "gearbox dlq list --state "+shellWord(options.StateDir))
	} else if errors.Is(err, supervisor.ErrMessagesFailed) {
		err = hint.Wrap(err, "no dead letter has them; the log names the input that was passed over or rejected")
	}
	if code := codeOf(err); (code == exitFailed || code == exitInterrupted || errors.Is(err, supervisor.ErrStopped)) && !isTerminal(os.Stderr) {
		hint.Log(options.Log.Error(), err) // Keep a log of JSON lines just that.
		return exitCode(code)
	}
	return err
}

// shutDown lets a server's last responses out. By now nothing more is coming.
func shutDown(server *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = server.Shutdown(ctx)
}

// reload reads the files again. Imports that it is given take the place of the run's, if it succeeds.
func (f *runFlags) reload(sup *supervisor.Supervisor, path string, imports scenario.ImportPaths, log zerolog.Logger) (changes supervisor.Changes, err error) {
	// A SIGHUP may be older than the run itself.
	for sup.Status().UptimeSeconds == 0 && sup.Context().Err() == nil {
		time.Sleep(readyPeriod)
	}
	f.reloading.Lock()
	defer f.reloading.Unlock()
	reading := f.reading
	if imports.Resources != nil {
		reading.Resources = imports.Resources
	}
	if imports.Templates != nil {
		reading.Templates = imports.Templates
	}
	loaded, err := scenario.Load(path, reading)
	if err == nil {
		changes, err = sup.Reload(loaded)
	}
	if err != nil {
		log.Error().Msg("the reload was refused: " + err.Error())
	} else {
		f.reading = reading
		log.Info().Msg(describeChanges(changes))
	}
	if !f.servesHTTP {
		for gear := range sup.Endpoints() {
			hint.Log(log.Error().Str("gear", gear), hint.New("nobody can reach the gear: this run has no HTTP address", "start a new run with --http"))
		}
	}
	return changes, err
}

// listen opens the HTTP address. It returns nil where there is to be none.
func (f *runFlags) listen(sup *supervisor.Supervisor, log zerolog.Logger) (net.Listener, error) {
	wished, taken := sup.HTTPWishes()
	serving := slices.Sorted(maps.Keys(sup.Endpoints()))
	address, needed := cmp.Or(f.http, wished, gateway.DefaultAddress), len(serving) > 0
	optional := f.http == "" && wished == "" && !needed
	if address == "off" && needed {
		return nil, hint.Wrap(fmt.Errorf("gear %q serves on the supervisor's HTTP address, which is off", serving[0]), "give --http an address")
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
		return nil, hint.Wrap(err, "choose another address with --http, as in 127.0.0.1:4196")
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
