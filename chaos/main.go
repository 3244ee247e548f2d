// Command chaos runs the gearbox binary under faults, and counts what comes out.
//
//	make chaos                                       the generated run and the kills run, at full size
//	make chaos CHAOS='-seed 501 -seeds 50 generated' other scenarios
//	make chaos CHAOS='-seed 7 -scale 0.1 kills'      a tenth of the kills run, with other faults
//	make chaos CHAOS=cluster                         three NATS servers and three supervisors, killed in turn
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"github.com/gearbox-project/gearbox/chaos/programs"
	"github.com/gearbox-project/gearbox/internal/hint"
)

// runs are the named runs. Each prints its counts, and returns an error unless they are as promised.
var runs = map[string]func(context.Context, settings) error{
	"generated": runGenerated,
	"kills":     runKills,
	"cluster":   runCluster,
}

// settings are what every run is given.
type settings struct {
	gearbox string
	// dir is an empty directory of the run's own.
	dir string
	// seed fixes the faults and their order, but not the moments when they land.
	seed  uint64
	scale float64
	out   io.Writer
	generation
}

func (s settings) random() *rand.Rand { return rand.New(rand.NewPCG(s.seed, 0)) }

// scaled returns how many there are of something that a full run has n of.
func (s settings) scaled(n int) int { return max(1, int(float64(n)*s.scale)) }

func main() {
	serveIfGear()
	serveIfNATS()
	programs.ServeIfAsked()
	s := settings{out: os.Stdout}
	flag.StringVar(&s.gearbox, "gearbox", "bin/gearbox", "the binary under test")
	flag.Uint64Var(&s.seed, "seed", 1, "chooses the faults; the generated run's first seed")
	flag.Float64Var(&s.scale, "scale", 1, "the size, as a share of a full run")
	flag.IntVar(&s.seeds, "seeds", 500, "how many scenarios the generated run tries")
	flag.IntVar(&s.parallel, "parallel", 4*runtime.GOMAXPROCS(0), "how many of them run at once")
	flag.IntVar(&s.shrinks, "shrinks", 3, "how many failures are shrunk")
	flag.StringVar(&s.shape, "shape", "", "a shape, as a failure prints it, to run for each seed")
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"generated", "kills"}
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	for _, name := range names {
		if err := runNamed(ctx, name, s); err != nil {
			fmt.Fprintln(os.Stderr, "chaos:", err)
			os.Exit(1)
		}
	}
}

func runNamed(ctx context.Context, name string, s settings) (err error) {
	run := runs[name]
	if run == nil {
		return hint.Wrap(fmt.Errorf("there is no run %q", name), fmt.Sprintf("the runs are %v", slices.Sorted(maps.Keys(runs))))
	}
	if s.dir, err = os.MkdirTemp("", "gearbox-chaos-"); err != nil {
		return err
	}
	fmt.Fprintf(s.out, "%s, seed %d\n", name, s.seed)
	if err := run(ctx, s); err != nil {
		return hint.Wrap(fmt.Errorf("%s: %w", name, err), "its files and the log are in "+s.dir)
	}
	return os.RemoveAll(s.dir)
}
