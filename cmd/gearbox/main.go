// Gearbox runs a fluxrig scenario with every gear in its own supervised process.
package main

import (
	"os"
	"runtime"

	"github.com/gearbox-project/gearbox/internal/cli"
	"github.com/gearbox-project/gearbox/worker/bento"
)

// version is set by the Makefile.
var version = "dev"

// heapSlack is how much more garbage a supervisor may have. Every message that it passes on becomes some, and it keeps little.
// Unlike a higher GOGC, this does not grow with what it does keep.
const heapSlack = 16 << 20

func main() {
	engine := bento.Init()
	slack := make([]byte, heapSlack) // The collector counts it as live. Nothing touches it.
	code := cli.Main(engine, version)
	runtime.KeepAlive(slack)
	os.Exit(code)
}
