package cli

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// stoppable returns what build does, unless a second signal comes first: a gear's check may take as
// long as its start_timeout. The first signal is left to catchSignals, and drains what was built.
func stoppable[T any](build func() (T, error)) (none T, _ error) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	var built T
	done := make(chan error, 1)
	go func() {
		var err error
		built, err = build()
		done <- err
	}()
	for range 2 {
		select {
		case err := <-done:
			return built, err
		case <-signals:
		}
	}
	return none, errors.New("stopped before any gear had started")
}
