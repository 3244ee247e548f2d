package gateway

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/telemetry"
	"github.com/gearbox-project/gearbox/supervisor"
)

// addProbes adds the paths that any caller may ask for.
func addProbes(router *mux.Router, sup *supervisor.Supervisor) {
	metrics := telemetry.Source(sup.Metrics)
	router.HandleFunc("/metrics", metrics.ServePrometheus)
	router.HandleFunc("/stats", metrics.ServeJSON)
	router.HandleFunc("/ready", func(w http.ResponseWriter, r *http.Request) {
		switch err := sup.Ready(r.URL.Query()["gear"]...); {
		case errors.Is(err, supervisor.ErrNoSuchGear):
			http.Error(w, err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ready")
		}
	})
}
