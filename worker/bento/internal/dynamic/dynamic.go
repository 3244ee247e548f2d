// Package dynamic runs the members of a gear's dynamic inputs and outputs. The engine's
// own forget what was posted, and cannot remove an output that is down.
package dynamic

import (
	"errors"
	"net/http"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/run"
	"github.com/gearbox-project/gearbox/worker/bento/internal/serve"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Line builds the sinks and routes of a config, or of a member's.
type Line interface {
	// SinksOf returns what builds the outputs of a member's plan.
	SinksOf(plan *analyse.Plan) *sink.Env
}

// Env is what members need of the worker.
type Env struct {
	Session *session.Session
	Config  *rewrite.Config
	Options rewrite.Options
	// Text is the gear's config as the user wrote it, for the check of a posted member.
	Text    string
	Check   func(engine.Request) engine.Verdict
	Line    Line
	Sources func() source.Env
	Routes  *serve.Routes
	Log     zerolog.Logger
	// Ready is closed once the supervisor has been told so.
	Ready <-chan struct{}
	// Hold makes the worker one that batches, for the rest of its life.
	Hold func()
	// Changed is called when a member has come or gone.
	Changed func()
}

// Sets are a gear's dynamic inputs and outputs.
type Sets struct{ env Env }

// New returns them with no members yet.
func New(env Env) *Sets { return &Sets{env: env} }

// Input returns the leaf of the dynamic input c.
func (d *Sets) Input(tree.Component) source.Leaf { return nil }

// Output returns the dynamic output c.
func (d *Sets) Output(tree.Component, sink.Place) (sink.Sink, error) {
	return nil, errors.ErrUnsupported
}

// Route returns a member's by its name in a note, or nil.
func (d *Sets) Route(string) *run.Route { return nil }

// Start builds the members that the scenario and the saved state call for.
func (d *Sets) Start() error { return nil }

// Before puts the API and the members' servers before the gear's other handlers on the supervisor's socket.
func (d *Sets) Before(others http.Handler) http.Handler { return others }

// Responds reports whether the gear or a member has a sync_response.
func (d *Sets) Responds() bool { return d.env.Config.Responds() }

// NeedHTTP reports whether a drain could not end without requests: to post an output, or to read one.
func (d *Sets) NeedHTTP() bool { return false }

// Down returns the paths of the members that are not connected, other than inputs that are trying to.
func (d *Sets) Down() []string { return nil }

// WaitingOn says what a dynamic output waits for, if it has no member or one that cannot write.
func (d *Sets) WaitingOn() string { return "" }

// Close comes when all that the inputs read is settled.
func (d *Sets) Close() {}
