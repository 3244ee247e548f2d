package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// bridgeRedis compares an engine binary's connectors through the bridge with that binary alone. The server's CPU time is not counted.
func (b *bench) bridgeRedis(binary string) {
	inputs, _ := exec.Command(binary, "list", "inputs").Output() // Then it has none.
	if _, err := exec.LookPath("redis-server"); err != nil || !bytes.Contains(inputs, []byte("redis_streams")) {
		fmt.Printf("\nsupervise.engine, Redis: left out, as it needs redis-server and a binary with redis_streams in %s\n", peerEnv)
		return
	}
	server := b.startRedis()
	defer server.stop()
	messages := orders(sizes[0].bytes, b.count(sizes[0].count/4))
	file := b.fileConfig(b.writeLines("in", messages), pipelineOf("mapping", mappings[0].text))
	few := b.fileConfig(b.writeLines("few", messages[:len(messages)/10]), pipelineOf("mapping", mappings[0].text))
	server.fill("in", messages)

	with := func(config object, section string, fields object) object {
		config, fields["url"] = maps.Clone(config), "redis://127.0.0.1:"+server.port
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
				server.call(nil, "del", "out")
				server.call(nil, "xgroup", "destroy", "in", "bench")
				if _, toFile := c.config["output"].(object)["file"]; toFile {
					return b.untilLines(c.count, argv)
				}
				t := b.program("", argv...)()
				t.output = server.digest("out")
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

// redis is a server on loopback that stores nothing on disk.
type redis struct {
	cmd  *exec.Cmd
	port string
}

func (b *bench) startRedis() redis {
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ := strings.Cut(free.Addr().String(), ":")
	check(free.Close())
	r := redis{cmd: exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", b.dir), port: port}
	check(r.cmd.Start())
	for start := time.Now(); exec.Command("redis-cli", "-p", port, "ping").Run() != nil; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > 10*time.Second {
			log.Panic("redis-server did not start")
		}
	}
	return r
}

func (r redis) stop() {
	check(r.cmd.Process.Signal(syscall.SIGTERM))
	check(r.cmd.Wait())
}

func (r redis) call(stdin []byte, args ...string) []byte {
	cmd := exec.Command("redis-cli", append([]string{"-p", r.port}, args...)...)
	cmd.Stdin = bytes.NewReader(stdin)
	return must(cmd.Output())
}

func (r redis) fill(stream string, bodies [][]byte) {
	var commands []byte
	for _, body := range bodies {
		commands = fmt.Appendf(commands, "XADD %s * body '%s'\r\n", stream, body)
	}
	r.call(commands, "--pipe")
}

// digest sums up the bodies in a stream. The client prints each key and each value on a line.
func (r redis) digest(stream string) string {
	var d digest
	lines := bytes.Split(r.call(nil, "--raw", "xrange", stream, "-", "+"), []byte("\n"))
	for i := 1; i < len(lines); i++ {
		if string(lines[i-1]) == "body" {
			d.add(lines[i])
		}
	}
	return d.String()
}
