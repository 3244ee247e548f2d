// Bench measures Gearbox beside its peers, in one run on the same cores, and
// checks that both give the same output. Run it with make bench, on an idle machine.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"

	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento"
)

// A suite is a group of comparisons that prints one table.
type suite struct {
	name string
	run  func(*bench)
}

var suites = []suite{
	{"mapping", (*bench).mappingAPI},
	{"run", (*bench).runCommand},
	{"configs", (*bench).configs},
	{"connectors", (*bench).connectors},
	{"tail", (*bench).tail},
	{"bridge", (*bench).bridge},
	{"command", (*bench).commands},
	{"latency", (*bench).roundTrips},
	{"types", (*bench).gearTypes},
	{"http", (*bench).httpCalls},
	{"restart", (*bench).restarts},
	{"footprint", (*bench).footprint},
	{"metrics", (*bench).metricsCost},
	{"lane", (*bench).lanes},
}

// bench is what every suite has to hand.
type bench struct {
	engine *supervisor.Engine
	// dir holds input files, state and the peers' binaries.
	dir    string
	rounds int
	scale  float64
	// gearbox is the binary under test.
	gearbox string
	// configNames and keep are the flags of the configs suite.
	configNames, keep string
}

func main() {
	engine := bento.Init()
	playRole()
	log.SetFlags(0)
	b := &bench{engine: engine}
	flag.IntVar(&b.rounds, "rounds", 3, "rounds of each comparison; the median is reported")
	flag.Float64Var(&b.scale, "scale", 1, "factor on the number of messages")
	flag.StringVar(&b.gearbox, "gearbox", "bin/gearbox", "the gearbox `binary` of the suites that run the command")
	flag.StringVar(&b.configNames, "configs", "", "run only these `names`, with commas between, in the configs and connectors suites")
	flag.StringVar(&b.keep, "keep", "", "keep each config of the configs suite, with its files, under this `directory`")
	profile := flag.String("cpuprofile", "", "write this process's CPU profile to a `file`")
	flag.Parse()

	b.dir = must(os.MkdirTemp("", "gearbox-bench"))
	defer os.RemoveAll(b.dir)
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s/%s, %d cores, %s, median of %d rounds\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), b.rounds)
	for _, name := range flag.Args() {
		if !slices.ContainsFunc(suites, func(s suite) bool { return s.name == name }) {
			log.Panicf("there is no suite %q", name)
		}
	}
	for _, s := range suites {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), s.name) {
			s.run(b)
		}
	}
}

func (b *bench) count(n int) int { return max(1, int(float64(n)*b.scale)) }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
