package command

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// padded returns a command whose reply to the request i is lengthened by paddings[i].
func padded(lockstep bool, paddings []int) (*Command, simulated) {
	c, model := newCommand(lockstep), simulated{deeds: map[string]deed{}, resting: proc.Finished}
	c.MaxReply, c.MaxMessage = proto.DefaultMaxMessage, proto.DefaultMaxMessage
	for i, padding := range paddings {
		model.deeds[strconv.Itoa(i)] = deed{padding: padding}
	}
	return c, model
}

func repeat(count, padding int) []int { return slices.Repeat([]int{padding}, count) }

// journey is what it took to have all messages answered.
type journey struct {
	replacements, largestResult int
	// lastSends is how many writes the last delivery took.
	lastSends int
}

// travel delivers a message for each padding, replaces the process when asked to, and checks each reply.
func travel(t rapid.TB, c *Command, model simulated, paddings []int) (j journey) {
	next := 0
	check := func(frame proto.Frame) {
		result, ok := frame.(*proto.Result)
		if !ok {
			return
		}
		size := 0
		for _, answer := range result.Answers {
			if answer.Failure != nil {
				t.Fatalf("message %d failed: %v", next, answer.Failure)
			}
			for _, output := range answer.Outputs {
				want := replyTo(strconv.Itoa(next))
				if size += len(output.Body); len(output.Body) != len(want)+paddings[next] || !bytes.HasPrefix(output.Body, []byte(want)) {
					t.Fatalf("message %d got %.20q, of %d bytes", next, output.Body, len(output.Body))
				}
			}
			next++
		}
		j.largestResult = max(j.largestResult, size)
	}
	for l := begin(c, model); next < len(paddings); {
		process := l.process.(*simulated)
		l.post, process.sends = check, 0
		err := l.deliver(next, min(next+longestBurst, len(paddings)))
		j.lastSends = process.sends
		if errors.Is(err, ErrReplace) {
			l = begin(c, model)
			j.replacements++
		} else if err != nil {
			t.Fatalf("message %d: %v", next, err)
		}
	}
	return j
}

func TestRepliesOfAnySizesAreHeldWithinTheBound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var paddings []int
		stretches := rapid.IntRange(1, 4).Draw(t, "stretches")
		for range stretches {
			padding := rapid.SampledFrom([]int{0, 0, 20 << 10, 1 << 20, 7 << 20}).Draw(t, "padding")
			paddings = append(paddings, repeat(rapid.IntRange(1, min(3000, 24<<20/(padding+1))).Draw(t, "count"), padding)...)
		}
		c, model := padded(rapid.IntRange(0, 4).Draw(t, "type") == 4, paddings)
		rapid.SyncTest(t, func(t *rapid.T) {
			j := travel(t, c, model, paddings)
			if j.largestResult > maxBurstReplies+proto.BatchBytes || j.replacements > stretches || c.Lockstep && j.replacements > 0 {
				t.Errorf("%+v", j)
			}
		})
	})
}

func TestLargeRepliesCostOneProcessAndBurstsRecover(t *testing.T) {
	for port, replacements := range map[string]int{proto.PortOut: 1, "": 0} {
		synctest.Test(t, func(t *testing.T) {
			paddings := slices.Concat(repeat(1500, 0), repeat(100, 1<<20), repeat(4*longestBurst-1600, 0))
			c, model := padded(false, paddings)
			c.Port = port
			if j := travel(t, c, model, paddings); j.replacements != replacements || j.lastSends != 1 {
				t.Errorf("port %q: %+v", port, j)
			}
		})
	}
}

func TestMessageOfManyLinesFitsUpToTheLimit(t *testing.T) {
	const lines, padding = 20, 1 << 20
	joined := lines*(len(replyTo("0"))+padding+1) - 1
	for _, lockstep := range []bool{false, true} {
		for _, limit := range []int{joined, joined - 1} {
			synctest.Test(t, func(t *testing.T) {
				c, model := padded(lockstep, []int{padding})
				c.MaxMessage = limit
				l := begin(c, model)
				err := l.answer(&proto.Deliver{Items: []proto.Item{{Message: proto.Message{Body: []byte(strings.Repeat("\n0", lines)[1:])}}}})
				failure := l.answers[0].Failure
				if limit == joined && (err != nil || len(l.answers[0].Outputs[0].Body) != joined) {
					t.Errorf("within the limit: got %v and %v", err, failure)
				}
				if limit < joined && (!errors.Is(err, ErrReplace) || !strings.Contains(string(failure.Reason), "message limit")) {
					t.Errorf("over the limit: got %v and %v", err, failure)
				}
			})
		}
	}
}

func TestRepliesAreJoinedAsTheirMessageWasSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bodies := rapid.SliceOfN(rapid.StringMatching("[a\n]{0,5}"), 1, 5).Draw(t, "bodies")
		var r requests
		g := gathering{port: proto.PortOut}
		for _, body := range bodies {
			g.expect(r.add(codec.Lines, []byte(body)))
		}
		for line := range bytes.Lines(r.wire) {
			g.add(bytes.TrimSuffix(line, newline))
		}
		for i, answer := range g.answers() {
			if got := string(answer.Outputs[0].Body); got != bodies[i] {
				t.Errorf("%q came back as %q", bodies[i], got)
			}
		}
		if g.count != r.count || g.size != len(strings.Join(bodies, "")) || bytes.Count(r.wire[r.last:], newline) != 1 {
			t.Errorf("got %+v for %+v", g, r)
		}
	})
}
