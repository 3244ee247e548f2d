package scenario

import (
	"maps"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/geartype"
)

// schema is one node of a JSON Schema.
type schema = map[string]any

// Schema returns a JSON Schema (draft 7) of scenario files, to be marshalled as JSON.
// It takes its keys from the loader's own lists. It leaves Bento's fields, and
// all that needs two places in the file to judge, to gearbox check.
func Schema() map[string]any {
	fields := schemaFields()
	object := func(keys []string, closed bool, required ...string) schema {
		properties := schema{}
		for _, key := range keys {
			properties[key] = fields[key]
		}
		s := schema{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": !closed}
		if required != nil {
			s["type"], s["required"] = "object", required
		}
		return s
	}
	fields["supervise"] = about("How the gear's workers are run.", object(superviseKeys, true))
	fields["ports"] = about("The gear's ports, where they are not just in and out.", object(portKeys, false))

	var byType []schema
	for _, kind := range geartype.Table {
		t := Type(kind.Name)
		then := schema{"properties": schema{"config": object(t.configKeys(), true)}}
		if !kind.BuiltIn {
			config := object(t.configKeys(), true, "name")
			config["properties"].(schema)["name"] = about("The program. No shell is involved.", scalar())
			then = schema{"properties": schema{"config": config}, "required": []string{"config"}}
		}
		byType = append(byType, schema{"if": schema{"properties": schema{"type": schema{"const": t}}, "required": []string{"type"}}, "then": then})
	}
	gear := object(gearKeys, false, "name", "type")
	gear["allOf"] = byType
	fields["gears"] = about("The steps, each of which runs in a process of its own.", schema{"type": "array", "items": gear, "minItems": 1})
	fields["wires"] = about("The ways from output ports to input ports.", listOf(object(wireKeys, false, "from", "to")))
	fields["racks"] = about("The places that gears are deployed to.", listOf(object(rackKeys, false)))

	root := object(scenarioKeys, false)
	needs := []schema{{"required": []string{"gears"}}}
	for _, key := range engineKeys {
		needs = append(needs, schema{"required": []string{key}})
	}
	maps.Copy(root, schema{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": "Gearbox scenario",
		"description": "A scenario, or a plain Bento config.", "type": "object", "anyOf": needs,
	})
	return root
}

// schemaFields describes each key that holds no further keys of ours.
func schemaFields() map[string]schema {
	word := strings.Trim(namePattern.String(), "^$")
	name, endpoint := matching(word), matching(word+`(\.`+word+`){1,2}`)
	duration := matching(`\+?([0-9.]+(ns|us|µs|ms|s|m|h))+`)
	size := matching(`[0-9.]+ *([KMGTPkmgtp][Ii]?)?[Bb]?`)
	mapping := schema{"type": []string{"object", "null"}}
	portNames := schema{"type": []string{"array", "object", "string", "null"}, "items": name}
	framing := among(codec.Lines, codec.LengthPrefixed, codec.Netstring)
	return map[string]schema{
		"meta":   about("The scenario's name and version.", mapping),
		"group":  about("The name of a group of racks.", name),
		"match":  about("The labels that the group's racks have.", mapping),
		"labels": about("The rack's labels.", mapping),

		"from": about("An output port: gear.port or rack.gear.port.", endpoint),
		"to":   about("An input port: gear.port or rack.gear.port.", endpoint),
		"lane": about("hot is memory, and the default within a rack; guaranteed is JetStream.", among(Hot, Guaranteed)),

		"name":    about("Up to 100 lower-case letters, digits, _ and -.", name),
		"type":    about("What the gear runs. fluxrig's own types are for gears on other racks.", schema{"anyOf": []schema{{"enum": geartype.Names()}, name}}),
		"deploy":  about("A rack or a group of racks. Default: every rack.", matching("("+word+")?")),
		"config":  about("What the gear does. The keys depend on its type.", mapping),
		"inputs":  about("The names of its input ports.", portNames),
		"outputs": about("The names of its output ports.", portNames),
		"events":  about("The names of its event ports, for a gear on a fluxrig Rack.", portNames),

		"bento":      about("A Bento config.", mapping),
		"log_level":  about("The least level that the gear logs.", schema{"anyOf": []schema{{"enum": logLevels}, scalar()}}),
		"args":       about("The program's arguments.", listOf(scalar())),
		"max_buffer": about("The largest reply. Default: 65536 for subprocess, the message limit for exec.", size),
		"codec_send": about("How requests are framed. Default: lines.", framing),
		"codec_recv": about("How replies are framed. Default: lines.", framing),
		"settings":   about("Any settings, which the worker gets as they are.", mapping),
		"sha256":     about("The checksum that the program must have.", matching(strings.Trim(sha256Pattern.String(), "^$"))),

		"replicas":      about("How many workers the gear has. Default: 1.", upTo(MaxReplicas)),
		"order":         about("keep, the default, has outputs leave in input order.", among(OrderKeep, OrderAny)),
		"max_in_flight": about("The most messages that one worker holds. Default: by time and bytes.", upTo(maxInFlight)),
		"timeout":       about("How long a worker's oldest unanswered message may wait. Default: 30s.", duration),
		"start_timeout": about("How long a worker may take to be ready. Default: 2m.", duration),
		"attempts":      about("How many crashes or hangs one message may cause. Default: 3.", upTo(maxAttempts)),
		"on_error":      about("What becomes of a failed message. Default: dead_letter.", among(DeadLetter, Retry, Reject, Pass, Drop)),
		"retry_for":     about("How long a refused write is retried. Default: 5m.", duration),
		"restart":       about("When a worker that ended is started again. Default: on_failure.", among(RestartOnFailure, RestartAlways, RestartNever)),
		"memory":        about("The resident limit of each worker, such as 256MiB. Default: none.", schema{"anyOf": []schema{size, {"const": "none"}}}),
		"env":           about("Variables to add to the worker's environment.", schema{"type": mapping["type"], "additionalProperties": scalar()}),
		"dir":           about("The worker's working directory.", scalar()),
		"engine":        about("The path of a stock bento binary to run the gear on.", scalar()),
		"body":          about("data sends JSON objects in the message's data field. Default: keep.", among(BodyKeep, BodyData)),
	}
}

func about(description string, s schema) schema {
	s = maps.Clone(s)
	s["description"] = description
	return s
}

func scalar() schema { return schema{"type": []string{"string", "number", "boolean", "null"}} }

func listOf(item schema) schema { return schema{"type": []string{"array", "null"}, "items": item} }

// orUnknown also accepts a value that is left empty, or that comes from a ${VARIABLE}.
func orUnknown(choices ...schema) schema {
	return schema{"anyOf": slices.Concat(choices, []schema{{"type": []string{"string", "null"}, "pattern": `\$\{`}})}
}

// matching is for text, which YAML may take for a number.
func matching(pattern string) schema {
	return orUnknown(schema{"type": []string{"string", "number"}, "pattern": "^(" + pattern + ")$"})
}

func among[T ~string](values ...T) schema { return orUnknown(schema{"enum": values}) }

func upTo(most int) schema {
	return orUnknown(schema{"type": "integer", "minimum": 1, "maximum": most})
}
