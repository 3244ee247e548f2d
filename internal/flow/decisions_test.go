package flow_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/proto"
)

// These are the decisions that the model does not reach, or too seldom.

func TestAWorkerThatBreaksTheProtocolLosesNothing(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{})
	r.put(2)
	r.deliver(w)
	r.answer(w, 1, unchanged)
	_, err := w.Answer(&proto.Result{Answers: []proto.Answer{unchanged, unchanged}}, r.now)
	equal(t, "a second answer is an error", err != nil, true)
	equal(t, "outputs", r.out.Len(), 2)
	equal(t, "an emit out of turn is an error", w.Emit(&proto.Emit{ID: 1}, r.now) != nil, true)
	equal(t, "an emit before ready is an error", r.gear.AddWorker(flow.Sizing{}).Emit(&proto.Emit{}, r.now) != nil, true)
}

func TestThePolicyNamesAndAddsFailures(t *testing.T) {
	vet := func([]proto.Output) *flow.Failure { return &flow.Failure{Kind: flow.KindLockstep} }
	r := newRig(t, flow.Policy{NoReplyAt: "reply", Vet: vet})
	w := r.serve(proto.Ready{})
	r.put(2)
	r.deliver(w)
	r.answer(w, 0, unchanged, proto.Answer{Outputs: unchanged.Outputs, Failure: &proto.Failure{At: "reply", Progress: []byte("half")}})
	letters := r.net.Letters.Oldest()
	equal(t, "vetted", letters[0].Failure.Kind, flow.KindLockstep)
	equal(t, "no reply", letters[1].Failure.Kind, flow.KindNoReply)
	equal(t, "progress", string(letters[1].GoneOn), "half")
	equal(t, "outputs", r.out.Len(), 0)
}

func TestDropsAndRejectionsAreReported(t *testing.T) {
	for policy, fate := range map[flow.OnError]flow.Fate{flow.Drop: flow.Dropped, flow.Reject: flow.Rejected} {
		r := newRig(t, flow.Policy{OnError: policy})
		w := r.serve(proto.Ready{})
		r.put(1)
		r.deliver(w)
		r.answer(w, 0, failed)
		equal(t, string(policy), slices.Equal(r.fates, []flow.Fate{fate}), true)
	}
}

func TestManySmallOutputsOverflow(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{})
	r.put(1)
	r.deliver(w)
	r.answer(w, 0, proto.Answer{Outputs: slices.Repeat(unchanged.Outputs, 70_000)})
	equal(t, "overflows", r.gear.Overflows(), true)
	r.out.Take()
	equal(t, "overflows once they are taken", r.gear.Overflows(), false)
}

func TestSmallAnswersDoNotPileUpBehindASlowOne(t *testing.T) {
	r := newRig(t, flow.Policy{KeepOrder: true})
	w := r.gear.AddWorker(flow.Sizing{FramesPerWindow: 4, FrameBytes: proto.BatchBytes, MaxInFlight: 64})
	w.Serve(proto.Ready{Concurrency: 64})
	r.put(2 * pace.MaxWindow)
	next := 1
	for n := len(r.deliver(w)) - 1; n > 0; n = len(r.deliver(w)) {
		r.answer(w, next, make([]proto.Answer, n)...)
		next += n
	}
	equal(t, "it stops short", next < pace.MaxWindow+4*64, true)
	r.answer(w, 0, proto.Answer{})
	equal(t, "settled", r.settled, next)
	equal(t, "it goes on", len(r.deliver(w)), 64)
}

func TestRefusedEmitsDoNotPileUpInACrashLoop(t *testing.T) {
	r := newRig(t, flow.Policy{})
	refused := proto.Item{Port: proto.PortOut, Message: proto.Message{Body: allBodies[:maxMessage]}, Failure: &proto.Failure{Retry: true}}
	budget := slices.Repeat([]proto.Item{refused}, proto.EmitBytes/maxMessage)
	for range 3 {
		w := r.serve(proto.Ready{Source: true})
		equal(t, "emit", w.Emit(&proto.Emit{Items: slices.Clone(budget)}, r.now), nil)
		w.Leave(crashed)
	}
	equal(t, "to retry", r.gear.Waiting(), 2*len(budget))
	equal(t, "letters", len(r.net.Letters.Oldest()), len(budget))
}

func TestALikelyCulpritWaitsForAFreshWorker(t *testing.T) {
	r := newRig(t, flow.Policy{Replicas: 3})
	r.put(3)
	var used []*flow.Worker
	for range 3 {
		w := r.gear.AddWorker(flow.Sizing{FramesPerWindow: 4, FrameBytes: proto.BatchBytes, MaxInFlight: 1})
		w.Serve(proto.Ready{})
		r.deliver(w)
		r.answer(w, 0, unchanged)
		used = append(used, w)
	}
	r.put(1)
	for _, w := range used[:2] {
		equal(t, "given to a used worker", len(r.deliver(w)), 1)
		equal(t, "blame", w.Leave(crashed), flow.Narrowing)
	}
	equal(t, "given to the last used worker", len(r.deliver(used[2])), 0)
	fresh := r.serve(proto.Ready{})
	r.deliver(fresh)
	equal(t, "blame", fresh.Leave(crashed), flow.Convicted)
}

func TestStreaksMakeAGearUnhealthyUntilAMessagePasses(t *testing.T) {
	r := newRig(t, flow.Policy{})
	for range 3 {
		equal(t, "trouble", r.gear.Trouble(r.now), "")
		w := r.serve(proto.Ready{})
		r.put(1)
		r.deliver(w)
		w.Leave(crashed)
	}
	equal(t, "poison shows", strings.Contains(r.gear.Trouble(r.now), "last 3 messages each killed"), true)

	w := r.serve(proto.Ready{Concurrency: 100})
	r.put(98)
	r.deliver(w)
	r.answer(w, 0, slices.Repeat([]proto.Answer{failed}, 97)...)
	equal(t, "trouble", r.gear.Trouble(r.now), "its last 100 messages all failed")
	r.answer(w, 97, unchanged)
	equal(t, "trouble", r.gear.Trouble(r.now), "")
}

