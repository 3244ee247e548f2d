package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
)

// A shape is a random output.
type shape struct {
	config string
	// has reports whether message n has got wherever it should.
	has func(n int) bool
}

// Every seventh message has failed before it comes to the output.
func hasFailed(n int) bool { return n%7 == 6 }

type grower struct {
	*rig
	t *rapid.T
	// ordinary holds the leaves that have not asked for failed messages.
	ordinary []*script
}

func (g *grower) pick(options ...string) string {
	return rapid.SampledFrom(options).Draw(g.t, "option")
}
func (g *grower) number(from, to int) int { return rapid.IntRange(from, to).Draw(g.t, "number") }

func (g *grower) leaf(at Place) shape {
	outage, flaky, hopeless, room := g.number(0, 3), g.number(1, 3), g.number(0, 20), g.number(1, 3)
	s := &script{delay: time.Duration(g.number(0, 3)) * 400 * time.Millisecond, refuses: func(write, n int) error {
		switch {
		case n == hopeless:
			return job.Final(errDown)
		case write < outage && n%flaky == 0:
			return errDown
		}
		return nil
	}}
	if !at.exempt {
		g.ordinary = append(g.ordinary, s)
	}
	return shape{g.addLeaf(s, room, room == 1 && !at.caught), func(n int) bool { return slices.Contains(slices.Concat(s.written...), n) }}
}

// several returns the configs of some outputs, and whether all or any of them have a message.
func (g *grower) several(depth int, all bool, placeOf func(isLast bool) Place) shape {
	var configs []string
	var children []shape
	for left := g.number(1, 3); left > 0; left-- {
		child := g.grow(depth, placeOf(left == 1))
		children, configs = append(children, child), append(configs, "{"+child.config+"}")
	}
	return shape{"[" + strings.Join(configs, ", ") + "]", func(n int) bool {
		return slices.ContainsFunc(children, func(child shape) bool { return child.has(n) != all }) != all
	}}
}

func (g *grower) grow(depth int, at Place) (s shape) {
	kind := "leaf"
	if depth > 0 {
		kind = g.pick("broker", "broker", "switch", "fallback", "retry", "drop_on", "reject", "leaf")
	}
	switch kind {
	case "leaf":
		s = g.leaf(at)
	case "broker":
		pattern := g.pick("fan_out", "fan_out_fail_fast", "fan_out_sequential", "fan_out_sequential_fail_fast", "round_robin", "greedy")
		policy := g.pick("", "count: 3", "count: 4, period: 1s", "byte_size: 5", "check: this % 5 == 0", "count: 2, processors: [{noop: {}}]")
		s = g.several(depth-1, strings.HasPrefix(pattern, "fan_out"), func(bool) Place { return at })
		s.config = fmt.Sprintf("broker: {pattern: %s, batching: {%s}, outputs: %s}", pattern, policy, s.config)
	case "fallback":
		s = g.several(depth-1, false, func(isLast bool) Place { return Place{exempt: at.exempt, caught: at.caught || !isLast} })
		s.config = "fallback: " + s.config
	case "retry":
		s = g.grow(depth-1, at)
		s.config = fmt.Sprintf("retry: {max_retries: %d, output: {%s}}", g.number(0, 2), s.config)
	case "drop_on":
		child := g.grow(depth-1, Place{exempt: at.exempt, caught: true})
		fields := g.pick("error_patterns: [never]", "error: true", "error: true, back_pressure: 500ms")
		s = shape{"drop_on: {" + fields + ", output: {" + child.config + "}}", func(n int) bool { return child.has(n) || strings.Contains(fields, "true") }}
	case "reject":
		s = shape{"reject: no", func(int) bool { return false }}
	case "switch":
		failed, even, third := g.grow(depth-1, Place{exempt: true, caught: at.caught}), g.grow(depth-1, at), g.grow(depth-1, at)
		s.config = fmt.Sprintf("switch: {retry_until_success: %s, strict_mode: %s, cases: [{check: errored(), output: {%s}}, "+
			"{check: this %% 2 == 0, continue: true, output: {%s}}, {check: this %% 3 < 2, output: {%s}}]}",
			g.pick("false", "true"), g.pick("false", "true"), failed.config, even.config, third.config)
		s.has = func(n int) bool {
			if hasFailed(n) {
				return failed.has(n)
			}
			return (n%2 == 0 || n%3 < 2) && (n%2 != 0 || even.has(n)) && (n%3 == 2 || third.has(n))
		}
	}
	s.config += g.pick("", "", ", processors: [{noop: {}}]")
	return s
}

func TestRandomTreesAccountForEveryMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			g := &grower{rig: newRig(t), t: t}
			root := g.grow(3, Place{})
			t.Log(root.config)
			g.start(root.config, g.pick("", "", "size: 1s", "size: 3s, slide: 1s"))
			var jobs []*job.Job
			written := map[int]bool{}
			for range g.number(1, 15) {
				first, batch := len(jobs), make(service.MessageBatch, g.number(1, 3))
				for i := range batch {
					batch[i] = g.message(first+i, newItem())
					jobs = append(jobs, job.Of(batch[i]))
					if hasFailed(first + i) {
						batch[i].SetError(errors.New("failed"))
					}
				}
				g.write(func(i int, refusal error) { written[first+i] = refusal == nil && !jobs[first+i].Failed() }, batch...)
				g.pass(time.Duration(g.number(0, 2)) * 300 * time.Millisecond)
			}
			if g.pick("drain", "close") == "drain" {
				g.drain()
			}
			g.Close(context.Background())
			if state := g.pass(10 * time.Millisecond); state != (loop.State{}) || g.writes > 0 {
				t.Fatalf("once closed, it has %d writes open, and the state %+v", g.writes, state)
			}
			g.pass(time.Minute)
			for n := range jobs {
				if written[n] && !root.has(n) {
					t.Fatalf("message %d passes for written", n)
				}
			}
			for _, s := range g.ordinary {
				if slices.ContainsFunc(s.seen, hasFailed) {
					t.Fatalf("an ordinary output has seen a failed message: %v", s.seen)
				}
			}
		})
	})
}

func upTo(count int) (numbers []int) {
	for n := range count {
		numbers = append(numbers, n)
	}
	return numbers
}

func TestALeafKeepsOrderAcrossRefusals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			g := &grower{rig: newRig(t), t: t}
			refused := rapid.SliceOfN(rapid.Bool(), 0, 12).Draw(t, "refused")
			s := &script{delay: time.Duration(g.number(0, 2)) * 300 * time.Millisecond, refuses: func(write, _ int) error {
				if write < len(refused) && refused[write] {
					return errDown
				}
				return nil
			}}
			wrapper := g.pick("retry: {output: {%s}}", "broker: {outputs: [{%s}, {drop: {}}]}", "retry: {output: {retry: {output: {%s}}}}")
			g.start(fmt.Sprintf(wrapper, g.addLeaf(s, 1, true)), "")
			count := 0
			for range g.number(1, 10) {
				// The parts of a split message are writes of their own.
				item := newItem()
				for range g.number(1, 3) {
					g.write(nil, g.message(count, item))
					count++
				}
				g.pass(time.Duration(g.number(0, 3)) * 200 * time.Millisecond)
			}
			g.drain()
			if got := slices.Concat(s.written...); !slices.Equal(got, upTo(count)) {
				t.Fatalf("it wrote %v", got)
			}
		})
	})
}

func TestALatchOpensForAFollowerOfAMessageThatNeverComesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, s := newRig(t), &script{refuses: func(_, n int) error { return map[int]error{0: errDown}[n] }}
		r.start(r.addLeaf(s, 1, true), "")
		var got []error
		follower := newItem()
		for _, msg := range []*service.Message{r.message(0, newItem()), r.message(1, follower), r.message(1, follower)} {
			r.write(func(_ int, refusal error) { got = append(got, refusal) }, msg)
			r.drain()
		}
		if want := []error{errDown, job.ErrUntried, nil}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestFlushesMakeWholeBatchesFurtherOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, s := newRig(t), new(script)
		r.start("broker: {batching: {count: 3}, outputs: [{broker: {batching: {count: 9}, outputs: [{"+r.addLeaf(s, 1, true)+"}]}, processors: [{noop: {}}]}]}", "")
		for n := range 14 {
			r.write(nil, r.message(n, newItem()))
			r.pass(time.Second)
		}
		if state := r.pass(time.Hour); state != (loop.State{Keeps: true, Endless: true}) {
			t.Errorf("the state is %+v", state)
		}
		r.drain()
		if got := fmt.Sprint(s.written); got != "[[0 1 2 3 4 5 6 7 8] [9 10 11 12 13]]" {
			t.Errorf("it wrote %s", got)
		}
	})
}

func TestARetryOfPartOfABatchLetsTheNextBatchFill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, s := newRig(t), &script{refuses: func(write, n int) error { return map[bool]error{true: errDown}[write == 0 && n == 1] }}
		r.start("retry: {output: {broker: {pattern: greedy, batching: {count: 3}, outputs: [{"+r.addLeaf(s, 2, false)+"}]}}}", "")
		for n := range 8 {
			r.write(nil, r.message(n, newItem()))
			r.pass(300 * time.Millisecond)
		}
		r.pass(time.Hour)
		if r.writes > 0 {
			t.Errorf("%d writes wait, and it wrote %v", r.writes, s.written)
		}
	})
}
