package pace

import (
	"flag"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line, parsed later, can override it
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func durations(least, most time.Duration) *rapid.Generator[time.Duration] {
	return rapid.Map(rapid.Int64Range(int64(least), int64(most)), func(n int64) time.Duration { return time.Duration(n) })
}

func TestWindowStaysWithinItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		least, most := rapid.IntRange(0, 2*MaxWindow).Draw(t, "least"), rapid.IntRange(1, MaxWindow).Draw(t, "most")
		w := NewWindow(least, most)
		for range 100 {
			before := w.Size()
			w.Observe(rapid.IntRange(0, before).Draw(t, "answered"), durations(0, time.Hour).Draw(t, "busy"), true)
			if size := w.Size(); size < max(1, min(least, most)) || size > most || size > maxGrowth*before {
				t.Fatalf("the size went from %d to %d", before, size)
			}
		}
	})
}

func TestWindowFollowsTheWorkersSpeed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		least := rapid.IntRange(1, 8).Draw(t, "least")
		w := NewWindow(least, MaxWindow)
		for _, cost := range rapid.SliceOfN(durations(1, time.Second), 1, 4).Draw(t, "costs") {
			frames := rapid.IntRange(1, 4).Draw(t, "frames per window")
			want := min(max(int(windowTime/cost), min(int(smallWindowTime/cost), smallWindow), least), MaxWindow)
			// Seven fourfold steps span the whole range, and one more forgets the old speed.
			const settling = 8
			for round := range 2 * settling {
				for left, frame := w.Size(), max(1, w.Size()/frames); left > 0; left -= frame {
					w.Observe(frame, time.Duration(frame)*cost, true)
				}
				if round >= settling && w.Size() != want {
					t.Fatalf("at %s a message, the size is %d after %d windows, want %d", cost, w.Size(), round, want)
				}
			}
		}
	})
}

func TestWindowGrowsDespiteASlowRoundTrip(t *testing.T) {
	w := NewWindow(1, MaxWindow)
	for range 8 {
		w.Observe(w.Size(), 2*windowTime, true)
	}
	if w.Size() != smallWindow {
		t.Fatalf("the size is %d", w.Size())
	}
}

func TestWindowShrinksAtTheFirstSlowAnswer(t *testing.T) {
	w := NewWindow(2, MaxWindow)
	for w.Size() < MaxWindow {
		w.Observe(w.Size(), 0, true)
	}
	if w.Observe(1, time.Second, true); w.Size() != 2 {
		t.Fatalf("the size is %d", w.Size())
	}
}

func TestDelayDoublesWithJitterUpToTheCap(t *testing.T) {
	full := firstDelay
	for n := 1; n < 100; n, full = n+1, min(2*full, MaxDelay) {
		seen := map[time.Duration]bool{}
		for range 20 {
			delay := Delay(n)
			if seen[delay] = true; delay > full || delay < full*3/4 {
				t.Fatalf("delay %d is %s, want a little under %s", n, delay, full)
			}
		}
		if len(seen) == 1 {
			t.Fatalf("delay %d has no jitter", n)
		}
	}
}

var lives = rapid.Custom(func(t *rapid.T) Life {
	life := rapid.Make[Life]().Draw(t, "life")
	life.Length, life.Convicted = durations(0, 2*Settled).Draw(t, "length"), life.Convicted && life.Suspected
	return life
})

// withHistory returns Restarts after any run of deaths, and checks the cap on the way.
func withHistory(t *rapid.T) *Restarts {
	r := new(Restarts)
	for _, life := range rapid.SliceOf(lives).Draw(t, "history") {
		if delay := r.After(life); delay < 0 || delay > MaxDelay {
			t.Fatalf("a delay of %s", delay)
		}
	}
	return r
}

func TestFirstRestartIsImmediate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Restarts
		if delay := r.After(lives.Draw(t, "life")); delay != 0 || r.Looping(0) {
			t.Fatalf("delay %s, looping %v", delay, r.Looping(0))
		}
	})
}

func TestCrashLoopBacksOffForEver(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := withHistory(t)
		for death := range 200 {
			delay := r.After(Life{Length: time.Millisecond})
			if (death > 0 && delay == 0) || (death > 7 && delay < MaxDelay*3/4) || delay > MaxDelay {
				t.Fatalf("death %d waits %s", death, delay)
			}
		}
	})
}

func TestProgressOrALongLifeResetsTheBackOff(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := withHistory(t)
		good := rapid.SampledFrom([]Life{{Progress: true}, {Length: Settled}}).Draw(t, "good life")
		if first, second := r.After(good), r.After(Life{}); first != 0 || second > firstDelay {
			t.Fatalf("the delays are %s and %s", first, second)
		}
	})
}

func TestPoisonCostsAtMostAQuarterOfASecondEach(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, deaths := withHistory(t), rapid.IntRange(1, 20).Draw(t, "deaths for each")
		r.After(Life{Progress: true})
		for message := 1; message <= 50; message++ {
			var waited time.Duration
			for death := 1; death <= deaths; death++ {
				waited += r.After(Life{Suspected: true, Convicted: death == deaths})
			}
			if (waited > 0) != (message >= ConvictionStreak) || waited > time.Second/4 {
				t.Fatalf("message %d waited %s", message, waited)
			}
			if message == 1 && r.Looping(0) {
				t.Fatal("one bad message counts as a crash loop")
			}
		}
	})
}

func TestDeathsWithoutProgressAreACrashLoopHoweverLongEachLife(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, length := withHistory(t), durations(0, time.Hour).Draw(t, "length")
		for range loopDeaths {
			r.After(Life{Length: length, Suspected: rapid.Bool().Draw(t, "suspected")})
		}
		if !r.Looping(length) || r.Looping(3*length+2*Settled) {
			t.Fatalf("looping is %v at that age, and %v far past it", r.Looping(length), r.Looping(3*length+2*Settled))
		}
	})
}

func TestDeathsAfterWorkAreNoCrashLoop(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := withHistory(t)
		for range 10 {
			if delay := r.After(Life{Progress: true}); delay != 0 || r.Looping(0) {
				t.Fatalf("delay %s, looping %v", delay, r.Looping(0))
			}
		}
	})
}
