package flow_test

import (
	"errors"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

func TestMemosOfRefusedMessagesComeBackAheadOfTheNextDelivery(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(t, flow.Policy{OnError: flow.Reject})
		w, id := r.serve(proto.Ready{}), 0
		var owed []string
		for n := range rapid.IntRange(1, 20).Draw(rt, "messages") {
			r.put(1)
			var forgotten []string
			for _, frame := range w.NextFrames(nil, r.now) {
				switch f := frame.(type) {
				case *proto.Forget:
					for _, note := range f.Memos {
						forgotten = append(forgotten, string(note))
					}
				case *proto.Deliver:
					if !f.Refusable || !slices.Equal(forgotten, owed) {
						rt.Fatalf("refusable is %v; before it came %q, not %q", f.Refusable, forgotten, owed)
					}
				}
			}
			owed = nil
			note := strconv.Itoa(n)
			if err := w.Remember(&proto.Remember{Memos: []proto.Memo{{ID: uint64(id), Data: []byte(note)}}}); err != nil {
				rt.Fatal(err)
			}
			fate := rapid.SampledFrom([]string{"written", "failed", "refused later"}).Draw(rt, "fate")
			r.answer(w, id, map[bool]proto.Answer{true: failed, false: unchanged}[fate == "failed"])
			id++
			if rapid.Bool().Draw(rt, "replaced") {
				w.Leave(nil)
				w, id = nil, 0
			}
			parcels := r.out.Take()
			if fate == "refused later" {
				parcels[0].Receipt.Refuse(errors.New("no"))
			}
			r.out.Wrote(len(parcels))
			if fate != "written" {
				owed = []string{note}
			}
			if w == nil {
				w = r.serve(proto.Ready{})
			}
		}
	})
}

func TestNoMemosAreAskedForWhereNobodyCanBeRefused(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{})
	r.put(1)
	equal(t, "refusable", w.NextFrames(nil, r.now)[0].(*proto.Deliver).Refusable, false)
	equal(t, "a memo for no delivery is taken", w.Remember(&proto.Remember{Memos: []proto.Memo{{ID: 1}}}) == nil, false)
}

func TestADuplicateSharesTheFateOfTheFirst(t *testing.T) {
	for _, firstEndsEarly := range []bool{false, true} {
		for _, refusal := range []error{nil, errors.New("no")} {
			r := newRig(t, flow.Policy{OnError: flow.Reject})
			w, second := r.serve(proto.Ready{Concurrency: 8}), &flow.Receipt{Source: r}
			r.put(1)
			r.in.Put(proto.PortIn, &proto.Message{}, second, r.now)
			r.in.Close()
			equal(t, "deliveries", len(r.deliver(w)), 2)
			equal(t, "error", w.Remember(&proto.Remember{Memos: []proto.Memo{{ID: 0, Data: []byte("k")}}}), nil)
			r.answer(w, 0, unchanged)
			endFirst := func() {
				r.out.Take()[0].Receipt.Refuse(refusal)
				r.out.Wrote(1)
			}
			if firstEndsEarly {
				endFirst()
			}
			equal(t, "error", w.Remember(&proto.Remember{Follow: []proto.Memo{{ID: 1, Data: []byte("k")}}}), nil)
			r.answer(w, 1, proto.Answer{})
			if !firstEndsEarly {
				equal(t, "settled before the first", r.settled, 0)
				equal(t, "exhausted while a memo is open", r.gear.Exhausted(), false)
				endFirst()
			}
			equal(t, "settled", r.settled, 2)
			equal(t, "the second is refused", second.Refusal() != nil, refusal != nil)
			equal(t, "exhausted", r.gear.Exhausted(), true)
		}
	}
}
