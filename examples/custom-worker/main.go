// This is gearbox with one more processor. Import any packages of engine components in the same way.
package main

import (
	"github.com/gearbox-project/gearbox"
	_ "github.com/gearbox-project/gearbox/examples/custom-worker/luhn"
)

func main() { gearbox.Main() }
