// Package geartype is the one table of the gear types that Gearbox runs. The
// loader, the schema, the plan, the supervisor and the command line ask it what
// a type implies, and never compare a type's name. To add a type, add a row; a new
// config key or a new way to talk to a program needs its code as well.
package geartype

import "slices"

// Type is one row of the table. A type that is neither built in, a command nor
// a plugin is a program that speaks frames on its stdin and stdout.
type Type struct {
	// Name is what a scenario writes as the gear's type.
	Name string
	// ConfigKeys are the keys that its config may have, besides ports and log_level.
	ConfigKeys []string
	// MaxBuffer is the default of config.max_buffer; 0 means the message limit.
	MaxBuffer int64

	// BuiltIn: its worker is this program, running the stream engine. Any other gear names a program.
	BuiltIn bool
	// IsCommand: its program is a plain command, which knows nothing of frames.
	IsCommand bool
	// IsPlugin: its program is a go-plugin server.
	IsPlugin bool

	// MustSayHello: its program writes the frames itself, so one that ends or babbles before its hello is no worker.
	MustSayHello bool
	// Lockstep: its command gets one request at a time, and only ever answers, so it cannot be a source.
	Lockstep bool
	// ExitFollowsEnd: its command exits once its work has ended, and that exit is no death.
	ExitFollowsEnd bool
	// SourceTakesDeliveries: it reads its ports even when it has an input of its own.
	SourceTakesDeliveries bool
	// TracesEmits: its worker makes the span of a message that it emits with a trace parent.
	TracesEmits bool
}

var commandKeys = []string{"name", "args", "max_buffer", "codec_send", "codec_recv"}

// Table has a row for each type, in the order that messages list them.
var Table = []*Type{
	{Name: "bento", ConfigKeys: []string{"bento"}, BuiltIn: true, SourceTakesDeliveries: true, TracesEmits: true},
	{Name: "exec", ConfigKeys: commandKeys, IsCommand: true, ExitFollowsEnd: true},
	{Name: "subprocess", ConfigKeys: commandKeys, MaxBuffer: 64 << 10, IsCommand: true, Lockstep: true},
	{Name: "worker", ConfigKeys: []string{"name", "args", "settings"}, MustSayHello: true},
	{Name: "plugin", ConfigKeys: []string{"name", "args", "settings", "sha256"}, IsPlugin: true},
}

// Find returns the row of that name, or nil.
func Find(name string) *Type {
	for _, t := range Table {
		if t.Name == name {
			return t
		}
	}
	return nil
}

// Names returns the names of the types, in the table's order.
func Names() (names []string) {
	for _, t := range Table {
		names = append(names, t.Name)
	}
	return names
}

// ProgramNames returns those of the types that name a program.
func ProgramNames() []string {
	return slices.DeleteFunc(Names(), func(name string) bool { return Find(name).BuiltIn })
}
