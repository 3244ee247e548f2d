package main

import (
	"fmt"
	"os"
)

// bridge compares a gear on an engine binary with that binary alone, from a file to a file and then with its connectors.
func (b *bench) bridge() {
	binary := os.Getenv(peerEnv)
	if binary == "" {
		binary = b.engineCLI()
	}
	// The less that a mapping can see, the less crosses. The last stands for any other processor.
	cases := []struct {
		name, mapping string
		size          int
	}{
		{mappings[0].name, mappings[0].text, 0},
		{mappings[0].name, mappings[0].text, 1},
		{mappings[1].name, mappings[1].text, 0},
		{mappings[2].name, mappings[2].text, 0},
		{mappings[0].name + " and batch_size", mappings[0].text + "\nroot.of = batch_size()", 0},
	}
	for _, c := range cases {
		size := sizes[c.size]
		messages := orders(size.bytes, b.count(size.count))
		plain := b.fileConfig(b.writeLines("in", messages), pipelineOf("mapping", c.mapping))
		b.compare(fmt.Sprintf("supervise.engine, file to file, %s mapping, %s", c.name, size.name), len(messages),
			contender{name: "the binary alone", peer: true, run: b.program("", binary, "-c", b.writeConfig("plain.yaml", plain))},
			contender{name: "the same, with GOGC=400", peer: true, run: b.program("", "env", workersGC, binary, "-c", b.path("plain.yaml"))},
			contender{name: "gearbox run, on that binary", run: b.program("", b.onBinary(binary, plain)...)},
		)
	}
	b.bridgeRedis(binary)
}

// onBinary returns the command that runs a plain config as one gear on an engine binary.
func (b *bench) onBinary(binary string, plain object) []string {
	return b.gearboxRun(b.writeConfig("scenario.yaml", object{"gears": []any{object{
		"name": "map", "type": "bento", "supervise": object{"engine": binary}, "config": object{"bento": plain},
	}}}))
}
