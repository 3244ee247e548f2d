package main

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

// restarts compares the time from a SIGKILL to the next result with the time that a worker takes to start.
func (b *bench) restarts() {
	ctx, config := context.Background(), mappingGear(mappings[0].text)
	message := proto.Message{Body: orders(100, 1)[0]}
	var starts, recoveries []time.Duration
	for range b.count(20) * b.rounds {
		gear := must(supervisor.NewGear(config, supervisor.Options{Engine: b.engine}, func(string, []proto.Message) error { return nil }))
		// A first life takes the cost of starting the watchdog out of what is timed.
		check(gear.Start(ctx))
		check(gear.Process(ctx, proto.PortIn, message))

		start := time.Now()
		check(syscall.Kill(gear.Status().PIDs[0], syscall.SIGKILL))
		check(gear.Process(ctx, proto.PortIn, message))
		recoveries = append(recoveries, time.Since(start))
		status := gear.Status()
		if status.Restarts != 1 {
			recoveries = recoveries[:len(recoveries)-1] // The old worker answered before the signal reached it.
		} else {
			starts = append(starts, time.Duration(status.StartSeconds*float64(time.Second)))
		}
		check(gear.Stop())
	}
	start, _ := percentiles(starts)
	recovery, _ := percentiles(recoveries)
	fmt.Printf("\na bento gear's recovery, median of %d kills\n", len(recoveries))
	fmt.Printf("  %-38s %6.1f ms\n", "a worker's start, from spawn to ready", micros(start)/1000)
	fmt.Printf("  %-38s %6.1f ms  %+.1f ms\n", "from SIGKILL to the next result", micros(recovery)/1000, micros(recovery-start)/1000)
}
