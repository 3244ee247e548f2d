package dynamic

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/state"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// An input is a member of a dynamic input, from its build until all that it has read is settled.
type input struct {
	*member
	plan    *analyse.Plan
	values  *feed.Member
	sources *source.Set
	branch  *branch
	// readsFiles is set if a leaf of it is a file or csv input.
	readsFiles bool

	// reading ends when it is to read no more. released ends once no caller of the gear's is left to be served by it.
	reading, released   context.Context
	endReading, release context.CancelFunc
	// removed is set once it has been replaced or deleted.
	removed atomic.Bool
	// read is closed once it will emit no more, and finished then says whether it has ended by itself.
	read     chan struct{}
	finished bool
}

func (m *member) buildInput(plan *analyse.Plan, at tree.Component) (err error) {
	if _, isRead := m.line.RouteOf(m.Path); !isRead {
		return hint.New("the gear's input does not lead to this dynamic input", "make it the gear's input, or put it in a broker")
	}
	session, layout := m.env.Session, m.layout(at)
	in := &input{member: m, plan: plan, read: make(chan struct{})}
	in.readsFiles = slices.ContainsFunc(layout.Routes, func(r source.Route) bool { return r.Via[0].Kind == "file" && !r.IsPort })
	if in.branch, err = m.buildBranch(plan, layout); err != nil {
		return err
	}
	in.reading, in.endReading = context.WithCancel(session.Reading)
	in.released, in.release = context.WithCancel(m.turn.over)
	in.values = feed.NewMember(in.reading, m.settling, session, m.keptPrefix())
	in.values.GoOnFrom(m.record.Cursors, m.settledBatches())

	env := m.env.Sources()
	env.Member, env.Read = in.values, in.endRead
	env.BeforeStop = func() {
		<-in.released.Done()
		m.servers.closeDoor()
	}
	in.sources, err = source.New(layout, env)
	m.input.Store(in)
	return err
}

// keptPrefix is its own among all members that a gear has in one run.
func (m *member) keptPrefix() string {
	sum := sha256.Sum256(fmt.Appendln(nil, m.path, m.digest, m.record.Posted))
	return fmt.Sprintf("dynamic %x ", sum[:8])
}

func (in *input) discard() {
	in.endReading()
	in.release()
	in.sources.Discard()
	closeTree(in.branch.Tree)
}

func (in *input) start() {
	in.hold(in.plan)
	in.branches.add(in.branch)
	for port, route := range in.branch.Ports { // Only a fixed member has any, and that starts before the first delivery.
		in.line.RoutePort(port, route)
	}
	if in.env.Session.Config.SourceEnded {
		close(in.read)
		return
	}
	in.logPlace()
	go in.run()
}

func (in *input) endRead(finished bool) {
	in.finished = finished
	close(in.read)
}

func (in *input) run() {
	settled, over := context.WithCancel(context.Background())
	defer over()
	if in.branch.Holds && !in.isFixed(in.id) {
		go in.flushLastBatches(settled)
	}
	in.readAll()
	if in.isFixed(in.id) {
		return
	}
	in.endReading()
	in.release()
	if in.finished || in.removed.Load() {
		in.forgetPaths()
	}
	if _, err := in.awaitSettled(in.settling); err != nil {
		return
	}
	if in.noteEnd() {
		in.input.Store(nil)
		in.values.Forget(in.env.Session)
		in.branches.drop(in.branch)
	}
}

// readAll returns once every acknowledgement has been given.
func (in *input) readAll() {
	if !in.turn.join(in.reading) {
		in.servers.closeDoor()
		in.sources.Discard()
		in.endRead(false)
		return
	}
	defer in.turn.acking.Done()
	go func() {
		<-in.read
		in.turn.reading.Done()
	}()
	in.sources.Run()
	select {
	case <-in.read:
	default:
		in.endRead(false) // The supervisor feeds all of it.
	}
}

// awaitSettled waits for what it has emitted, and for what it may have in an earlier worker.
func (in *input) awaitSettled(ctx context.Context) (refused bool, err error) {
	refused, err = in.sources.AwaitSettled(ctx)
	if session := in.env.Session; err == nil && in.isRestored {
		err = session.AwaitInherited(ctx)
		refused = refused || session.RefusedEarlier()
	}
	return refused, err
}

// noteEnd reports whether no worker will read it again. It is listed as stopped only once that is on disk.
func (in *input) noteEnd() bool {
	in.changing.Lock()
	defer in.changing.Unlock()
	if in.removed.Load() {
		return true
	}
	if !in.finished || in.closed {
		return false
	}
	in.note(map[string]state.Record{in.id: {Config: in.record.Config, Posted: in.record.Posted, Finished: true}})
	in.ended.Store(true)
	return true
}

// stop returns once it will emit no more, or has had its time. What the gear has taken goes on either way.
func (in *input) stop() {
	in.removed.Store(true)
	in.servers.closeDoor()
	in.endReading()
	in.release()
	select {
	case <-in.read:
	case <-time.After(stopGrace):
	}
}

// flushLastBatches closes the batches of a member that has ended, for which the supervisor, seeing a gear that reads on, would not ask.
func (in *input) flushLastBatches(settled context.Context) {
	// quiet is how long it waits for messages that the supervisor may have refused, or that may have gone another way.
	const quiet = time.Second
	select {
	case <-in.read:
	case <-in.reading.Done():
	}
	inherits := in.isRestored && in.env.Session.Config.Restarted
	l, ticker := in.env.Loop, time.NewTicker(lookPeriod)
	defer ticker.Stop()
	for seen, movedAt := int64(0), time.Now(); settled.Err() == nil; <-ticker.C {
		arrived := in.branch.arrived.Load()
		if arrived != seen {
			seen, movedAt = arrived, time.Now()
		}
		hasAll, isQuiet := arrived >= in.values.Returning() && !inherits, time.Since(movedAt) > quiet
		if !hasAll && (!isQuiet || in.env.Session.HasUndelivered()) {
			continue
		}
		l.Do(func() {
			if isQuiet || !l.State().UnderWay { // What is under way may be between two of its policies.
				in.branch.Tree.Flush()
			}
		})
	}
}
