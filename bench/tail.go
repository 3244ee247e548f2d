package main

import (
	"fmt"
	"os"
)

// tail times a file_tail from its start until it has caught up with a large file.
func (b *bench) tail() {
	for _, size := range sizes[:2] {
		messages := orders(size.bytes, b.count(size.count))
		in := b.writeLines("in", messages)
		for _, c := range []struct {
			name     string
			pipeline object
		}{{"no processor", object{}}, {"mask mapping", pipelineOf("mapping", mappings[0].text)}} {
			config := b.fileConfig(in, c.pipeline)
			config["input"] = object{"file_tail": object{"path": in}}
			path := b.writeConfig("plain.yaml", config)
			timed := func(argv ...string) func() trial {
				return func() trial { return b.untilLines(len(messages), argv) }
			}
			var contenders []contender
			if peer := os.Getenv(peerEnv); peer != "" {
				contenders = append(contenders,
					contender{name: "Bento's command", peer: true, run: timed(peer, "-c", path)},
					contender{name: "the same, with GOGC=400", peer: true, run: timed("env", workersGC, peer, "-c", path)})
			}
			b.compare(fmt.Sprintf("file_tail to file, %s, %s", c.name, size.name), len(messages),
				append(contenders, contender{name: "gearbox run", run: timed(b.gearboxRun(path, "--from-start")...)})...)
		}
	}
}
