package memlimit

import (
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
)

const period = 100 * time.Millisecond

var page = int64(os.Getpagesize())

// process leads the group of its own PID. It is charged a quarter of what it shares.
type process struct{ private, shared, faults int64 }

func (p *process) used() int64 { return (p.private + p.shared/4) * page }

type machine struct {
	processes    map[int]*process
	measurements int
}

func (m *machine) watch() *Watch {
	return &Watch{
		members: func(groups []int) map[int][]proc.Member {
			members := map[int][]proc.Member{}
			for _, id := range groups {
				if p := m.processes[id]; p != nil {
					members[id] = []proc.Member{{PID: id, Resident: (p.private + p.shared) * page, Faults: p.faults}}
				}
			}
			return members
		},
		measure: func(members []proc.Member) int64 {
			m.measurements++
			return m.processes[members[0].PID].used()
		},
	}
}

func TestIdleGroupsAreMeasuredSeldomOrNever(t *testing.T) {
	for overall, most := range map[int64]int{1000: 0, 150: 2 * 10} {
		synctest.Test(t, func(t *testing.T) {
			m := &machine{processes: map[int]*process{1: {private: 10, shared: 200}, 2: {private: 10, shared: 200}}}
			w := m.watch()
			for range 100 {
				if found := w.Check(Limits{map[int]int64{1: 0, 2: 500 * page, 3: page}, overall * page}); len(found) > 0 {
					t.Fatalf("found %+v", found)
				}
				time.Sleep(period)
			}
			if m.measurements > most {
				t.Errorf("%d measurements in 10 s under a limit of %d pages", m.measurements, overall)
			}
		})
	}
}

func TestEveryCheckFindsWhatMeasuringAllWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		m := &machine{processes: map[int]*process{}}
		limits := Limits{map[int]int64{1: 0, 2: 3000 * page, 3: 3500 * page}, 8500 * page}
		w := m.watch()
		for step := range 20_000 {
			var want []Excess
			var total int64
			largest := 0
			for id := 1; id <= 3; id++ {
				p := cmp.Or(m.processes[id], &process{private: 1, shared: 4000})
				m.processes[id] = p
				switch pages := 4 * random.Int64N(100); random.IntN(4) {
				case 0: // A huge page comes by one fault.
					p.private, p.faults = p.private+pages, p.faults+1
				case 1: // It writes to shared pages, and gets copies.
					pages = min(pages, p.shared)
					p.private, p.shared, p.faults = p.private+pages, p.shared-pages, p.faults+pages
				case 2:
					p.private = max(1, p.private-pages)
				}
				if limit := limits.Groups[id]; limit > 0 && p.used() > limit {
					want = append(want, Excess{Group: id, Used: p.used(), Limit: limit})
					continue
				}
				total += p.used()
				if largest == 0 || p.used() > m.processes[largest].used() {
					largest = id
				}
			}
			if total > limits.Overall {
				want = append(want, Excess{Group: largest, Used: total, Limit: limits.Overall, Overall: true})
			}
			got := w.Check(limits)
			// Of two that are equally large, either may go.
			matches := func(e Excess) bool {
				return slices.ContainsFunc(want, func(w Excess) bool {
					return e.Used == w.Used && e.Limit == w.Limit && m.processes[e.Group].used() == m.processes[w.Group].used()
				})
			}
			if len(got) != len(want) || len(slices.DeleteFunc(slices.Clone(got), matches)) > 0 {
				t.Fatalf("step %d: got %+v, want %+v", step, got, want)
			}
			for _, e := range got {
				delete(m.processes, e.Group)
			}
			if len(got) > 0 {
				w.Check(limits) // The dead are seen to be gone before their ids come again.
			}
			time.Sleep(period)
		}
	})
}

func TestShareThatGrowsUnseenIsFoundWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{processes: map[int]*process{1: {shared: 200}}}
		w, limits := m.watch(), Limits{Groups: map[int]int64{1: 100 * page}}
		w.Check(limits)
		m.processes[1] = &process{private: 200}
		time.Sleep(time.Second)
		if found := w.Check(limits); len(found) != 1 {
			t.Errorf("found %+v", found)
		}
	})
}

func TestOneMeasurementThatIsTooHighKillsNothing(t *testing.T) {
	w := (&machine{processes: map[int]*process{1: {shared: 200}}}).watch()
	readings := []int64{150 * page, 50 * page}
	w.measure = func([]proc.Member) (used int64) {
		used, readings = readings[0], readings[1:]
		return used
	}
	if found := w.Check(Limits{Groups: map[int]int64{1: 100 * page}}); len(found) > 0 {
		t.Errorf("found %+v", found)
	}
}
