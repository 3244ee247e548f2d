package shape

import "slices"

// part is one row of the tables below.
type part struct {
	name string
	// weight is how often it is drawn beside the others of its table; 0 counts as 1.
	weight int
	traits Trait
	// needs are traits that the shape must all have, and shuns those that it must not.
	needs, shuns Trait
	// yaml is its config, in flow style; for a Program, the gear's type and config. See fillers for the <words> in it.
	yaml string
	// resources is a section that it adds to the gear's config.
	resources string
	// files makes what an input reads.
	files func(records [][]byte) map[string][]byte
}

func (p part) has(traits Trait) bool { return p.traits&traits != 0 }

// find returns the zero part for a name that is not in the table.
func find(table []part, name string) part {
	if at := slices.IndexFunc(table, func(p part) bool { return p.name == name }); at >= 0 {
		return table[at]
	}
	return part{}
}

// The first row of each table is its plainest, which a failure shrinks towards.

var inputs = []part{
	{name: "stdin", weight: 8, traits: Stdin, yaml: `{stdin: {}}`},
	{name: "/dev/stdin", traits: Stdin, yaml: `{file: {paths: [/dev/stdin]}}`},
	{name: "file", weight: 3, traits: Files, files: asLines, yaml: `{file: {paths: [in.jsonl]}}`},
	{name: "file, glob", traits: Files, files: asTwoFiles, yaml: `{file: {paths: ["in-*.jsonl"]}}`},
	{name: "file, deleted", traits: Files | Deletes, files: asLines, yaml: `{file: {paths: [in.jsonl], delete_on_finish: true}}`},
	{name: "file, gzip", traits: Files, files: asGzip, yaml: `{file: {paths: [in.gz], scanner: {decompress: {algorithm: gzip, into: {lines: {}}}}}}`},
	{name: "file, csv", traits: Files, files: asCSV, yaml: `{file: {paths: [in.csv], scanner: {csv: {}}}}`},
	{name: "file, json_documents", traits: Files, files: asLines, yaml: `{file: {paths: [in.jsonl], scanner: {json_documents: {}}}}`},
	{name: "file, tar", traits: Files, files: asTar, yaml: `{file: {paths: [in.tar], scanner: {tar: {}}}}`},
	{name: "file, to_the_end", traits: Files, files: asFileEach, yaml: `{file: {paths: ["in-*.json"], scanner: {to_the_end: {}}}}`},
	{name: "csv", traits: Files, files: asCSV, yaml: `{csv: {paths: [in.csv]}}`},
	{name: "csv, deleted", traits: Files | Deletes, files: asCSV, yaml: `{csv: {paths: [in.csv], delete_on_finish: true}}`},
	{name: "broker", traits: Files, files: asTwoFiles, yaml: `{broker: {inputs: [{file: {paths: [in-1.jsonl]}}, {file: {paths: [in-2.jsonl]}}]}}`},
	{name: "broker, with processors", traits: Files, files: asTwoFiles, yaml: `{broker: {inputs: [{file: {paths: [in-1.jsonl]}, processors: [{mapping: root = this}]}, {file: {paths: [in-2.jsonl]}}]}}`},
	{name: "sequence", traits: Files, files: asTwoFiles, yaml: `{sequence: {inputs: [{file: {paths: [in-1.jsonl]}}, {file: {paths: [in-2.jsonl]}}]}}`},
	{name: "read_until", traits: Files | NoCheckpoint, files: asLines, yaml: `{read_until: {check: "false", input: {file: {paths: [in.jsonl]}}}}`},
	{name: "resource", traits: Files, files: asLines, yaml: `{resource: source}`, resources: `input_resources: {label: source, file: {paths: [in.jsonl]}}`},
	{name: "subprocess", traits: StartsOver, files: asLines, yaml: `{subprocess: {name: cat, args: [in.jsonl]}}`},
	{name: "http_client", traits: StartsOver, yaml: `{http_client: {url: "${SERVER}/source", stream: {enabled: true, reconnect: false}}}`},
	{name: "generate", weight: 2, traits: NoCheckpoint, yaml: `{generate: {count: <messages>, interval: "", mapping: 'root = (counter() - 1).string().(id -> {"id": id, "secret": "S3" + "CRET" + id, "trail": "in"})'}}`},
	{name: "http_server", weight: 3, traits: Posted, yaml: `{http_server: {address: "${LISTEN}", path: /post, timeout: 1h}}`},
	{name: "http_server, shared address", weight: 3, traits: Posted | OnSharedAddress, yaml: `{http_server: {path: /post, timeout: 1h}}`},
	{name: "dynamic", traits: Posted | Dynamic, shuns: Responds, yaml: `{dynamic: {inputs: {web: {http_server: {address: "${LISTEN}", path: /post, timeout: 1h}}}}}`},
	{name: "socket_server", weight: 2, traits: Socket, yaml: `{socket_server: {network: tcp, address: "${LISTEN}"}}`},
	{name: "exec source", weight: 2, traits: Program | StartsOver, files: asLines, yaml: `type: exec, config: {name: cat, args: [in.jsonl]}`},
	{name: "worker source", traits: Program | StartsOver, files: asLines, yaml: `type: worker, config: {name: "${CHAOS}", args: [part, source, in.jsonl]}`},
}

