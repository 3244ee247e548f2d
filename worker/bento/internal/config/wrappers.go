package config

import "regexp"

// The processors that the worker puts round the user's. Each holds them in its field "processors".
const (
	// Across runs one step that may make a result of several messages.
	Across = "gearbox_across"
	// Steps runs a list that may split a message, and numbers the parts.
	Steps = "gearbox_steps"
)

// wrapperPath matches what those add to the path of a processor.
var wrapperPath = regexp.MustCompile(`\.` + Across + `\.processors\.0|\.0\.` + Steps + `\.processors`)

// workerProcessors are those that no engine binary can run for the worker.
var workerProcessors = []string{Guard, Respond, Policy, Across, Steps, Inert, "sync_response", "subprocess"}
