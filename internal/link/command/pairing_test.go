package command

import (
	"errors"
	"flag"
	"io"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

func newCommand(lockstep bool) *Command {
	return &Command{
		RequestCodec: codec.Lines, ReplyCodec: codec.Lines, MaxReply: 1 << 10, Port: proto.PortOut,
		Lockstep: lockstep, Timeout: 30 * time.Second, StartTimeout: time.Minute,
	}
}

// life is one simulated process, and what its pairing has released.
type life struct {
	*pairing
	answers    []proto.Answer
	releasedAt []time.Time
}

func begin(c *Command, model simulated) *life {
	l := new(life)
	model.words = new(complaint)
	l.pairing = newPairing(c, &model, func(frame proto.Frame) {
		if result, ok := frame.(*proto.Result); ok {
			for _, answer := range result.Answers {
				l.answers, l.releasedAt = append(l.answers, answer), append(l.releasedAt, time.Now())
			}
		}
	})
	return l
}

// deliver sends the requests from, from+1 and so on, up to but not including to.
func (l *life) deliver(from, to int) error {
	batch := new(proto.Deliver)
	for i := from; i < to; i++ {
		batch.Items = append(batch.Items, proto.Item{Message: proto.Message{Body: []byte(strconv.Itoa(i))}})
	}
	return l.answer(batch)
}

func isRight(answer proto.Answer, request int) bool {
	return answer.Failure == nil && string(answer.Outputs[0].Body) == replyTo(strconv.Itoa(request))
}

// Where a command can be seen to finish, a fault costs its own message and no other.
func TestFinishedCommandGivesNoMessageAnothersReply(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, total := newCommand(rapid.Bool().Draw(t, "lockstep")), rapid.IntRange(1, 30).Draw(t, "messages")
		// A gap and a stray in one burst cancel out, which only ids could show.
		fault := rapid.SampledFrom([]deed{{stray: true}, {silent: true}, {crashes: true}, {stray: true, crashes: true}}).Draw(t, "fault")
		model := simulated{
			deeds: map[string]deed{}, resting: proc.Finished,
			working: rapid.SampledFrom([]proc.Activity{proc.Working, proc.Piping, proc.Overlapping}).Draw(t, "working"),
		}
		faulty := map[int]bool{}
		for i := range total {
			var d deed
			if faulty[i] = rapid.IntRange(0, 5).Draw(t, "faulty") == 0; faulty[i] {
				d = fault
			}
			d.work = rapid.SampledFrom([]time.Duration{0, 0, time.Millisecond, 70 * time.Millisecond, 3 * time.Second}).Draw(t, "work")
			model.deeds[strconv.Itoa(i)] = d
		}
		size := rapid.IntRange(1, 12).Draw(t, "burst")
		rapid.SyncTest(t, func(t *rapid.T) {
			// As the supervisor does, this goes on one at a time after a death, and gives up on a message that dies alone.
			for next, suspects, l := 0, 0, begin(c, model); next < total; {
				end := min(next+size, total)
				if next < suspects {
					end = next + 1
				}
				alone := end == next+1
				l.answers = nil
				err := l.deliver(next, end)
				for _, answer := range l.answers {
					if faulty[next] && (answer.Failure == nil || answer.Failure.At != NoReply || !fault.silent) || !faulty[next] && !isRight(answer, next) {
						t.Fatalf("message %d got %+v", next, answer)
					}
					next++
				}
				if err == nil {
					continue
				}
				if l = begin(c, model); errors.Is(err, ErrReplace) {
					continue
				}
				if suspects = end; alone && !faulty[next] {
					t.Fatalf("message %d was blamed for %v", next, err)
				} else if alone {
					next++
				}
			}
		})
	})
}

