package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/supervisor"
)

// patience is how long no message may move before the run counts as stuck.
const patience = 3 * time.Minute

// subject is one `gearbox run` under test.
type subject struct {
	settings
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout io.Reader
	client *control.Client
}

// startSubject runs a scenario in s.dir, where ${CHAOS} names this program. The end of ctx kills it.
func startSubject(ctx context.Context, s settings, scenario string, flags ...string) (*subject, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(s.dir, "scenario.yaml"), []byte(scenario), 0o600); err != nil {
		return nil, err
	}
	if s.gearbox, err = filepath.Abs(s.gearbox); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	sub := &subject{settings: s, client: control.NewClient(filepath.Join(s.dir, "state"))}
	sub.cmd = sub.command(ctx, append([]string{"run", "scenario.yaml", "--http", "off"}, flags...)...)
	sub.cmd.Env, sub.cmd.Stderr = append(os.Environ(), "CHAOS="+self), log
	if sub.stdin, err = sub.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if sub.stdout, err = sub.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	return sub, sub.cmd.Start()
}

func (s *subject) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.gearbox, append(args, "--state", "state")...)
	cmd.Dir = s.dir
	return cmd
}

// gears is a status of all gears.
type gears []supervisor.GearStatus

func (all gears) named(name string) supervisor.GearStatus {
	return all[slices.IndexFunc(all, func(g supervisor.GearStatus) bool { return g.Name == name })]
}

func (all gears) moved() (total uint64) {
	for _, g := range all {
		total += g.In + g.Out
	}
	return total
}

// await returns the first status that meets a condition.
func (s *subject) await(ctx context.Context, what string, holds func(gears) bool) (gears, error) {
	var moved uint64
	for start, movedAt := time.Now(), time.Now(); ; time.Sleep(min(time.Since(start)/10, 20*time.Millisecond)) {
		status, err := s.client.Status(ctx)
		if now := gears(status.Gears).moved(); now > moved {
			moved, movedAt = now, time.Now()
		}
		switch {
		case err == nil && holds(status.Gears):
			return status.Gears, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case time.Since(movedAt) > patience:
			return nil, fmt.Errorf("gave up waiting for %s; the status was %+v", what, status.Gears)
		}
	}
}
