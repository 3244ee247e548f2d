package bento

import (
	"context"
	"os"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
)

// ServeAsEngine does not return if the program was started as a gear's supervise.engine:
// it then runs the engine's own command, with the components that the program has registered.
func ServeAsEngine() {
	if stock.IsCall(os.Args[1:]) {
		registerConnectors()
		service.RunCLI(context.Background())
		os.Exit(0)
	}
}
