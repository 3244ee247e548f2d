package gateway

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/gearbox-project/gearbox/internal/telemetry"
	"github.com/gearbox-project/gearbox/supervisor"
)

// probesOf returns the paths that any caller may ask for.
func probesOf(sup *supervisor.Supervisor) map[string]http.HandlerFunc {
	metrics := telemetry.Source(sup.Metrics)
	ready := func(w http.ResponseWriter, r *http.Request) {
		switch err := sup.Ready(r.URL.Query()["gear"]...); {
		case errors.Is(err, supervisor.ErrNoSuchGear):
			http.Error(w, err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ready")
		}
	}
	ping := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "pong") }
	return map[string]http.HandlerFunc{"/ping": ping, "/ready": ready, "/metrics": metrics.ServePrometheus, "/stats": metrics.ServeJSON}
}
