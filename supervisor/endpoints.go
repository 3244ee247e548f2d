package supervisor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/state"
)

// Endpoint is an HTTP path that a gear serves through its supervisor.
type Endpoint = engine.Endpoint

// gearSockets holds the listening socket of each gear that serves endpoints.
// They outlive workers, so a request that comes during a restart waits.
type gearSockets struct {
	dir *state.Dir
	// unserved is set where nothing leads to them.
	unserved atomic.Bool

	mu    sync.Mutex
	files map[string]*os.File
}

// socketName is short whatever the gear is called, as socket paths must be.
func socketName(gear string) string {
	sum := sha256.Sum256([]byte(gear))
	return fmt.Sprintf("gear-%x.sock", sum[:8])
}

func (s *gearSockets) open(gear string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file := s.files[gear]; file != nil {
		return file, nil
	}
	if s.dir == nil {
		return nil, hint.New("it serves on the supervisor's HTTP address, and there is none here", "give its http_server an address")
	}
	listener, err := s.dir.Listen(socketName(gear))
	if err != nil {
		return nil, err
	}
	file, err := listener.File()
	if err != nil {
		return nil, err
	}
	if s.files == nil {
		s.files = map[string]*os.File{}
	}
	s.files[gear] = file
	return file, nil
}

func (s *gearSockets) close() {
	for _, file := range s.files {
		_ = file.Close()
	}
}

// Endpoints returns, for each gear that has any, the paths that it serves at DialGear.
func (s *Supervisor) Endpoints() map[string][]Endpoint {
	s.host.Lock()
	defer s.host.Unlock()
	endpoints := map[string][]Endpoint{}
	for _, g := range s.gears {
		if len(g.plan.Traits.Endpoints) > 0 {
			endpoints[g.plan.Name] = g.plan.Traits.Endpoints
		}
	}
	return endpoints
}

// WithoutHTTP says that nothing serves Endpoints, so that a reload that has any is refused.
func (s *Supervisor) WithoutHTTP() { s.sockets.unserved.Store(true) }

func (s *gearSockets) check(p *plan.Plan) error {
	for _, g := range p.Gears {
		if len(g.Traits.Endpoints) > 0 && s.unserved.Load() {
			return Problems{g.Problem("", "the gear serves on the supervisor's HTTP address, and this run has none",
				"start a new run, and give --http an address")}
		}
	}
	return nil
}

// DialGear connects to the HTTP server behind a gear's Endpoints.
func (s *Supervisor) DialGear(ctx context.Context, gear string) (net.Conn, error) {
	if _, err := s.sockets.open(gear); err != nil {
		return nil, err
	}
	return state.Dial(ctx, s.sockets.dir.Path(), socketName(gear))
}

// ListenControl opens the socket in the state directory by which the gearbox command finds a supervisor.
func (s *Supervisor) ListenControl() (net.Listener, error) {
	if s.sockets.dir == nil {
		return nil, errors.New("a control socket needs Options.StateDir")
	}
	return s.sockets.dir.Listen(state.ControlSocket)
}

// HTTPWishes returns the address that a plain Bento config asks for in its
// http section, and the addresses that gears listen on by themselves.
func (s *Supervisor) HTTPWishes() (address string, taken []string) {
	s.host.Lock()
	defer s.host.Unlock()
	for _, g := range s.gears {
		taken = append(taken, g.plan.Traits.Addresses...)
	}
	if len(s.gears) == 1 {
		address = s.gears[0].plan.Traits.HTTPAddress
	}
	return address, taken
}
