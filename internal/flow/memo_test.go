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
					for _, note := range f.Notes {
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
			if err := w.Remember(&proto.Remember{Memos: []proto.Memo{{ID: uint64(id), Note: []byte(note)}}}); err != nil {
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
