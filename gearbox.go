// Package gearbox builds the gearbox command with components of your own.
// To embed a supervisor in a program that has other work, use package supervisor.
package gearbox

import (
	"os"

	"github.com/gearbox-project/gearbox/internal/cli"
	"github.com/gearbox-project/gearbox/worker/bento"
)

// Main runs the gearbox command, and does not return. Its bento gears, and its
// check, have every component and Bloblang plugin that the program has
// registered with the engine. Another gearbox can also name it in supervise.engine.
func Main() {
	engine := bento.Init()
	bento.ServeAsEngine()
	os.Exit(cli.Main(engine, "custom"))
}