const (
	// works is what a step has by holding <work>.
	works    = Marks | CanFail | CanCrash
	inShell  = Marks | CanCrash | Command | Shell
	toArray  = `{archive: {format: json_array}}`
	toSingly = `{unarchive: {format: json_array}}`
	fromAll  = `{mapping: 'root = if batch_index() == 0 { json().from_all() } else { deleted() }'}`
)

var steps = []part{
	{name: "mapping", weight: 5, traits: works, yaml: `<work>`},
	{name: "mutation", traits: Marks | CanFail, yaml: `{mutation: 'root = if <poisoned> { throw("poison") } else { <marked> }'}`},
	{name: "switch", traits: works, yaml: `{switch: [{check: 'this.id.number() % 2 == 0', processors: [<work>]}, {processors: [{noop: {}}, <work>]}]}`},
	{name: "try", traits: works, yaml: `{try: [{noop: {}}, <work>]}`},
	{name: "catch", traits: works, yaml: `{switch: [{check: '!errored()', processors: [{mapping: 'root = if this.id.number() % 3 == 0 { throw("caught") }'}, {catch: []}]}]}, <work>`},
	{name: "branch", traits: works, yaml: `{branch: {request_map: 'root = this', processors: [<work>], result_map: 'root = this'}}`},
	{name: "for_each", traits: works, yaml: `{for_each: [<work>]}`},
	{name: "parallel", traits: works, yaml: `{parallel: {cap: 2, processors: [<work>]}}`},
	{name: "group_by", traits: works, yaml: `{group_by: [{check: 'this.id.number() % 2 == 0'}]}, <work>`},
	{name: "group_by_value", traits: works, yaml: `{group_by_value: {value: '${! this.id.number() % 3 }'}}, <work>`},
	{name: "while", traits: works, yaml: `{while: {at_least_once: true, check: "false", processors: [<work>]}}`},
	{name: "workflow", traits: works, yaml: `{workflow: {meta_path: "", branches: {only: {request_map: 'root = this', processors: [<work>], result_map: 'root = this'}}}}`},
	{name: "jq", yaml: `{jq: {query: .}}`},
	{name: "compress", yaml: `{compress: {algorithm: gzip}}, {decompress: {algorithm: gzip}}`},
	{name: "resource", traits: works, yaml: `{resource: step_<mark>}`, resources: `processor_resources: {label: step_<mark>, processors: [<work>]}`},
	{name: "filter", weight: 2, traits: Filters, yaml: `{mapping: 'root = if this.id.number() % 5 == 4 { deleted() }'}`},
	{name: "split", yaml: `{split: {size: 2}}`},
	{name: "unarchive", weight: 2, traits: Splits | Marks | CanFail, yaml: `{mapping: 'root = ["1", "2"].map_each(n -> this.assign({"trail": this.trail + "/" + n}))'}, ` + toSingly +
		`, {mapping: 'root = if <poisoned> && this.trail.has_suffix("2") { throw("poison") } else { <marked> }'}`},
	{name: "archive", weight: 2, traits: Merges | Marks | CanFail, yaml: toArray + `, <work on array>, ` + toSingly},
	{name: "from_all", weight: 2, traits: Merges | Marks | CanFail, yaml: fromAll + `, <work on array>, ` + toSingly},
	{name: "from", weight: 2, traits: ReadsBatch, yaml: `{mapping: 'root = this.assign({"secret": json("secret").from(0) + json("secret").from(-1)})'}`},
	{name: "dedupe", weight: 2, traits: Stateful, yaml: `{dedupe: {cache: seen_<mark>, key: '${! this.id + this.trail }'}}`, resources: `cache_resources: {label: seen_<mark>, memory: {}}`},
	{name: "subprocess processor", weight: 3, traits: inShell | CanFail | Child, yaml: tag + `, {subprocess: {name: sh, args: [command.sh, <args>]}}, ` + pair},
	{name: "gate", traits: Gate, needs: Timed, yaml: `{mapping: 'root = this.without("pad")'}, {branch: {request_map: 'root = this.id', processors: [{http: {url: "${SERVER}/gate", verb: POST, timeout: 1h}}]}}`},

	{name: "exec", weight: 5, traits: Program | inShell, yaml: `type: exec, config: {name: sh, args: [command.sh, <args>]}`},
	{name: "exec, a pipeline", traits: Program | Marks | Command | Shell, yaml: `type: exec, config: {name: sh, args: [-c, 'cat | sh command.sh "$@"', sh, <args>]}`},
	{name: "exec, with threads", traits: Program | Marks | CanCrash | Command, yaml: `type: exec, config: {name: "${CHAOS}", args: [part, command, <args>]}`},
	{name: "subprocess", weight: 3, traits: Program | inShell | CanFail, yaml: `type: subprocess, config: {name: sh, args: [command.sh, <args>]}`},
	{name: "worker", weight: 2, traits: Program | works, yaml: `type: worker, config: {name: "${CHAOS}", args: [part, worker, <args>]}`},
	{name: "plugin", weight: 2, traits: Program | works, yaml: `type: plugin, config: {name: "${CHAOS}", args: [part, worker, <args>]}`},
}

