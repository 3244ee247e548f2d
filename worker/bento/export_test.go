package bento

// CheckInProcess is the check as a worker runs it on a posted config.
var CheckInProcess = check
