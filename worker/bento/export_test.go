package bento

import "github.com/gearbox-project/gearbox/worker/bento/internal/check"

// CheckInProcess is the check as a worker runs it on a posted config.
var CheckInProcess = check.Gear
