// Package connector turns a client of some server into engine plugins that keep Gearbox's promises. A connector
// sorts its client's errors with Outage and Final; this package and the worker do the waiting, the reporting
// and the batching, and keep the config's passwords out of every error.
//
// Register from an init function. The first component of a name keeps it, and the built-in connectors come last.
// A constructor is also called by a check, so it only reads its config, and does no I/O.
package connector

import (
	"context"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/redact"
)

// Traits are what a connector says of itself: Coalesces, AtMostOnce, Answers and Lacks.
type Traits = linked.Traits

// Outage marks an error of the server and not of the message: it is away, refuses the login, or lacks a table.
// That is waited for, and dead-letters nothing unless the gear sets retry_for. It returns nil for nil.
func Outage(err error) error {
	if err == nil {
		return nil
	}
	return linked.OutageError{Err: err}
}

// IsOutage reports whether err has that mark.
func IsOutage(err error) bool { return linked.IsOutage(err) }

// Final marks an error of one message that no retry would change, so it fails at once. It returns nil for nil.
// A write whose error has neither mark is retried for retry_for.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return linked.FinalError{Err: err}
}

// A Host is one component's view of its gear.
type Host struct {
	*service.Resources
	name    string
	worker  *linked.Worker
	secrets secrets
}

// unwatched is the Worker of a program that runs the engine's own command.
var unwatched = &linked.Worker{Reading: context.Background(), MaxMessage: proto.LargestMaxMessage, Outages: unheard{}}

type unheard struct{}

func (unheard) OfWork(any, string, error)   {}
func (unheard) OfInput(any, string, error)  {}
func (unheard) OfOutput(any, string, error) {}

func hostOf(name string, conf *service.ParsedConfig, resources *service.Resources) *Host {
	h := &Host{Resources: resources, name: name, worker: unwatched, secrets: secretsIn(conf)}
	if worker, ok := resources.GetGeneric(linked.WorkerKey{}); ok {
		h.worker = worker.(*linked.Worker)
	}
	return h
}

// Reading ends when the gear's inputs are to stop.
func (h *Host) Reading() context.Context { return h.worker.Reading }

// MaxMessage is the largest body that the gear takes.
func (h *Host) MaxMessage() int { return h.worker.MaxMessage }

// PassOver logs input that was skipped, and makes the run's exit code 3. err must quote no payload.
func (h *Host) PassOver(err error) {
	err = h.Hide(err)
	if h.worker.PassOver == nil {
		h.Logger().Error(err.Error())
	} else {
		h.worker.PassOver(err)
	}
}

// Kept returns what the gear's earlier workers in this run have kept, and the worker's own keys besides. It must not be changed.
func (h *Host) Kept() map[string][]byte { return h.worker.Kept }

// Keep leaves a value for the gear's next worker, even if this one is killed. An empty one removes its key.
func (h *Host) Keep(key string, value []byte) {
	if h.worker.Keep != nil {
		h.worker.Keep(key, value)
	}
}

// Warn logs text, which must quote no payload or password. A warning through Logger is cut short, and a processor's is not shown.
func (h *Host) Warn(text string) {
	if h.worker == nil || h.worker.Warn == nil {
		h.Logger().Warn(text)
	} else {
		h.worker.Warn(h.name, text)
	}
}

// Hide returns err with the config's passwords blotted out. Errors that a component returns need not be given to it.
func (h *Host) Hide(err error) error { return h.secrets.hide(err) }

// The waits between two tries during an outage.
const firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second

// Outwait calls try until its error is no Outage, or the gear's retry_for has passed if it sets one.
// It is for processors. Meanwhile the gear is unhealthy, and is not taken for hung.
func (h *Host) Outwait(ctx context.Context, try func() error) error {
	err := try()
	if !IsOutage(err) {
		return h.Hide(err)
	}
	// The error may quote a message, so only status has all of it.
	h.Warn("a step waits for its server" + redact.Cause(err.Error()) + "; gearbox status GEAR shows why")
	began := time.Now()
	defer h.worker.Outages.OfWork(&began, h.name, nil)
	for period := firstPause; IsOutage(err) && (h.worker.Patience == 0 || time.Since(began) < h.worker.Patience); period = min(2*period, longestPause) {
		h.worker.Outages.OfWork(&began, h.name, h.Hide(err))
		pause(ctx, period)
		if ctx.Err() != nil {
			break
		}
		err = try()
	}
	return h.Hide(err)
}

func mustRegister(err error) {
	if err != nil {
		panic(err)
	}
}
