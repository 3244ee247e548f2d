// Package engine is all that the supervisor knows of the stream engine: how to
// ask about a bento gear, and how to start a worker for one. It lets a program
// with no bento gears leave the engine out.
package engine

import (
	"context"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/scenario"
)

// WorkerEnv is set to make a program that links the engine do a job for its parent.
const WorkerEnv = "GEARBOX_BENTO_WORKER"

// The values of WorkerEnv.
const (
	AsWorker  = "1"
	AsChecker = "check"
)

// Engine checks bento gears.
type Engine struct {
	// Check tries the gears' configs with no side effects, and runs none of
	// their code in the calling process. It returns a verdict for each.
	Check func(ctx context.Context, requests []Request) []Verdict
}

// Request names a gear to check.
type Request struct {
	Gear *scenario.Gear
	// Binary is the absolute path of its supervise.engine, or "".
	Binary string
}

// Verdict is what a check found. The traits count only if no problem is an error.
type Verdict struct {
	Traits   Traits
	Problems scenario.Problems
	// Config is that of a gear with imports, once it has taken them in.
	Config *yaml.Node
}

// Stdin says how a gear reads the supervisor's standard input.
type Stdin int

// The ways to read standard input.
const (
	NoStdin Stdin = iota
	// StdinLines: the supervisor splits it and delivers the lines.
	StdinLines
	// StdinRaw: the worker reads it, so what the worker held is lost if it dies.
	StdinRaw
)

// The files that a bento worker inherits, where its traits call for them.
const (
	StdinFD    = 3
	ListenerFD = 4
)

// CallerHeader carries the caller's address on a request that the supervisor forwards to a gear.
const CallerHeader = "Gearbox-Caller"

// AdmittedHeader is the supervisor's word that a request for a guarded endpoint has passed its guard.
const AdmittedHeader = "Gearbox-Admitted"

// Traits is what a gear's config implies for the supervisor.
type Traits struct {
	// Settings goes to the worker in its configure frame.
	Settings map[string]any
	Stdin    Stdin
	Stdout   bool
	// OwnInput is set if the gear reads from anywhere but its ports.
	OwnInput bool
	// ReadsOnlyFiles is set if it has inputs of its own, and all of them are files that are read once.
	ReadsOnlyFiles bool
	// Resumes is set if the only one is the top-level file or csv source, which keeps a cursor.
	Resumes bool
	// OutputFiles are the fixed paths that its file outputs append to. They are absolute.
	OutputFiles []string
	// OwnOutput is set if it writes to anywhere but its ports and stdout.
	OwnOutput bool
	// BufferBytes is the limit of its memory buffer, which the supervisor keeps for it. It is 0 without one.
	BufferBytes int
	// PassTo is the one port that all of the gear's output goes to, if there is one.
	PassTo string
	// Endpoints are the paths that the gear serves on the supervisor's HTTP address.
	Endpoints []Endpoint
	// Addresses are those that the gear listens on by itself.
	Addresses []string
	// HTTPAddress is the config's own http.address, or "off".
	HTTPAddress string
	// LogLevel is the config's own logger.level, in lower case.
	LogLevel string
}

// Endpoint is an HTTP path that a gear serves.
type Endpoint struct {
	// Path is a gorilla/mux template. One that ends in a slash is a prefix.
	Path string
	// Guarded marks a path that can change the gear or show its config.
	Guarded bool
}