func TestAGearThatWritesByItselfCanStall(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{Source: true})
	for range 5 {
		w.Alive(&proto.Alive{WaitingOn: "the database", Refusal: "no row 7"}, r.now)
		r.pass(timeout / 3)
	}
	equal(t, "trouble", r.gear.Trouble(r.now), "no progress for 5s: waiting on the database")
	refusal, _ := r.gear.LastRefusal()
	equal(t, "refusal", refusal.Reason, "no row 7")
	w.Count(1, 1)
	equal(t, "trouble", r.gear.Trouble(r.now), "")
}

func TestHoldBackAndHoldLonger(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{})
	r.put(100)
	r.gear.HoldBack("a tap")
	equal(t, "delivered while held back", len(r.deliver(w)), 0)
	r.gear.HoldBack("")
	equal(t, "delivered at first", len(r.deliver(w)), 2)
	w.HoldLonger(&proto.Hold{HoldMS: 1000})
	equal(t, "delivered to a batch", len(r.deliver(w)), 98)
}

func TestAMergeWakesTheGearThatFilledTheSiding(t *testing.T) {
	r := newRig(t, flow.Policy{})
	r.serve(proto.Ready{Concurrency: 100})
	siding, awake := r.gear.NewSiding(), false
	before := r.net.AddGear("before", flow.Policy{}, r, func() { awake = true })
	before.Connect(proto.PortOut, siding, proto.PortIn)
	for in := before.NewInlet(func() {}); before.BlockedOn() == ""; {
		in.PutOutput(proto.PortOut, &proto.Message{}, &flow.Receipt{Source: r})
	}
	awake = false
	r.gear.Merge(siding)
	equal(t, "awake and free", awake && before.BlockedOn() == "", true)
}

func TestBrokenInputIsStoredAndNeverDelivered(t *testing.T) {
	r := newRig(t, flow.Policy{OnError: flow.Pass, PassTo: proto.PortOut})
	r.in.PutFailed(proto.PortIn, []byte("torn"), "no end of line", &flow.Receipt{Source: r}, r.now)
	equal(t, "waiting, passed or settled", r.gear.Waiting()+r.out.Len()+r.settled, 0)
	r.net.Letters.Stored(1)
	equal(t, "settled", r.settled, 1)
}

func TestAMarkFollowsWhatIsQueued(t *testing.T) {
	r := newRig(t, flow.Policy{})
	r.in.PutOutput(proto.PortOut, &proto.Message{Body: []byte("a")}, &flow.Receipt{Source: r})
	r.out.Mark(r)
	equal(t, "leftovers", len(r.net.Leftovers()), 1)
	equal(t, "the last parcel is empty", len(r.out.Take()[1].Body), 0)
	r.out.Wrote(2)
	equal(t, "settled", r.settled, 2)
}

type storedAt string

func (s storedAt) Key() string { return string(s) }

func TestIdentitiesDifferByWayAndStayAcrossRuns(t *testing.T) {
	identities := func() (all []string) {
		r := newRig(t, flow.Policy{})
		r.gear.Connect(proto.PortOut, &r.out.Queue, "copy")
		w, id := r.serve(proto.Ready{}), proto.UUID{1}
		stored := &flow.Stored{Place: storedAt("stream.7"), ID: id, Progress: []byte("half")}
		r.in.Put(proto.PortIn, &proto.Message{ID: id}, &flow.Receipt{Source: r, Stored: stored}, r.now)
		equal(t, "progress", string(r.deliver(w)[0].Progress), "half")
		r.answer(w, 0, proto.Answer{Outputs: slices.Repeat(unchanged.Outputs, 2)})
		for _, p := range r.out.Take() {
			equal(t, "progress of an output", len(p.Progress()), 0)
			all = append(all, p.Identity())
		}
		return all
	}
	first := identities()
	equal(t, "the same again", slices.Equal(first, identities()), true)
	slices.Sort(first)
	equal(t, "distinct", len(slices.Compact(first)), 4)
}

func TestAGearThatCannotWorkKeepsMessagesWhateverItsPolicy(t *testing.T) {
	r := newRig(t, flow.Policy{OnError: flow.Drop})
	returnable := &flow.Receipt{Source: r, Returnable: true}
	r.put(1)
	r.in.Put(proto.PortIn, &proto.Message{Body: []byte("b")}, returnable, r.now)
	r.gear.CannotWork("it buffers")
	r.pass(tickPeriod)
	equal(t, "letters", len(r.net.Letters.Oldest()), 1)
	equal(t, "the fate of what its source keeps", returnable.Refusal(), flow.ErrStopped)
	equal(t, "failures", r.net.Failures(), flow.Failures{All: 1})
}

func TestAnOutageUsesUpRetryForOnlyIfThatIsSet(t *testing.T) {
	for outwaits, want := range map[bool]uint64{true: 0, false: 1} {
		r := newRig(t, flow.Policy{RetryFor: time.Second, Outwaits: outwaits})
		w := r.serve(proto.Ready{})
		r.put(1)
		for id := 0; id < 20 && len(r.deliver(w)) == 1; id++ {
			r.answer(w, id, proto.Answer{Failure: &proto.Failure{Retry: true, Outage: true}})
			r.pass(time.Minute)
		}
		equal(t, "failed", r.gear.Counts().Failed, want)
	}
}
