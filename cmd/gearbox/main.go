// Gearbox runs a fluxrig scenario with every gear in its own supervised process.
package main

import (
	"os"

	"github.com/gearbox-project/gearbox/internal/cli"
	"github.com/gearbox-project/gearbox/worker/bento"
)

// version is set by the Makefile.
var version = "dev"

func main() {
	os.Exit(cli.Main(bento.Init(), version))
}
