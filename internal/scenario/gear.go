package scenario

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/geartype"
)

// MaxReplicas is the most workers that one gear may have.
const MaxReplicas = 256

const (
	maxInFlight = 1_000_000
	maxAttempts = 1000
)

var (
	gearKeys      = []string{"name", "type", "deploy", "config", "supervise", "ports"}
	superviseKeys = []string{
		"replicas", "order", "max_in_flight", "timeout", "start_timeout", "attempts", "on_error",
		"retry_for", "restart", "memory", "env", "dir", "engine", "body",
	}
	logLevels = []string{"trace", "debug", "info", "warn", "error", "fatal", "off"}
	// Other spellings that fluxrig or the engine takes.
	logLevelAliases = map[string]string{"all": "trace", "warning": "warn", "none": "off"}
)

// configKeys returns the keys that a config of this supported type may have.
func (t Type) configKeys() []string {
	return slices.Concat(t.Kind().ConfigKeys, []string{"ports", "log_level"})
}

// home says where a key belongs that stands elsewhere in a gear of this type.
func (t Type) home(key string) string {
	switch {
	case !t.Supported():
		return ""
	case key == "supervise":
		return "move it beside config, at the same indentation"
	case slices.Contains(superviseKeys, key):
		return "move it under supervise"
	case slices.Contains(t.configKeys(), key):
		return "move it under config"
	case t.Kind().BuiltIn && slices.Contains(engineKeys, key):
		return "move it under config.bento"
	case !t.Kind().BuiltIn && (key == "command" || key == "cmd"):
		return "put the program in config.name and its arguments in config.args"
	}
	return ""
}

