// Package job follows each input through a gear, and makes its answer of all that came of it.
package job

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// Rules are what the jobs of one gear share.
type Rules struct {
	Gear string
	View *view.View
	// Passes is set where failed messages leave as others do.
	Passes bool
	Memos  Memos
	// UserPath turns the engine's path of a component into its path in the user's config.
	UserPath func(path string) string
}

// A Job stands for one input. It is the context of every message that the
// engine makes of that input, where Bloblang cannot see or change it.
type Job struct {
	context.Context
	rules *Rules
	// Input is the delivery. Of a caller's message it has the ID and the trace.
	Input *proto.Item
	// ID is the delivery's.
	ID uint64
	// Alone makes each output stand by itself, and not in the answer.
	Alone bool
	// Served is set for a caller's message, which the supervisor does not have.
	Served bool
	// Refusable is set if the input may go back to its sender.
	Refusable bool

	failure atomic.Pointer[proto.Failure]
	// account is set once the input has been split.
	account atomic.Pointer[parts.Account]
	retried atomic.Bool
	// claims holds what this try has claimed.
	claims atomic.Pointer[sync.Map]

	// Only turns of the loop touch these.
	outputs []proto.Output
	emitted int
}

type jobKey struct{}

// Start makes j the job of an input, and returns msg as a message of it.
func (j *Job) Start(rules *Rules, input *proto.Item, msg *service.Message) *service.Message {
	j.Context, j.rules, j.Input = msg.Context(), rules, input
	return msg.WithContext(j)
}

// Value implements context.Context.
func (j *Job) Value(key any) any {
	if key == (jobKey{}) {
		return j
	}
	return j.Context.Value(key)
}

// Of returns the job that msg came of, or nil. What was made of several has the first one's.
func Of(msg *service.Message) *Job {
	j, _ := msg.Context().Value(jobKey{}).(*Job)
	return j
}

// Fail fails the input. Its first failure is the one that stands.
func (j *Job) Fail(failure *proto.Failure) { j.failure.CompareAndSwap(nil, failure) }

// Failed reports whether Fail has been called.
func (j *Job) Failed() bool { return j.failure.Load() != nil }

// Again reports whether processors may have seen the input before.
func (j *Job) Again() bool { return j.Input.Again || j.retried.Load() }

// TryAgain notes that messages are about to go through processors that may have seen them.
func TryAgain(batch service.MessageBatch) {
	for _, j := range SourcesOf(batch...).jobs {
		j.retried.Store(true)
		j.claims.Store(nil)
	}
}

// Claim reports whether key is new to this try of the input.
func (j *Job) Claim(key any) bool {
	claims := j.claims.Load()
	for ; claims == nil; claims = j.claims.Load() {
		j.claims.CompareAndSwap(nil, new(sync.Map))
	}
	_, known := claims.LoadOrStore(key, nil)
	return !known
}

// Collect adds msg to the answer.
func (j *Job) Collect(msg *service.Message, port string) {
	out := j.rules.View.Output(msg, port, j.Input)
	if from := mergedFrom(msg); from != nil && from.held.CompareAndSwap(false, true) {
		from.note(parts.Held)
	}
	partOf(msg).Note(parts.Held)
	j.renameReplayed(&out, len(j.outputs))
	j.outputs = append(j.outputs, out)
}

// Standalone returns msg as a message of its own, for an emit.
func (j *Job) Standalone(msg *service.Message) proto.Message {
	// How many outputs there will be is not known yet, so the first is taken for the only one.
	j.emitted++
	n, merged := j.emitted, IsOfSeveral(msg) && mergedFrom(msg).Combined
	if merged {
		n++
	}
	lineage := proto.NewLineage(j.Input.Message, j.rules.Gear, n)
	out := j.rules.View.Output(msg, "", j.Input)
	if !merged {
		j.renameReplayed(&out, n)
	}
	m := lineage.Message(n, &out)
	if merged && m.ID == j.Input.ID.Child(j.rules.Gear, n) {
		m.ID = proto.UUID{} // A replay may merge others with it, and must not pass for the same message.
	}
	return m
}

// renameReplayed gives the index-th output of a replay that leaves parts out an ID
// of its own. By its index alone it would get that of a part that has gone on.
func (j *Job) renameReplayed(out *proto.Output, index int) {
	account := j.account.Load()
	if account == nil || out.Meta[proto.MetaID] != "" || account.Round() == 0 {
		return
	}
	meta := out.Meta
	if meta == nil {
		meta = j.Input.Meta
	}
	out.Meta = map[string]string{}
	maps.Copy(out.Meta, meta)
	out.Meta[proto.MetaID] = j.Input.ID.Child(j.rules.Gear+"/"+strconv.Itoa(account.Round()), index).String()
	out.Meta[proto.MetaRefID] = j.Input.ID.String()
}

// Answer ends the job. refusal is that of the input's way as a whole, or nil.
// outputsGoOn says whether the collected outputs do even if the input has failed.
func (j *Job) Answer(refusal error, outputsGoOn bool) proto.Answer {
	failure := j.failure.Load()
	// A refused write comes first: the retry will find any other failure again.
	if refusal != nil && (failure == nil || !IsFinal(refusal)) {
		failure = FailureOf(refusal)
	}
	if failure == nil {
		return proto.Answer{Outputs: j.outputs}
	}
	if account := j.account.Load(); account != nil {
		failure = new(*failure)
		if progress := account.Progress(j.Input.Body, outputsGoOn && !failure.Retry); progress != nil {
			failure.Progress = progress
		}
	}
	if !outputsGoOn {
		return proto.Answer{Failure: failure}
	}
	return proto.Answer{Outputs: j.outputs, Failure: failure}
}

// Failure returns why msg failed in this gear, or nil if it has not.
func (r *Rules) Failure(msg *service.Message) *proto.Failure {
	if !view.FailedHere(msg) {
		return nil
	}
	placed, _ := errors.AsType[view.PlacedError](msg.GetError())
	path := cmp.Or(placed.Path, benthos.FailedAt(msg))
	return &proto.Failure{Reason: proto.Text(msg.GetError().Error()), At: proto.Text(r.UserPath(path))}
}
