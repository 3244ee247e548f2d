package main

import (
	"fmt"
	"os"
)

// bridge compares a gear on an engine binary with that binary alone, from a file to a file.
func (b *bench) bridge() {
	binary := os.Getenv("GEARBOX_TEST_ENGINE")
	if binary == "" {
		binary = b.engineCLI()
	}
	// A mapping that names metadata has it carried both ways, and each message is kept apart.
	cases := []struct {
		name, mapping string
		size          int
	}{
		{mappings[0].name, mappings[0].text, 0},
		{mappings[0].name, mappings[0].text, 1},
		{mappings[1].name, mappings[1].text, 0},
		{mappings[0].name + " and metadata", mappings[0].text + "\nroot.from = @path", 0},
	}
	for _, c := range cases {
		size := sizes[c.size]
		messages := orders(size.bytes, b.count(size.count))
		plain := b.fileConfig(b.writeLines("in", messages), pipelineOf("mapping", c.mapping))
		scenario := object{"gears": []any{object{
			"name": "map", "type": "bento", "supervise": object{"engine": binary}, "config": object{"bento": plain},
		}}}
		b.compare(fmt.Sprintf("supervise.engine, file to file, %s mapping, %s", c.name, size.name), len(messages),
			contender{name: "the binary alone", peer: true, run: b.program("", binary, "-c", b.writeConfig("plain.yaml", plain))},
			contender{name: "gearbox run, on that binary", run: b.program("", b.gearboxRun(b.writeConfig("scenario.yaml", scenario))...)},
		)
	}
}