// Where it cannot, a shift is found within a second and a few replies, and the doubt names all that it touched.
func TestShiftOfAnUnseenCommandIsFoundSoonAndNamedWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCommand(rapid.Bool().Draw(t, "lockstep"))
		looks := rapid.SampledFrom([]proc.Activity{proc.Listening, proc.Unknown}).Draw(t, "looks")
		work := time.Duration(rapid.IntRange(2, 300).Draw(t, "milliseconds")) * time.Millisecond
		stray, size := rapid.IntRange(3, 40).Draw(t, "stray"), rapid.IntRange(1, max(1, int(20*time.Millisecond/work))).Draw(t, "burst")
		const total = 1000
		model := simulated{deeds: map[string]deed{}, working: looks, resting: looks}
		for i := range total {
			model.deeds[strconv.Itoa(i)] = deed{work: work, stray: i == stray}
		}
		rapid.SyncTest(t, func(t *rapid.T) {
			l := begin(c, model)
			var err error
			for next := 0; err == nil && next+size <= total; next += size {
				err = l.deliver(next, next+size)
			}
			if !errors.Is(err, ErrSurplus) {
				t.Fatalf("got %v", err)
			}
			if wrong := len(l.answers) - stray; wrong > l.doubt().Count {
				t.Errorf("%d replies are wrong, and %d in doubt", wrong, l.doubt().Count)
			} else if wrong > 0 && l.releasedAt[len(l.answers)-1].Sub(l.releasedAt[stray]) > time.Second {
				t.Errorf("wrong replies left for %s", l.releasedAt[len(l.answers)-1].Sub(l.releasedAt[stray]))
			}
		})
	})
}

func TestCountsCostAQuickCommandLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const total, work = 5000, time.Millisecond
		model := simulated{deeds: map[string]deed{}, working: proc.Listening, resting: proc.Listening}
		for i := range total {
			model.deeds[strconv.Itoa(i)] = deed{work: work}
		}
		start, l := time.Now(), begin(newCommand(true), model)
		if err := l.deliver(0, total); err != nil || time.Since(start) > total*work*21/20 {
			t.Errorf("got %v after %s of simulated time", err, time.Since(start))
		}
		if err := l.finish(); !errors.Is(err, io.EOF) {
			t.Errorf("it ended with %v", err)
		}
	})
}

func TestHelperInTheBackgroundIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := newCommand(true), time.Now()
		for range 3 {
			if err := begin(c, simulated{working: proc.Working, resting: proc.Overlapping}).deliver(0, 100); err != nil {
				t.Fatal(err)
			}
		}
		if waited := time.Since(start); waited < helperPatience || waited > helperPatience+time.Second {
			t.Errorf("it took %s of simulated time", waited)
		}
	})
}

func TestCommandThatBuffersIsUnfitHoweverItLooks(t *testing.T) {
	for _, looks := range []proc.Activity{proc.Finished, proc.Listening, proc.Unknown} {
		synctest.Test(t, func(t *testing.T) {
			l := begin(newCommand(false), simulated{buffers: true, resting: looks})
			if err := l.deliver(0, 1); !errors.Is(err, errBuffers) || l.answers != nil {
				t.Errorf("looking like %d: got %v and %v", looks, err, l.answers)
			}
		})
	}
}

func TestSlowFirstReplyIsAHangAndNotABuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := simulated{deeds: map[string]deed{"0": {work: time.Hour}}, working: proc.Listening}
		if err := begin(newCommand(false), model).deliver(0, 1); !errors.Is(err, ErrHung) {
			t.Errorf("got %v", err)
		}
	})
}

func TestLoadingIsAWaitOnPurposeAndWorkIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loadedAt := time.Now().Add(40 * time.Second)
		l := begin(newCommand(false), simulated{deeds: map[string]deed{"0": {work: time.Second}}, resting: proc.Finished, loadedAt: loadedAt})
		var told []bool
		l.post = func(frame proto.Frame) {
			if alive, ok := frame.(*proto.Alive); ok && time.Since(loadedAt) < time.Second {
				told = append(told, alive.OnPurpose)
			}
		}
		if err := l.deliver(0, 1); err != nil || !slices.Equal(slices.Compact(told), []bool{true, false}) {
			t.Errorf("got %v, and the waits %v", err, told)
		}
	})
}
