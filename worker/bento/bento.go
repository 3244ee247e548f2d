// Package bento is the worker for gears of type bento. It embeds Benthos, the
// stream engine that Bento forked, with its pure and io components, and is the
// only part of Gearbox that imports it.
package bento

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	_ "github.com/redpanda-data/benthos/v4/public/components/io"            // files, sockets and HTTP
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"          // Bloblang and all that needs no I/O
	_ "github.com/redpanda-data/benthos/v4/public/components/pure/extended" // more compression formats

	"github.com/gearbox-project/gearbox/internal/childcheck"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/worker/bento/internal/check"
	"github.com/gearbox-project/gearbox/worker/bento/internal/imports"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tune"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// A worker and a check go on collecting lazily. Any other process is the program's own.
func init() {
	if os.Getenv(engine.WorkerEnv) == "" {
		tune.EngineLoaded()
	}
}

// Init returns the engine for supervisor.Options. Call it first thing in main,
// or in TestMain: a supervisor starts its own program again to check bento
// gears and to run each, and in those processes Init does that and never returns.
//
// Components that the program has registered with the engine by then are available to its gears.
func Init() *engine.Engine {
	job := os.Getenv(engine.WorkerEnv)
	if job == "" {
		return &engine.Engine{Check: childcheck.Check}
	}
	// A child that the gear starts may well be a gearbox too.
	_ = os.Unsetenv(engine.WorkerEnv)
	registerConnectors()
	var err error
	if job == engine.AsChecker {
		err = childcheck.Serve(imports.Before(check.InChild))
	} else {
		err = work()
	}
	if err != nil {
		if !errors.Is(err, errReported) && !errors.Is(err, session.ErrOrphaned) {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(1)
	}
	os.Exit(0)
	return nil
}

// errReported ends a worker whose supervisor already has the reason.
var errReported = errors.New("reported")

func work() error {
	// A read that blocks in the kernel keeps a core from the processors until the runtime notices.
	_ = syscall.SetNonblock(syscall.Stdin, true)
	s, err := session.OpenStdio()
	if err != nil {
		return err
	}
	if err := registerUntraced(); err != nil {
		return err
	}
	g, err := startGear(s)
	if err != nil {
		s.Fail(err)
		return errReported
	}
	if tree.HasKind(g.config.All.Processors, "workflow", "parallel") {
		tune.StartStacksLarge()
	}
	tune.ShrinkIfIdle()
	return g.run()
}
