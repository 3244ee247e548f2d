package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/gearbox-project/gearbox/sdk/python"
)

// peerEnv names the variable that may hold the path of a Bento binary.
const peerEnv = "GEARBOX_TEST_ENGINE"

// workersGC is how a bento worker collects garbage. A peer is run that way too, as a user who tuned it would.
const workersGC = "GOGC=400"

// engineCLI builds the engine's own command, from the module that we already require.
func (b *bench) engineCLI() string {
	path := b.path("benthos")
	if _, err := os.Stat(path); err != nil {
		if out, err := exec.Command("go", "build", "-o", path, "github.com/redpanda-data/benthos/v4/cmd/benthos").CombinedOutput(); err != nil {
			log.Panicf("building the engine's command: %v\n%s", err, out)
		}
	}
	return path
}

// program times a whole process, start-up included. With in set it is a filter
// from that file; otherwise it writes to b.path("out") by itself.
func (b *bench) program(in string, argv ...string) func() trial {
	return func() trial {
		check(os.RemoveAll(b.path("out")))
		out := must(os.OpenFile(b.path("out"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))
		defer out.Close()
		cmd := exec.Command(argv[0], argv[1:]...)
		if cmd.Stderr = os.Stderr; in != "" {
			file := must(os.Open(in))
			defer file.Close()
			cmd.Stdin, cmd.Stdout = file, out
		}
		start, cpu := time.Now(), cpuUsed()
		check(cmd.Run())
		return trial{wall: time.Since(start), cpu: cpuUsed() - cpu, output: digestOfLines(out.Name())}
	}
}

func (b *bench) gearboxRun(scenario string, flags ...string) []string {
	return append([]string{b.gearbox, "run", scenario, "--state", b.path("state"), "--http", "off"}, flags...)
}

// fileConfig is a plain config from the file in to b.path("out").
func (b *bench) fileConfig(in string, pipeline object) object {
	return object{
		// The engine alone gives up on a line over 64 KiB.
		"input":    object{"file": object{"paths": []string{in}, "scanner": object{"lines": object{"max_buffer_size": 8 << 20}}}},
		"pipeline": pipeline,
		"output":   object{"file": object{"path": b.path("out")}},
		"http":     object{"enabled": false}, "logger": object{"level": "error"},
	}
}

// threeGears is a scenario that reads and writes as plain does, with middle between.
func threeGears(plain, middle object) object {
	middle["name"] = "middle"
	return object{
		"gears": []any{
			object{"name": "read", "type": "bento", "config": object{"bento": object{"input": plain["input"]}}},
			middle,
			object{"name": "write", "type": "bento", "config": object{"bento": object{"output": plain["output"]}}},
		},
		"wires": []any{object{"from": "read.out", "to": "middle.in"}, object{"from": "middle.out", "to": "write.in"}},
	}
}

// runCommand compares gearbox run and pipe with the engine's own command, from a file to a file.
func (b *bench) runCommand() {
	for i, mapping := range mappings[:2] {
		for j, size := range sizes {
			if i > 0 && j > 1 {
				continue
			}
			messages := orders(size.bytes, b.count(size.count*2))
			in := b.writeLines("in", messages)
			plain := b.fileConfig(in, pipelineOf("mapping", mapping.text))
			scenario := threeGears(plain, object{"type": "bento", "config": object{"bento": object{"pipeline": plain["pipeline"]}}})
			plainPath := b.writeConfig("plain.yaml", plain)
			b.compare(fmt.Sprintf("file to file, %s mapping, %s", mapping.name, size.name), len(messages),
				contender{name: "the engine's command", peer: true, run: b.program("", b.engineCLI(), "run", plainPath)},
				contender{name: "the same, with GOGC=400", peer: true, run: b.program("", "env", workersGC, b.engineCLI(), "run", plainPath)},
				contender{name: "gearbox run, three gears", run: b.program("", b.gearboxRun(b.writeConfig("scenario.yaml", scenario))...)},
				contender{name: "gearbox run, the same plain config", run: b.program("", b.gearboxRun(plainPath)...)},
				contender{name: "gearbox pipe", run: b.program(in, b.gearbox, "pipe", "--mapping", mapping.text)},
			)
		}
	}
}

// The peer needs the flush. Under exec it is there or not, as the user likes.
const pythonScript = `import json, sys
for line in sys.stdin:
    order = json.loads(line)
    order["large"] = order["amount"] > 500
    print(json.dumps(order), flush=True)
`

const pythonWorker = `import json, gearbox
def score(message):
    order = json.loads(message.text)
    order["large"] = order["amount"] > 500
    return json.dumps(order)
gearbox.serve(score)
`

// pythonLoop is as fast as that work gets: one process, buffered, with nothing to answer to.
const pythonLoop = `import json, sys
def main():
    write = sys.stdout.write
    for line in sys.stdin:
        order = json.loads(line)
        order["large"] = order["amount"] > 500
        write(json.dumps(order) + "\n")
main()
`

// commands compares gear types that run a program with the engine's subprocess processor.
func (b *bench) commands() {
	messages := orders(100, b.count(500_000))
	in := b.writeLines("in", messages)
	b.compare("a plain command, cat, 100 B", len(messages), b.asPlainCommand(in, "cat")...)

	interpreter := must(python.Interpreter())
	b.write(python.FileName, []byte(python.SDK))
	worker := []string{interpreter, b.write("worker.py", []byte(pythonWorker))}
	b.compare("a plain command, python3, 100 B", len(messages), append(
		b.asPlainCommand(in, interpreter, b.write("score.py", []byte(pythonScript))),
		contender{name: "gearbox, Python worker, pipe", run: b.piped(in, "worker", worker)},
		contender{name: "gearbox, Python worker, run", run: b.betweenTwoGears(in, "worker", worker)},
		contender{name: "for scale: a bare Python loop", run: b.program(in, interpreter, b.write("loop.py", []byte(pythonLoop)))},
	)...)
}

func (b *bench) asPlainCommand(in string, command ...string) []contender {
	plain := b.writeConfig("plain.yaml", b.fileConfig(in, pipelineOf("subprocess", commandConfig(command))))
	return []contender{
		{name: "the engine's subprocess processor", peer: true, run: b.program("", b.engineCLI(), "run", plain)},
		{name: "gearbox pipe, exec", run: b.piped(in, "exec", command)},
		{name: "gearbox run, exec between two gears", run: b.betweenTwoGears(in, "exec", command)},
		{name: "gearbox pipe, subprocess", run: b.piped(in, "subprocess", command)},
	}
}

func commandConfig(command []string) object { return object{"name": command[0], "args": command[1:]} }

func (b *bench) piped(in, gearType string, command []string) func() trial {
	return b.program(in, append([]string{b.gearbox, "pipe", "--type", gearType, "--"}, command...)...)
}

func (b *bench) betweenTwoGears(in, gearType string, command []string) func() trial {
	scenario := threeGears(b.fileConfig(in, nil), object{"type": gearType, "config": commandConfig(command)})
	return b.program("", b.gearboxRun(b.writeConfig(gearType+".yaml", scenario))...)
}
