package shape

import (
	"cmp"
	"slices"

	"github.com/gearbox-project/gearbox/chaos/promise"
)

// A flood offers twice as many bytes as any process may hold.
const (
	memoryLimit   = 384 << 20
	FloodPadding  = 256 << 10
	floodMessages = 2 * memoryLimit / FloodPadding
)

func filtered(id int) bool { return id%5 == 4 }

// RefusedForGood reports whether the fault of that name is about a message.
func RefusedForGood(id int) bool { return id%20 == 2 }

// Early is how many messages are offered before a fault strikes.
func (s Shape) Early() int { return s.Messages/2 + 1 }

// Gated is the first id that the gate holds. It is early, and no filter drops it.
func (s Shape) Gated() int { return (s.Early() - 1) / 5 * 5 }

// Total is how many messages there may be, those of a flood included.
func (s Shape) Total() int {
	if s.Fault == "flood" {
		return s.Messages + floodMessages
	}
	return s.Messages
}

// Terms returns what the shape's runs are held to. What may repeat or vanish is as docs/delivery.md has it.
func (s Shape) Terms() promise.Terms {
	terms := promise.Terms{
		OnError:     promise.Policy(cmp.Or(s.OnError, string(promise.DeadLetter))),
		Masked:      s.masker() != "",
		MayRepeat:   s.mayRepeat(),
		MayTurnAway: s.Has(RunsAgain) || s.Victim() == 0 || s.Has(KillsPoisoned) && s.Poisoned() == 0,
		Job:         s.Has(Files),
		MemoryLimit: memoryLimit,
	}
	if s.OnError == "" && s.Has(Responds) {
		terms.OnError = promise.Reject
	}
	// A second that passes on a busy machine looks like a hang.
	mayFail, vanishing := s.Has(Freezes) || s.Fault == "outage" || s.sharesFailures() || s.rejectsWholeBatches(), s.vanishing()
	refuses := s.Has(RefusesForGood) && !s.Has(FallsBack)
	final := s.mended()
	for id := range s.Total() {
		m := final.follow(id)
		m.MayFail = mayFail || refuses && (RefusedForGood(id) || s.GearHas(s.Last(), Holds))
		m.MayVanish = id < vanishing
		terms.Messages = append(terms.Messages, m)
	}
	return terms
}

// mended returns the shape as it is in the end: for a replay, with poison that no message matches.
func (s Shape) mended() Shape {
	if s.Has(Replays) {
		s.PoisonIDs = []int{-1}
	}
	return s
}

// follow takes a message through the steps.
func (s Shape) follow(id int) promise.Message {
	m := promise.Message{Trails: []string{firstTrail}}
	for gear, g := range s.Gears {
		for i, step := range g.path() {
			p, fails := find(steps, step.Part), step.Poisoned && slices.Contains(s.PoisonIDs, id)
			suffixes := []string{""}
			switch {
			case p.has(Splits) && fails:
				suffixes = []string{"/1"}
			case p.has(Splits):
				suffixes = []string{"/1", "/2"}
			case fails, p.has(Filters) && filtered(id):
				suffixes = nil
			}
			var trails []string
			for _, trail := range m.Trails {
				for _, suffix := range suffixes {
					if p.has(Marks) {
						suffix += "." + mark(gear, i)
					}
					trails = append(trails, trail+suffix)
				}
			}
			m.Trails, m.MustFail = trails, m.MustFail || fails
		}
	}
	return m
}

// sharesFailures reports whether the poisoned step sees messages that were made of several.
func (s Shape) sharesFailures() bool {
	gear := s.Poisoned()
	if !s.GearHas(gear, Holds) {
		return false
	}
	path := s.Gears[gear].path()
	return slices.ContainsFunc(path[:slices.IndexFunc(path, isPoisoned)+1], func(step Step) bool {
		return find(steps, step.Part).has(Merges | ReadsBatch)
	})
}

// rejectsWholeBatches reports whether a rejection goes back to a gear that emits many messages as one write.
func (s Shape) rejectsWholeBatches() bool {
	for gear := range max(0, s.Poisoned()) {
		if s.OnError == "reject" && s.GearHas(gear, Holds) {
			return true
		}
	}
	return false
}

func (s Shape) mayRepeat() bool {
	sourceEnds := s.Victim() == 0 || s.Has(KillsPoisoned) && s.Poisoned() == 0
	failsPartly := s.Poison != "" && (s.Has(Splits) || s.sharesFailures())
	return s.Disrupted(OwnWrite|Holds) ||
		s.Has(StartsOver) && sourceEnds ||
		s.Has(KillsSupervisor) ||
		s.Has(RunsAgain) && s.Has(StartsOver|NoCheckpoint) ||
		s.Has(RefusesAWhile|RefusesForGood) && s.Has(Holds|Splits|Copies) ||
		s.Fault == "outage" ||
		s.Has(Replays) && s.sharesFailures() ||
		failsPartly && (s.Has(TriesAgain) || s.OnError == "pass")
}

// vanishing is how many messages, from the first, the fault may catch where nothing can send them again.
func (s Shape) vanishing() int {
	switch {
	case s.Has(Socket) && (s.Has(KillsVictim) && s.Victim() == 0 || s.Has(KillsPoisoned) && s.Poisoned() == 0):
		return s.Messages
	case s.Has(Socket) && s.Has(Halts):
		return s.Early()
	case !s.Has(KillsSupervisor):
		return 0
	case s.Has(Stdin | Socket), s.Has(AcksEarly) && s.Has(Posted):
		return s.Early()
	}
	return 0
}