var buffers = []part{
	{weight: 14},
	{name: "memory", traits: AcksEarly, yaml: `{memory: {limit: 4000000}}`},
	{name: "memory, batching", traits: AcksEarly | Batches, yaml: `{memory: {limit: 4000000, batch_policy: {enabled: true, count: 4, period: 50ms}}}`},
	{name: "system_window", traits: Windows | Stateful, yaml: `{system_window: {size: 100ms}}`},
}

var batches = []part{
	{weight: 12},
	{name: "count", weight: 3, traits: Batches, yaml: `count: 4, period: 50ms, processors: [<steps>]`},
	// A service's caller, or a fault that waits for the first outputs, would wait for the rest of such a batch.
	{name: "count alone", weight: 3, traits: Batches, shuns: Service | Timed, yaml: `count: 4, processors: [<steps>]`},
	{name: "count alone, at the input", traits: Batches | AtInput, shuns: Fed | Timed, yaml: `count: 4, processors: [<steps>]`},
	{name: "period", traits: Batches, yaml: `period: 50ms, processors: [<steps>]`},
	{name: "byte_size", traits: Batches, yaml: `byte_size: 200, period: 50ms, processors: [<steps>]`},
	{name: "check", traits: Batches, yaml: `check: 'this.id.number() % 3 == 0', period: 50ms, processors: [<steps>]`},
	{name: "at the input", traits: Batches | AtInput, shuns: Stdin, yaml: `count: 4, period: 50ms, processors: [<steps>]`},
	{name: "at the sink", weight: 3, traits: Batches | AtSink, needs: Refusable, yaml: `count: 4, period: 50ms, processors: [<steps>]`},
	{name: "at the sink, archived", weight: 3, traits: Batches | AtSink | Merges, needs: Refusable, yaml: `count: 4, period: 50ms, processors: [<steps>, ` + toArray + `]`},
	{name: "at the sink, from_all", weight: 3, traits: Batches | AtSink | Merges, needs: Refusable, yaml: `count: 4, period: 50ms, processors: [<steps>, ` + fromAll + `]`},
}

// tunings add to a gear's supervise section, or by resources to its config.
var tunings = []part{
	{weight: 10},
	{name: "replicas", weight: 2, traits: Replicated, yaml: `replicas: 2`},
	{name: "replicas, any order", traits: Replicated, yaml: `replicas: 3, order: any`},
	{name: "max_in_flight", traits: LittleCredit, yaml: `max_in_flight: 2`},
	{name: "threads", resources: `threads: 3`},
}

var lanes = []part{
	{weight: 4},
	{name: "guaranteed", traits: Guaranteed, yaml: `lane: guaranteed`},
}

const secondSink = `{file: {path: ` + SecondFile + `}}`

