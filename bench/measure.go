package main

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"log"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

// digest sums up a set of messages, whatever their order: the engine's threads keep none.
type digest struct{ count, sum atomic.Uint64 }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (d *digest) add(body []byte) {
	d.count.Add(1)
	d.sum.Add(uint64(crc32.Checksum(body, castagnoli)))
}

func (d *digest) String() string {
	return fmt.Sprintf("%d messages, sum %x", d.count.Load(), d.sum.Load())
}

// trial is one timed run of one contender.
type trial struct {
	wall, cpu time.Duration
	output    string
}

// A contender does a comparison's work once each time it is called.
type contender struct {
	name string
	run  func() trial
	// latency, if set, times messages one by one.
	latency func() []time.Duration
	// peer marks those that the others are measured against.
	peer bool
}

// compare runs the contenders in turn, round after round, and prints each one's median.
func (b *bench) compare(title string, messages int, contenders ...contender) {
	trials := make([][]trial, len(contenders))
	for range b.rounds {
		for i, c := range contenders {
			runtime.GC()
			trials[i] = append(trials[i], c.run())
			if got, want := trials[i][len(trials[i])-1].output, trials[0][0].output; got != want {
				log.Panicf("%s: %s gave %s, but %s gave %s", title, c.name, got, contenders[0].name, want)
			}
		}
	}
	fmt.Printf("\n%s, %s messages\n", title, humanize.Comma(int64(messages)))
	var peers []trial
	for i, c := range contenders {
		t := median(trials[i], func(t trial) time.Duration { return t.wall })
		line := fmt.Sprintf("  %-38s %11s /s %9.2f µs CPU", c.name, humanize.Comma(int64(float64(messages)/t.wall.Seconds())), micros(t.cpu)/float64(messages))
		if c.latency != nil {
			p50, p99 := percentiles(c.latency())
			line += fmt.Sprintf("  p50 %7.1f µs  p99 %7.1f µs", micros(p50), micros(p99))
		}
		if c.peer {
			peers = append(peers, t)
		} else {
			for _, peer := range peers {
				line += fmt.Sprintf("  %5.2fx", peer.wall.Seconds()/t.wall.Seconds())
			}
		}
		fmt.Println(line)
	}
}

func median[T any](values []T, key func(T) time.Duration) T {
	return slices.SortedFunc(slices.Values(values), func(a, b T) int { return cmp.Compare(key(a), key(b)) })[len(values)/2]
}

func percentiles(times []time.Duration) (p50, p99 time.Duration) {
	slices.Sort(times)
	return times[len(times)/2], times[len(times)*99/100]
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// timeEach times n calls one by one, after a tenth as many to warm up.
func timeEach(n int, call func(i int)) []time.Duration {
	times := make([]time.Duration, 0, n)
	for i := range n + n/10 {
		start := time.Now()
		if call(i); i >= n/10 {
			times = append(times, time.Since(start))
		}
	}
	return times
}

// cpuUsed is the time that this process and the children it has waited for have spent on a CPU.
func cpuUsed() (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		check(syscall.Getrusage(who, &usage))
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}
