package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

// bridgeRedis compares an engine binary's connectors through the bridge with that binary alone. The server's CPU time is not counted.
func (b *bench) bridgeRedis(binary string) {
	inputs, _ := exec.Command(binary, "list", "inputs").Output() // Then it has none.
	if _, err := exec.LookPath(servers.RedisProgram); err != nil || !bytes.Contains(inputs, []byte("redis_streams")) {
		fmt.Printf("\nsupervise.engine, Redis: left out, as it needs redis-server and a binary with redis_streams in %s\n", peerEnv)
		return
	}
	server := startRedis()
	defer server.Close()
	messages := orders(sizes[0].bytes, b.count(sizes[0].count/4))
	file := b.fileConfig(b.writeLines("in", messages), pipelineOf("mapping", mappings[0].text))
	few := b.fileConfig(b.writeLines("few", messages[:len(messages)/10]), pipelineOf("mapping", mappings[0].text))
	check(server.Fill("in", messages))

	with := func(config object, section string, fields object) object {
		config, fields["url"] = maps.Clone(config), server.URL
		config[section] = object{"redis_streams": fields}
		return config
	}
	// A stream's name that is interpolated keeps the bridge from making batches, as it does for most outputs.
	const anyOutput = `${! "out" }`
	for _, c := range []struct {
		name   string
		count  int
		config object
	}{
		{"Redis streams to file", len(messages), with(file, "input", object{"streams": []string{"in"}, "consumer_group": "bench", "client_id": "bench"})},
		{"file to Redis streams", len(messages), with(file, "output", object{"stream": "out"})},
		{"the same, as any other output", len(messages) / 10, with(few, "output", object{"stream": anyOutput})},
		{"the same, with max_in_flight: 64", len(messages), with(file, "output", object{"stream": anyOutput, "max_in_flight": 64})},
	} {
		timed := func(argv ...string) func() trial {
			return func() trial {
				server.reset()
				if _, toFile := c.config["output"].(object)["file"]; toFile {
					return b.untilLines(c.count, argv)
				}
				t := b.program("", argv...)()
				t.output = server.digestOfStream()
				return t
			}
		}
		b.compare("supervise.engine, "+c.name+", mask mapping, 100 B", c.count,
			contender{name: "the binary alone", peer: true, run: timed(binary, "-c", b.writeConfig("plain.yaml", c.config))},
			contender{name: "gearbox run, on that binary", run: timed(b.onBinary(binary, c.config)...)},
		)
	}
}

// untilLines times a program that does not end by itself, from its start until it has written so many lines to b.path("out").
func (b *bench) untilLines(lines int, argv []string) trial {
	out := must(os.Create(b.path("out")))
	defer out.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	var said bytes.Buffer // Both tell of being stopped.
	cmd.Stderr = &said
	start, cpu := time.Now(), cpuUsed()
	check(cmd.Start())
	for ; lines > 0 && time.Since(start) < time.Minute; time.Sleep(2 * time.Millisecond) {
		lines -= bytes.Count(must(io.ReadAll(out)), []byte("\n"))
	}
	wall := time.Since(start)
	check(cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err != nil {
		log.Panicf("%s: %v\n%s", argv[0], err, &said)
	}
	return trial{wall: wall, cpu: cpuUsed() - cpu, output: digestOfLines(out.Name())}
}