var wrappers = []part{
	{weight: 9, yaml: `<sink>`},
	{name: "fan_out", traits: Copies | OwnWrite | RetriesForEver, yaml: `{broker: {pattern: fan_out, outputs: [<sink>, ` + secondSink + `]}}`},
	{name: "fan_out_fail_fast", traits: Copies | OwnWrite, yaml: `{broker: {pattern: fan_out_fail_fast, outputs: [<sink>, ` + secondSink + `]}}`},
	{name: "fan_out_sequential", traits: Copies | OwnWrite | RetriesForEver, yaml: `{broker: {pattern: fan_out_sequential, outputs: [<sink>, ` + secondSink + `]}}`},
	{name: "round_robin", traits: Shares | OwnWrite, yaml: `{broker: {pattern: round_robin, outputs: [<sink>, ` + secondSink + `]}}`},
	{name: "greedy", traits: Shares | OwnWrite, yaml: `{broker: {pattern: greedy, outputs: [<sink>, ` + secondSink + `]}}`},
	{name: "switch", traits: Shares | OwnWrite, yaml: `{switch: {cases: [{check: 'this.id.number() % 3 != 0', output: <sink>}, {output: ` + secondSink + `}]}}`},
	{name: "fallback", weight: 2, traits: Shares | FallsBack, yaml: `{fallback: [<sink>, ` + secondSink + `]}`},
	{name: "retry", traits: RetriesForEver, yaml: `{retry: {backoff: {initial_interval: 10ms, max_interval: 50ms}, output: <sink>}}`},
	{name: "reject_errored", yaml: `{reject_errored: <sink>}`},
	{name: "drop_on", yaml: `{drop_on: {error_patterns: [never said], output: <sink>}}`},
	{name: "dynamic", traits: Dynamic | OwnWrite | RetriesForEver | Stateful, shuns: Responds, yaml: `{dynamic: {outputs: {only: <sink>}}}`},
	{name: "resource", yaml: `{resource: sink}`, resources: `output_resources: {label: sink, <sink fields>}`},
}

var sinks = []part{
	{name: "stdout", weight: 5, yaml: `{stdout: {}}`},
	{name: "/dev/stdout", traits: OwnWrite, yaml: `{file: {path: /dev/stdout}}`},
	{name: "file", weight: 3, traits: OwnWrite, yaml: `{file: {path: ` + SinkFile + `}}`},
	{name: "http_client", weight: 5, traits: OwnWrite | Refusable, yaml: `{http_client: {url: "${SERVER}/sink", retries: 0, timeout: 1h, batching: {<policy>}}}`},
	{name: "sync_response", weight: 8, traits: Responds, needs: Posted, shuns: Holds | Copies | Shares | AcksEarly, yaml: `{sync_response: {}}`},
	{name: "exec sink", weight: 2, traits: Program | OwnWrite, yaml: `type: exec, config: {name: sh, args: [-c, 'while IFS= read -r line; do printf "%s\n" "$line" >> ` + SinkFile + `; echo ok; done']}`},
	{name: "worker sink", traits: Program | OwnWrite, yaml: `type: worker, config: {name: "${CHAOS}", args: [part, sink, ` + SinkFile + `]}`},
}

var policies = []part{
	{weight: 3},
	{name: "dead_letter", yaml: `on_error: dead_letter`},
	{name: "retry", traits: TriesAgain, yaml: `on_error: retry`},
	{name: "reject", traits: TriesAgain, yaml: `on_error: reject`},
	{name: "pass", yaml: `on_error: pass`},
	{name: "drop", yaml: `on_error: drop`},
	{name: errorPort},
}

const errorPort = "error port"

// The needs of a poison are those of the poisoned step.
var poisons = []part{
	{weight: 7},
	{name: "fail", weight: 5, needs: CanFail},
	{name: "crash", weight: 2, traits: KillsPoisoned, needs: CanCrash},
	{name: "stray", traits: KillsPoisoned, needs: Shell},
	{name: "silent", traits: KillsPoisoned, needs: Shell},
}

// Each Timed fault has a function of its name in package trial.
var faults = []part{
	{weight: 8},
	{name: "kill", weight: 6, traits: Timed | Aimed | KillsVictim},
	{name: "stop", weight: 2, traits: Timed | Aimed | KillsVictim | Freezes},
	{name: "kill child", traits: Timed | Aimed | KillsVictim, needs: Child},
	{name: "stop child", traits: Timed | Aimed | KillsVictim | Freezes, needs: Child},
	{name: "kill watchdog", traits: Timed},
	{name: "kill supervisor", weight: 3, traits: Timed | RunsAgain | KillsSupervisor},
	{name: "stop supervisor", traits: Timed},
	{name: "drain", weight: 3, traits: Timed | RunsAgain},
	{name: "halt", weight: 2, traits: Timed | RunsAgain | Halts, needs: Gate},
	{name: "reload", weight: 2, traits: Timed | Aimed | Replaces},
	{name: "restart", traits: Timed | Aimed | Replaces},
	{name: "refuse a while", weight: 2, traits: RefusesAWhile, needs: Refusable},
	{name: "refuse for good", weight: 3, traits: RefusesForGood, needs: Refusable, shuns: RetriesForEver},
	{name: "outage", traits: Timed | RefusesAWhile, needs: Refusable, shuns: Shares},
	{name: "replay", weight: 4, traits: Replays, needs: Stdin},
	{name: "flood", traits: Timed, needs: Stdin | Gate, shuns: Command | Guaranteed | Splits},
}
