package checkpoint

import (
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/torn"
)

// Period is how often a run should call Snapshot and Store. With the size of an emit, it bounds what a SIGKILL repeats.
const Period = 250 * time.Millisecond

// Options is what resuming depends on besides the plan.
type Options struct {
	// StateDir must be open and locked. Without one, nothing is stored.
	StateDir, StateKey string
	// FromStart discards what the last run left.
	FromStart bool
	// ReplayOnly is for a run of a finished job that reads no file.
	ReplayOnly bool
	Stdout     io.Writer
}

// Run is what one run takes over from the last, and leaves to the next.
//
// Its methods need the lock of the flow.Net, but for Store, which must not overlap itself or End.
type Run struct {
	options Options
	layout  layout
	// store is nil without a state directory.
	store *store
	// left is the record that the run began with.
	left   *record
	notice error

	net        *flow.Net
	deadLetter DeadLetterFunc
	restorer   restorer
	gears      map[*flow.Gear]*gearState
	// cutShort is set if a drain has stopped a source that cannot resume.
	cutShort bool

	// stored is what is on disk, as far as this run is concerned.
	stored Snapshot
}

// Open reads what the last run left, and decides whether this one resumes. It changes nothing.
// The error of a job that is refused has the cure.
func Open(p *plan.Plan, options Options) (*Run, error) {
	r := &Run{options: options, layout: layoutOf(p), left: new(record)}
	if options.StateDir == "" {
		return r, nil
	}
	r.store = newStore(options.StateDir, options.StateKey)
	left, err := r.store.load()
	if options.FromStart {
		if err == nil && left.stored() > 0 {
			r.notice = errors.New("starting over, and discarding " + count(left.stored(), "stored message"))
		}
		return r, nil
	} else if err != nil {
		return nil, err
	}
	if options.ReplayOnly {
		if err := r.layout.leaveFilesAlone(left); err != nil {
			return nil, err
		}
	}
	r.notice, err = decide(left, &r.layout, left.Outputs.measure(r.stdout(&r.layout)))
	if err != nil || r.notice == nil {
		return r, err
	}
	r.left = left
	return r, r.restorer.read(r.store, left.Inputs)
}

func (r *Run) stdout(l *layout) io.Writer {
	if l.printsToStdout {
		return r.options.Stdout
	}
	return nil
}

// Notice is what the run should say before anything else, with its hint, or nil. It is no failure.
func (r *Run) Notice() error { return r.notice }

// Begin gives the gears their checkpoints, and puts stored input back in its queues. Call it once the net is wired,
// before any worker or inlet starts.
func (r *Run) Begin(net *flow.Net, gears []*flow.Gear, deadLetter DeadLetterFunc) error {
	if r.options.FromStart {
		if err := r.erase(); err != nil {
			return err
		}
	}
	if r.store != nil && !r.options.ReplayOnly {
		if err := r.store.unmarkFinished(); err != nil {
			return err
		}
	}
	r.net, r.deadLetter = net, deadLetter
	written := cursor.Written(slices.Collect(maps.Keys(r.left.Outputs.Files)))
	for _, g := range gears {
		old, known := r.left.Gears[g.Name()]
		if !known {
			continue
		}
		values := cursor.Starts(old.Values)
		if slices.Contains(r.layout.resuming, g.Name()) {
			maps.Copy(values, old.Values)
			maps.Copy(values, written)
		} else if slices.Contains(r.layout.mayTail, g.Name()) {
			maps.Copy(values, cursor.Tails(old.Values))
		}
		g.Resume(flow.Checkpoint{Kept: values, Refused: old.Refused})
	}
	r.stored = Snapshot{record: r.left}
	if len(r.left.Inputs) > 0 || r.left.anyGear(cursor.Deletes) {
		// This notes that the inputs are begun, and that files may go. If it fails, so will the next, which is reported.
		_ = r.Store(r.Snapshot(gears))
	}
	return r.restorer.restore(net, deadLetter)
}

// IsJob reports whether the run's sources are all files.
func (r *Run) IsJob() bool { return r.layout.job }

// HasBegun reports whether Begin has been called. Only then may End be.
func (r *Run) HasBegun() bool { return r.net != nil }

// Reloaded takes the plan that a reload has put in place.
func (r *Run) Reloaded(p *plan.Plan) { r.layout = layoutOf(p) }

// Draining is to be called just before the net is drained.
func (r *Run) Draining(gears []*flow.Gear) { r.cutShort = r.cutShort || r.readsWithoutCursor(gears) }

func (r *Run) readsWithoutCursor(gears []*flow.Gear) bool {
	return slices.ContainsFunc(gears, func(g *flow.Gear) bool { return g.SourceOpen() && slices.Contains(r.layout.startingOver, g.Name()) })
}

// OwnStdout returns the offset from which a redirected stdout holds only what an earlier run of the job wrote,
// if that run may have been killed in the middle of a write, and otherwise torn.NotOurs.
func (r *Run) OwnStdout() (from int64) {
	had, has := r.left.Outputs.Stdout, outputs{}.measure(r.options.Stdout).Stdout
	if r.left.Drained || had == nil || has == nil || had.Inode != has.Inode {
		return torn.NotOurs
	}
	return had.Length
}