func (l *loader) gear(n *yaml.Node) *wiredGear {
	g := &wiredGear{Gear: &Gear{File: l.file, Line: n.Line, source: n}}
	if name := field(n, "", "name"); l.require(n, setting{name.Node, "a gear's name"}, "add one, as in name: ingest") {
		g.Name = l.name(name)
	}
	l.gearName = g.Name
	defer func() { l.gearName = "" }()

	if t := field(n, "", "type"); l.require(n, t, "use "+oneOf(geartype.Names())) {
		g.Type = l.gearType(t)
	}
	l.refuseTypos(n, gearKeys, g.Type.home)
	if deploy := field(n, "", "deploy"); l.scalar(deploy) && deploy.Value != "" {
		g.Deploy = l.name(deploy)
	}
	g.Supervise = l.supervise(l.mapping(field(n, "", "supervise")), g.Type)
	if !g.Type.Supported() {
		return g
	}

	written := field(n, "", "config")
	config := l.mapping(written)
	l.refuseUnknown(config, "the config of a gear of type "+string(g.Type), g.Type.configKeys(), g.Type.home)
	l.ports(g, field(config, "config", "ports"), field(n, "", "ports"))
	g.LogLevel = l.logLevel(field(config, "config", "log_level"))
	if g.Type.Kind().BuiltIn {
		g.Bento = cmp.Or(l.mapping(field(config, "config", "bento")), &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map", Line: g.Line})
	} else if config != nil || absent(written.Node) {
		g.Command = l.command(cmp.Or(config, &yaml.Node{Line: g.Line}), g.Type.Kind())
	}
	return g
}

// gearType lets by any name that could be one of fluxrig's own types.
func (l *loader) gearType(s setting) Type {
	if !l.scalar(s) {
		return ""
	}
	t := Type(s.Value)
	if !t.Supported() && (!namePattern.MatchString(s.Value) || nearest(s.Value, geartype.Names()) != "") {
		l.invalid(s, suggest(s.Value, geartype.Names()))
	}
	return t
}

func (l *loader) logLevel(s setting) string {
	level := strings.ToLower(l.text(s))
	level = cmp.Or(logLevelAliases[level], level)
	if level != "" && !slices.Contains(logLevels, level) {
		l.invalid(s, suggest(level, logLevels))
	}
	return level
}

var sha256Pattern = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

func (l *loader) command(config *yaml.Node, kind *geartype.Type) Command {
	at := func(key string) setting { return field(config, "config", key) }
	c := Command{CodecSend: codec.Lines, CodecRecv: codec.Lines}
	if l.require(config, at("name"), "name the program, as in config: {name: python3, args: [score.py]}") {
		c.Name = l.text(at("name"))
	}
	for i, arg := range l.list(at("args")) {
		c.Args = append(c.Args, l.word(setting{arg, fmt.Sprint("config.args.", i)}))
	}
	if kind.IsCommand {
		c.MaxBuffer = int(l.size(at("max_buffer"), kind.MaxBuffer, 1, 1<<30))
		codecs := []codec.Codec{codec.Lines, codec.LengthPrefixed, codec.Netstring}
		c.CodecSend = choice(l, at("codec_send"), codec.Lines, codecs...)
		c.CodecRecv = choice(l, at("codec_recv"), codec.Lines, codecs...)
		return c
	}
	if settings := l.mapping(at("settings")); settings != nil && len(settings.Content) > 0 {
		c.Settings, _ = toValue(settings).(map[string]any)
	}
	// An empty checksum is refused too: it would switch the check off unseen.
	if sum := at("sha256"); kind.IsPlugin && sum.Node != nil {
		if !sha256Pattern.MatchString(sum.Value) {
			l.invalid(sum, "use the 64 hex digits that sha256sum prints for the program")
		}
		c.SHA256 = strings.ToLower(sum.Value)
	}
	return c
}

func (l *loader) supervise(n *yaml.Node, t Type) Supervise {
	l.refuseUnknown(n, "supervise", superviseKeys, t.home)
	at := func(key string) setting { return field(n, "supervise", key) }
	s := Supervise{
		Replicas:     l.count(at("replicas"), 1, MaxReplicas),
		Order:        choice(l, at("order"), OrderKeep, OrderKeep, OrderAny),
		MaxInFlight:  l.count(at("max_in_flight"), 0, maxInFlight),
		Timeout:      l.duration(at("timeout"), 30*time.Second),
		StartTimeout: l.duration(at("start_timeout"), 2*time.Minute),
		RetryFor:     l.duration(at("retry_for"), 5*time.Minute),
		Outwaits:     at("retry_for").Node == nil,
		Attempts:     l.count(at("attempts"), 3, maxAttempts),
		OnError:      choice(l, at("on_error"), "", DeadLetter, Retry, Reject, Pass, Drop),
		Restart:      choice(l, at("restart"), RestartOnFailure, RestartOnFailure, RestartAlways, RestartNever),
		Env:          l.env(at("env")),
		Dir:          l.text(at("dir")),
		Engine:       l.text(at("engine")),
		Body:         choice(l, at("body"), BodyKeep, BodyKeep, BodyData),
	}
	if memory := at("memory"); memory.Node != nil && memory.Value != "none" {
		s.Memory = l.size(memory, 0, 1<<20, 1<<50)
	}
	if s.Engine != "" && t.Supported() && !t.Kind().BuiltIn {
		l.fail(at("engine").Node, "supervise.engine is only for gears of type bento", "remove it; config.name is the program that this gear runs")
	}
	return s
}

func (l *loader) env(s setting) map[string]string {
	if !l.is(s, yaml.MappingNode, "write it as in env: {NAME: value}") || len(s.Content) == 0 {
		return nil
	}
	env := make(map[string]string, len(s.Content)/2)
	for key, v := range pairs(s.Node) {
		if key.Value == "" || strings.ContainsAny(key.Value, "=\x00") {
			l.fail(key, "a name in supervise.env is empty or holds = or NUL", "write it as in env: {NAME: value}")
		}
		env[key.Value] = l.word(setting{v, s.path + "." + key.Value})
	}
	return env
}
