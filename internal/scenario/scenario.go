// Package scenario reads and checks scenario files. It starts nothing, and
// leaves the fields of a Bento config to the stream engine.
package scenario

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/geartype"
)

// Scenario is a set of gears and the wires between them.
type Scenario struct {
	File  string
	Name  string // meta.name, else the file's name without its extension
	Gears []*Gear
	Wires []Wire
	Racks []string // the named racks, then any that only a gear's deploy names
	// Plain is set for a plain Bento config: one bento gear named "main".
	Plain    bool
	Warnings Problems

	rackLabels map[string]map[string]string
	groups     map[string]map[string]string // the labels that a member has
}

// Gear returns the gear of that name, or nil.
func (s *Scenario) Gear(name string) *Gear {
	for _, g := range s.Gears {
		if g.Name == name {
			return g
		}
	}
	return nil
}

// Type is the kind of a gear. A fluxrig type that Gearbox cannot run is kept
// as written, because it may be the far end of a wire on another rack.
type Type string

// Bento is the type of the gear that a plain Bento config stands for.
const Bento Type = "bento"

// Kind returns the type's row in the table of gear types, or nil if it has none.
func (t Type) Kind() *geartype.Type { return geartype.Find(string(t)) }

// Supported reports whether Gearbox can run a gear of this type.
func (t Type) Supported() bool { return t.Kind() != nil }

// The ports that need no declaration.
const (
	PortIn    = "in"
	PortOut   = "out"
	PortError = "error"
)

// Gear is one gear of a scenario, checked and with its defaults filled in.
type Gear struct {
	Name   string
	Type   Type
	File   string
	Line   int
	Deploy string // a rack or a group of racks; "" means every rack

	// Inputs and Outputs are as declared, else "in" and "out" as far as the
	// wires use them. Any gear's "error" port may be wired; it is in Outputs
	// only if declared.
	Inputs, Outputs []string
	PortsDeclared   bool

	// Bento is a mapping for a bento gear and nil for any other. It is a plain
	// tree, with no variables, aliases or merge keys, and keeps the file's lines.
	Bento *yaml.Node
	// Imports is set while Bento has yet to take in resource files or templates.
	Imports   *Imports
	LogLevel  string // lower case, or "" to inherit
	Command   Command
	Supervise Supervise

	events []string
	source *yaml.Node // the gear as written, to locate problems
}

// Command is the program behind a gear that is not built in.
type Command struct {
	Name string
	Args []string
	// MaxBuffer bounds one reply; 0 means the message limit.
	MaxBuffer            int
	CodecSend, CodecRecv codec.Codec
	SHA256               string         // plugin only; lower-case hex
	Settings             map[string]any // worker and plugin only
}

// Supervise says how a gear's workers are run.
type Supervise struct {
	Replicas     int
	Order        Order
	MaxInFlight  int // 0: automatic
	Timeout      time.Duration
	StartTimeout time.Duration
	RetryFor     time.Duration
	// Outwaits is set unless the gear gives retry_for. A connector's outage is then waited for without end.
	Outwaits    bool
	Attempts    int
	OnError     OnError // "" when unset: the default depends on the source
	Restart     Restart
	Memory      int64 // bytes; 0: no limit
	Env         map[string]string
	Dir, Engine string
	Body        Body
}

// Environ returns Env as NAME=VALUE, sorted.
func (s Supervise) Environ() (env []string) {
	for name, value := range s.Env {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	return env
}

// Order says whether outputs may overtake each other.
type Order string

// The values of supervise.order.
const (
	OrderKeep Order = "keep"
	OrderAny  Order = "any"
)

// OnError says what becomes of a failed message.
type OnError string

// The values of supervise.on_error.
const (
	DeadLetter OnError = "dead_letter"
	Retry      OnError = "retry"
	Reject     OnError = "reject"
	Pass       OnError = "pass"
	Drop       OnError = "drop"
)

// Restart says when a worker that ended is started again.
type Restart string

// The values of supervise.restart.
const (
	RestartOnFailure Restart = "on_failure"
	RestartAlways    Restart = "always"
	RestartNever     Restart = "never"
)

// Body says in which field of a message a JSON object travels.
type Body string

// The values of supervise.body.
const (
	BodyKeep Body = "keep"
	BodyData Body = "data"
)

// Equal reports whether two gears mean the same, whatever their lines,
// comments, quoting and order of keys.
func (g *Gear) Equal(other *Gear) bool {
	if g == nil || other == nil {
		return g == other
	}
	return reflect.DeepEqual(g.meaning(), other.meaning())
}

// meaning reduces the gear to values that reflect.DeepEqual can compare.
func (g *Gear) meaning() []any {
	rest := *g
	rest.File, rest.Line, rest.Bento, rest.source, rest.Command.Settings = "", 0, nil, nil, nil
	// Printed, because a NaN among the settings would not equal itself.
	return []any{rest, canonical(g.Bento), fmt.Sprintf("%#v", g.Command.Settings)}
}
