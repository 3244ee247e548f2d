package flow_test

import (
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// A rig is one gear between an inlet and an outlet, for a test to drive by hand.
type rig struct {
	testing.TB
	net     *flow.Net
	gear    *flow.Gear
	in      *flow.Inlet
	out     *flow.Outlet
	now     time.Time
	settled int
	fates   []flow.Fate
}

func newRig(t testing.TB, policy flow.Policy) *rig {
	r := &rig{TB: t, now: epoch, net: flow.NewNet(flow.Config{MaxMessage: maxMessage, StoresLetters: true, Wake: func() {}})}
	policy.Replicas, policy.Attempts, policy.Timeout = max(1, policy.Replicas), max(1, policy.Attempts), timeout
	r.gear = r.net.AddGear("g", policy, r, func() {})
	r.in, r.out = r.gear.NewInlet(func() {}), r.net.NewOutlet("stdout", func() {})
	r.gear.Connect(proto.PortOut, &r.out.Queue, proto.PortIn)
	r.net.Tick(r.now)
	return r
}

func (r *rig) Settled(*flow.Receipt) { r.settled++ }

func (r *rig) Disposed(fate flow.Fate, _ *flow.Failure, _ proto.UUID) {
	r.fates = append(r.fates, fate)
}

func (r *rig) Retrying(string, time.Duration, bool) {}

func (r *rig) serve(ready proto.Ready) *flow.Worker {
	w := r.gear.AddWorker(flow.Sizing{FramesPerWindow: 4, FrameBytes: proto.BatchBytes})
	w.Serve(ready)
	return w
}

func (r *rig) put(count int) {
	for range count {
		r.in.Put(proto.PortIn, &proto.Message{Body: []byte("a")}, &flow.Receipt{Source: r}, r.now)
	}
}

// deliver returns all that w is given now.
func (r *rig) deliver(w *flow.Worker) (items []proto.Item) {
	for frames := w.NextFrames(nil, r.now); len(frames) > 0; frames = w.NextFrames(nil, r.now) {
		if deliver, ok := frames[0].(*proto.Deliver); ok {
			items = append(items, deliver.Items...)
		}
	}
	return items
}

func (r *rig) answer(w *flow.Worker, id int, answers ...proto.Answer) {
	r.Helper()
	if _, err := w.Answer(&proto.Result{ID: uint64(id), Answers: answers}, r.now); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) pass(d time.Duration) {
	for end := r.now.Add(d); r.now.Before(end); {
		r.now = r.now.Add(tickPeriod)
		r.net.Tick(r.now)
	}
}

var (
	unchanged = proto.Answer{Outputs: []proto.Output{{Port: proto.PortOut, Unchanged: true}}}
	failed    = proto.Answer{Failure: &proto.Failure{Reason: "bad"}}
	crashed   = &flow.Death{Kind: flow.KindCrashed, Exit: "exit status 1"}
)

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
