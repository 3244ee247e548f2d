package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/geartype"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/supervisor"
)

type pipeFlags struct {
	supervisorFlags
	mapping, gear, gearType, codec string
	timeout                        time.Duration
	replicas                       int
	lockstep                       bool
}

func pipeCommand(engine *supervisor.Engine) *cobra.Command {
	var flags pipeFlags
	cmd := &cobra.Command{
		Use:   "pipe (--mapping BLOBLANG | --gear NAME SCENARIO | [--type T] -- CMD ARGS...)",
		Short: "Run one supervised gear as a filter from stdin to stdout",
		Long: "Pipe keeps the order of its input, needs no state and opens no port. A message that fails is\n" +
			"one line on stderr, with its number and the reason, and makes the exit code 3.",
		Example: "  gearbox pipe --mapping 'root = this.without(\"card\")' < orders.jsonl\n" +
			"  gearbox pipe --gear mask scenario.yaml < orders.jsonl\n" +
			"  gearbox pipe --replicas 4 -- python3 score.py < orders.jsonl",
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := flags.gearConfig(cmd, args)
			if err != nil {
				return err
			}
			return flags.run(cmd.Context(), engine, config)
		},
	}
	flags.add(cmd.Flags(), zerolog.InfoLevel)
	cmd.Flags().StringVar(&flags.mapping, "mapping", "", "run a `BLOBLANG` mapping")
	cmd.Flags().StringVar(&flags.gear, "gear", "", "run the gear of this `NAME` from a scenario")
	cmd.Flags().StringVar(&flags.codec, "codec", string(codec.Lines), "framing of stdin, stdout and a plain command: lines, netstring or length_prefixed_uint32_be")
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "how long a message may take before its worker counts as hung (default 30s)")
	cmd.Flags().IntVar(&flags.replicas, "replicas", 0, "how many workers to run (default 1)")
	cmd.Flags().BoolVar(&flags.lockstep, "lockstep", false, "give each message exactly one answer, on stdout or stderr, and print nothing else")
	cmd.Flags().StringVar(&flags.gearType, "type", "exec", "the command's gear type: "+english.WordSeries(geartype.ProgramNames(), "or"))
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.Flags().NArg() > 0 && flags.gear == "" {
			return hint.Wrap(err, "put -- before the command, as in gearbox pipe -- jq -c .id")
		}
		return err
	})
	cmd.MarkFlagsMutuallyExclusive("mapping", "gear", "type")
	return cmd
}

func (f *pipeFlags) gearConfig(cmd *cobra.Command, args []string) (supervisor.GearConfig, error) {
	supervise := map[string]any{}
	if cmd.Flags().Changed("timeout") {
		if f.timeout < time.Millisecond {
			return supervisor.GearConfig{}, usagef("--timeout must be at least 1ms")
		}
		supervise["timeout"] = f.timeout.String()
	}
	if cmd.Flags().Changed("replicas") {
		if f.replicas < 1 || f.replicas > scenario.MaxReplicas {
			return supervisor.GearConfig{}, usagef("--replicas must be between 1 and %d", scenario.MaxReplicas)
		}
		supervise["replicas"] = f.replicas
	}
	switch {
	case f.gear != "" && len(args) == 1:
		return f.gearOfScenario(args[0])
	case f.gear != "":
		return supervisor.GearConfig{}, usagef("--gear needs one scenario file")
	case len(f.reading.Set) > 0:
		return supervisor.GearConfig{}, usagef("-s needs --gear and a scenario")
	case len(f.reading.Resources)+len(f.reading.Templates) > 0:
		return supervisor.GearConfig{}, usagef("-r and -t need --gear and a scenario")
	case f.mapping != "" && len(args) == 0:
		pipeline := map[string]any{"processors": []any{map[string]any{"mapping": f.mapping}}}
		config := map[string]any{"bento": map[string]any{"pipeline": pipeline}}
		return supervisor.GearConfig{Name: "mapping", Type: "bento", Config: config, Supervise: supervise}, nil
	case f.mapping == "" && len(args) > 0:
		return f.gearOfCommand(args, supervise)
	}
	return supervisor.GearConfig{}, usagef("say what to run: one of --mapping BLOBLANG, --gear NAME SCENARIO or -- CMD ARGS")
}

func (f *pipeFlags) gearOfCommand(command []string, supervise map[string]any) (supervisor.GearConfig, error) {
	config := map[string]any{"name": command[0], "args": command[1:]}
	kind := geartype.Find(f.gearType)
	if kind == nil || kind.BuiltIn {
		return supervisor.GearConfig{}, usagef("--type must be %s", english.WordSeries(geartype.ProgramNames(), "or"))
	}
	if kind.IsCommand {
		config["codec_send"], config["codec_recv"] = f.codec, f.codec
	}
	return supervisor.GearConfig{Name: f.gearType, Type: f.gearType, Config: config, Supervise: supervise}, nil
}

func (f *pipeFlags) gearOfScenario(path string) (supervisor.GearConfig, error) {
	loaded, err := scenario.Load(path, f.reading)
	if err != nil {
		return supervisor.GearConfig{}, err
	}
	if gear := loaded.Gear(f.gear); gear != nil {
		gear.Supervise.Timeout = cmp.Or(f.timeout, gear.Supervise.Timeout)
		gear.Supervise.Replicas = cmp.Or(f.replicas, gear.Supervise.Replicas)
	}
	config, err := supervisor.GearOf(loaded, f.gear)
	if errors.Is(err, supervisor.ErrNoSuchGear) {
		names := make([]string, len(loaded.Gears))
		for i, gear := range loaded.Gears {
			names[i] = gear.Name
		}
		err = hint.Wrap(err, "use "+english.WordSeries(names, "or"))
	}
	return config, err
}

func (f *pipeFlags) run(ctx context.Context, engine *supervisor.Engine, config supervisor.GearConfig) error {
	signals := catchSignals()
	framing, err := codec.Parse(f.codec)
	if err != nil {
		return usageError{err}
	}
	options, err := f.options(engine)
	if err != nil {
		return err
	}
	if f.lockstep {
		options.Log = zerolog.New(io.Discard).Level(zerolog.Disabled) // Its host takes any line on stderr for an answer.
	}
	sup, err := stoppable(func() (*supervisor.Supervisor, error) {
		return supervisor.Pipe(config, options, supervisor.PipeOptions{Codec: framing, Lockstep: f.lockstep, Failed: printFailure})
	})
	if err != nil {
		return err
	}
	defer sup.Close()
	if err := supervise(ctx, sup, signals, options.Log); !errors.Is(err, supervisor.ErrMessagesFailed) {
		return err
	}
	return exitCode(exitFailed)
}

func printFailure(number uint64, err error) {
	text := err.Error()
	if failure := new(supervisor.Failure); errors.As(err, &failure) {
		text = strings.TrimPrefix(text, fmt.Sprintf("gear %q: ", failure.Gear))
	}
	fmt.Fprintf(os.Stderr, "gearbox: message %d: %s\n", number, printable.Line(strings.NewReplacer(":\n", ": ", "\n", "; ").Replace(text)))
}
