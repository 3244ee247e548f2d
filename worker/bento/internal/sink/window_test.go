package sink

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// windowRig has a window over messages whose bodies are their timestamps, in seconds from its start.
type windowRig struct {
	*rig
	began time.Time
	// batches holds what has come out, by the window's end in those seconds.
	batches map[int][][]int
}

func newWindowRig(t tester, fields string) *windowRig {
	r := &windowRig{rig: newRig(t), began: time.Now(), batches: map[int][][]int{}}
	config := fmt.Sprintf("system_window: {timestamp_mapping: 'root = this + %d', %s}", r.began.Unix(), fields)
	r.root = must(r.Window(tree.At(must(tree.Parse(config)), "buffer"), Func(func(batch service.MessageBatch, done Done) {
		text, _ := batch[0].MetaGet("window_end_timestamp")
		end := int(must(time.Parse(time.RFC3339Nano, text)).Sub(r.began) / time.Second)
		r.batches[end] = append(r.batches[end], numbersOf(batch))
		done(nil)
	})))
	r.Start(nil)
	return r
}

// send returns the failure of a message that no window took.
func (r *windowRig) send(stamp int, item *proto.Item) *proto.Failure {
	msg := r.message(stamp, item)
	r.write(nil, msg)
	return job.Of(msg).Answer(nil, true).Failure
}

func (r *windowRig) expect(want string) {
	if got := fmt.Sprint(r.batches); got != want {
		r.t.Fatalf("the windows are %s, want %s", got, want)
	}
}

// As in the engine, a window ends at a multiple of the slide plus the offset, and has its end but not its start.
func TestWindowsHoldWhatTheModelDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			size := rapid.IntRange(1, 6).Draw(t, "size")
			slide, lateness := rapid.IntRange(0, size-1).Draw(t, "slide"), rapid.IntRange(0, size-1).Draw(t, "lateness")
			step := map[bool]int{true: size, false: slide}[slide == 0]
			offset := rapid.IntRange(1-step, step-1).Draw(t, "offset")
			r := newWindowRig(t, fmt.Sprintf("size: %ds, slide: %ds, offset: %ds, allowed_lateness: %ds", size, slide, offset, lateness))
			r.pass(time.Second / 2)
			want, now := map[int][][]int{}, 0
			for range rapid.IntRange(1, 30).Draw(t, "count") {
				pause := rapid.IntRange(0, 2).Draw(t, "pause")
				r.pass(time.Duration(pause) * time.Second)
				now += pause
				stamp, late := now+rapid.IntRange(-8, 4).Draw(t, "skew"), true
				// Fake time begins at midnight, which is a multiple of every step here.
				for end := offset - 30*step; end-size < stamp; end += step {
					if stamp <= end && now < end+lateness {
						want[end], late = [][]int{append(slices.Concat(want[end]...), stamp)}, false
					}
				}
				if failure := r.send(stamp, newItem()); (failure != nil) != late || (late && failure.At != proto.AtLate) {
					t.Fatalf("%d at %d has the failure %v", stamp, now, failure)
				}
				for end := range want {
					if isOut := r.batches[end] != nil; isOut != (end+lateness <= now) {
						t.Fatalf("at %d, the window that ends at %d is out: %v", now, end, isOut)
					}
				}
			}
			r.pass(time.Minute)
			r.expect(fmt.Sprint(want))
		})
	})
}

func TestABacklogOrAReplayLandsWholeInItsOwnWindows(t *testing.T) {
	for _, again := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r, items := newWindowRig(t, "size: 3s"), map[int]*proto.Item{}
			for stamp := 1; stamp <= 7; stamp++ {
				r.pass(time.Second)
				items[stamp] = newItem()
				items[stamp].Again = again
			}
			r.pass(time.Hour)
			for _, stamp := range slices.Sorted(maps.Keys(items)) {
				r.send(stamp, items[stamp])
				r.pass(catchUp / 2)
			}
			r.pass(time.Second)
			r.expect("map[3:[[1 2 3]] 6:[[4 5 6]] 9:[[7]]]")
		})
	}
}

func TestALateMessageGoesThroughOnlyAsADeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newWindowRig(t, "size: 3s")
		r.pass(time.Minute)
		item := newItem()
		failure := r.send(2, item)
		item.Again = true
		if failure == nil || r.send(2, item) == nil {
			t.Fatal("it was not late on both tries")
		}
		item.Progress = failure.Progress
		r.send(2, item)
		r.pass(time.Second)
		r.expect("map[3:[[2]]]")
	})
}

// Work that grew with the square of a window's size would not end within the test's time.
func TestALargeWindowTakesLinearTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 1_000_000
		r, sizes := newRig(t), []int{}
		r.root = must(r.Window(tree.At(must(tree.Parse("system_window: {size: 1h}")), "buffer"), Func(func(batch service.MessageBatch, done Done) {
			sizes = append(sizes, len(batch))
			done(All(len(batch), errDown))
		})))
		r.Start(nil)
		batch := slices.Repeat(service.MessageBatch{r.message(0, newItem())}, 10)
		for range count / len(batch) {
			r.write(nil, batch...)
		}
		r.drain()
		if !slices.Equal(sizes, []int{count}) {
			t.Errorf("the windows hold %v", sizes)
		}
	})
}
