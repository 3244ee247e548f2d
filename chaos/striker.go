package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/gearbox-project/gearbox/supervisor"
)

type fault int

const (
	kill fault = iota // SIGKILL
	hang              // SIGSTOP, until the supervisor notices
	stop              // gearbox stop, and later gearbox start
)

// strikesInARow is one short of a message's attempts. More, with no progress
// between them, could convict an innocent message, and rightly so.
const strikesInARow = 2

// sinkDeath is where the file ended when its writer died, and how many messages that held.
type sinkDeath struct {
	fileSize int64
	held     int
}

// striker feeds the messages, and spreads the faults evenly over them.
type striker struct {
	*subject
	ctx    context.Context
	load   workload
	random *rand.Rand

	// queued takes text to the goroutine that writes stdin, which a fault may hold up.
	queued chan []byte
	fed    int
	// strikes counts each gear's since all was last settled.
	strikes map[string]int

	// held counts the messages that killed workers held.
	held       int
	sinkDeaths []sinkDeath
	// heldAtDeaths has, for each gear, what its workers held when we ended them.
	heldAtDeaths map[string][]int
}

func newStriker(ctx context.Context, sub *subject, load workload, random *rand.Rand) *striker {
	return &striker{
		subject: sub, ctx: ctx, load: load, random: random, queued: make(chan []byte, 256),
		strikes: map[string]int{}, heldAtDeaths: map[string][]int{},
	}
}

// inflict returns when each fault has landed as often as wanted, and the input is complete.
func (s *striker) inflict(wanted map[fault]int) error {
	defer close(s.queued)
	go func() {
		for text := range s.queued {
			_, _ = s.stdin.Write(text) // The supervisor's end is reported elsewhere.
		}
		_ = s.stdin.Close()
	}()
	var faults []fault
	for _, f := range []fault{kill, hang, stop} {
		faults = append(faults, slices.Repeat([]fault{f}, wanted[f])...)
	}
	s.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	all, err := s.await(s.ctx, "the supervisor", func(gears) bool { return true })
	for i := 0; i < len(faults) && err == nil; i++ {
		victim := all[s.random.IntN(len(all))].Name
		if faults[i] == hang && victim == sinkGear {
			victim = sourceGear // The sink's timeout is long, so that it dies only when we say.
		}
		for landed := false; !landed && err == nil; {
			share := (s.load.total - s.fed) / (len(faults) - i + 2)
			if share < 2 {
				return fmt.Errorf("the messages ran out with %d faults to go", len(faults)-i)
			}
			landed, err = s.strike(faults[i], victim, share)
		}
	}
	if err == nil {
		s.feed(s.load.total - s.fed)
	}
	return err
}

func (s *striker) feed(count int) {
	var text []byte
	for range count {
		text = append(s.load.appendMessage(text, s.fed), '\n')
		s.fed++
	}
	s.queued <- text
}

func (s *striker) allSettled(all gears) bool {
	busy := func(g supervisor.GearStatus) bool { return g.InFlight+g.Queued > 0 }
	return all.named(sourceGear).In == uint64(s.fed) && !slices.ContainsFunc(all, busy)
}

// strike feeds share messages, with one fault in the midst of them. It reports whether the fault met any in flight.
func (s *striker) strike(f fault, victim string, share int) (landed bool, err error) {
	if s.strikes[victim] == strikesInARow {
		if _, err := s.await(s.ctx, "all to be settled", s.allSettled); err != nil {
			return false, err
		}
		clear(s.strikes)
	}
	s.strikes[victim]++
	s.feed(share / 2)
	rest := share - share/2
	all, err := s.awaitBusy(victim)
	if err != nil {
		return false, err
	} else if f == stop {
		return true, s.stopAndStart(victim, rest)
	}

	// It is frozen first, wherever it is in its work, so that the rest of the share finds it and stays in flight.
	pids := all.named(victim).PIDs
	pid := pids[s.strikes[victim]%len(pids)]
	if syscall.Kill(pid, syscall.SIGSTOP) != nil {
		return false, nil // Poison was quicker.
	}
	s.feed(rest)
	if _, err := s.awaitBusy(victim); err != nil {
		return false, err
	}
	if f == hang {
		death, err := s.awaitDeath(victim, pid)
		return death.Held > 0, err
	}
	return s.kill(victim, pid)
}

func (s *striker) awaitBusy(victim string) (gears, error) {
	return s.await(s.ctx, victim+" to hold messages", func(all gears) bool {
		g := all.named(victim)
		return len(g.PIDs) > 0 && (g.InFlight > 0 || s.allSettled(all))
	})
}

func (s *striker) stopAndStart(victim string, meanwhile int) error {
	for _, verb := range []string{"stop", "start"} {
		// Poison may kill the new worker before start has seen it ready, so its exit code says nothing.
		if text, err := s.command(s.ctx, verb, victim).CombinedOutput(); err != nil && verb == "stop" {
			return fmt.Errorf("gearbox stop %s: %w: %s", victim, err, text)
		}
		s.feed(meanwhile / 2)
	}
	return nil
}

func (s *striker) kill(victim string, pid int) (landed bool, err error) {
	var fileSize int64
	if victim == sinkGear {
		if _, err := s.await(s.ctx, "the sink to freeze", func(gears) bool { return isFrozen(pid) }); err != nil {
			return false, err
		}
		if info, err := os.Stat(filepath.Join(s.dir, sinkFile)); err == nil {
			fileSize = info.Size()
		}
	}
	_ = syscall.Kill(pid, syscall.SIGKILL) // If it has gone already, its death says so.
	death, err := s.awaitDeath(victim, pid)
	if victim == sinkGear {
		s.sinkDeaths = append(s.sinkDeaths, sinkDeath{fileSize, death.Held})
	}
	if landed = death.Held > 0 && death.Summary() == "signal: killed"; landed {
		s.held += death.Held
	}
	return landed, err
}

func isFrozen(pid int) bool {
	threads, _ := procfs.AllThreads(pid)
	return !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, err := thread.Stat()
		return err == nil && stat.State != "T"
	})
}

// awaitDeath returns a worker's death, or nothing if it escaped or later deaths have pushed it out of the status.
func (s *striker) awaitDeath(victim string, pid int) (death supervisor.Death, err error) {
	_, err = s.await(s.ctx, victim+" to die", func(all gears) bool {
		g := all.named(victim)
		if i := slices.IndexFunc(g.Deaths, func(d supervisor.Death) bool { return d.PID == pid }); i >= 0 {
			death = g.Deaths[i]
			s.heldAtDeaths[victim] = append(s.heldAtDeaths[victim], death.Held)
			return true
		}
		return s.allSettled(all) && victim != sinkGear
	})
	return death, err
}
