package cli

import (
	"os"
	"slices"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/supervisor"
)

// notifier tells a service manager that has set NOTIFY_SOCKET how the run is doing.
type notifier struct {
	log zerolog.Logger

	mu sync.Mutex
	// Nothing is said of reloads before ready, and nothing at all after stopping.
	ready, stopping bool
	reloads         int
}

// follow sends READY once every gear has a worker, and STOPPING when the run begins to end.
// It does not wait for connections: a sink that is down must not get the service killed.
func (n *notifier) follow(sup *supervisor.Supervisor) (stop func()) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return func() {}
	}
	isDown := func(g supervisor.GearStatus) bool {
		return g.State == supervisor.Starting || g.State == supervisor.Backoff
	}
	isUnfinished := func(g supervisor.GearStatus) bool { return g.State != supervisor.Finished }
	look := func() {
		ended := sup.Context().Err() != nil
		status := sup.Status()
		n.mu.Lock()
		defer n.mu.Unlock()
		// A job can be done between two looks. Ending without READY would count as a failed start, and run it again.
		isUp := !slices.ContainsFunc(status.Gears, isDown) && (!ended || !slices.ContainsFunc(status.Gears, isUnfinished))
		if isUp && !n.ready && !status.Draining {
			n.send(daemon.SdNotifyReady)
			n.ready = true
		}
		if status.Draining || ended {
			n.send(daemon.SdNotifyStopping)
			n.stopping = true
		}
	}
	go func() {
		for ; sup.Context().Err() == nil; time.Sleep(readyPeriod) {
			look()
		}
	}()
	return look
}

// reloading sends RELOADING, and its result READY again, whatever became of the reload.
func (n *notifier) reloading() (done func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.ready {
		return func() {}
	}
	n.reloads++
	n.send(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.reloads--; n.reloads == 0 {
			n.send(daemon.SdNotifyReady)
		}
	}
}

func (n *notifier) send(state string) {
	if n.stopping {
		return
	}
	if _, err := daemon.SdNotify(false, state); err != nil {
		n.log.Warn().Err(err).Msg("cannot notify the service manager")
	}
}
