package nats

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// complaints passes on the errors that a server sends out of turn, as it does for a subject that the user may not use.
type complaints struct {
	mu        sync.Mutex
	listeners []*func(error)
}

// listen calls hear, which must not block, with each complaint until stop is called.
func (c *complaints) listen(hear func(error)) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = append(c.listeners, &hear)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.listeners = slices.DeleteFunc(c.listeners, func(other *func(error)) bool { return other == &hear })
	}
}

func (c *complaints) tell(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, hear := range c.listeners {
		(*hear)(err)
	}
}

// denies reports whether a complaint forbids subject. The protocol has no other place for that than the first quote in its text.
// One that quotes nothing is taken to forbid all.
func denies(complaint error, subject string) bool {
	if !errors.Is(complaint, nats.ErrPermissionViolation) {
		return false
	}
	text := complaint.Error()
	quoted, err := strconv.QuotedPrefix(text[max(0, strings.IndexByte(text, '"')):])
	if err != nil {
		return true
	}
	named, _ := strconv.Unquote(quoted) // It has just been checked.
	return named == subject
}

func denied(complaint error) error {
	return connector.Outage(hint.Wrap(complaint, "change this user's permissions on the server"))
}

// A hearing gathers the complaints about one write.
type hearing struct {
	heard signal
	stop  func()

	mu  sync.Mutex
	all []error
}

func (c *complaints) gather() *hearing {
	h := &hearing{heard: newSignal()}
	h.stop = c.listen(func(err error) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.all = append(h.all, err)
		h.heard.raise()
	})
	return h
}

// find returns the first complaint that matches, or nil.
func (h *hearing) find(matches func(error) bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i := slices.IndexFunc(h.all, matches); i >= 0 {
		return h.all[i]
	}
	return nil
}

// denial returns an Outage if subject has been forbidden.
func (h *hearing) denial(subject string) error {
	return denied(h.find(func(complaint error) bool { return denies(complaint, subject) }))
}

// await reports whether last arrives, and so all before it. The client knows of a complaint before it calls its handler.
func (h *hearing) await(ctx context.Context, last error) bool {
	timeout := time.After(patience)
	for h.find(func(complaint error) bool { return errors.Is(complaint, last) }) == nil {
		select {
		case <-h.heard:
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}
