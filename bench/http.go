package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// callers is how many requests are under way at once.
const callers = 16

// httpCalls compares a mapping behind an http_server that answers with sync_response.
func (b *bench) httpCalls() {
	for _, size := range []int{0, 1, 3} {
		bodies := orders(sizes[size].bytes, b.count(min(40_000, sizes[size].count/2)))
		own, supervisors := freeAddress(), freeAddress()
		config := func(name, address string) string {
			return b.writeConfig(name, object{
				"input": object{"http_server": object{"address": address}}, "pipeline": object{"threads": -1, "processors": pipelineOf("mapping", mappings[0].text)["processors"]},
				"output": object{"sync_response": object{}}, "logger": object{"level": "error"}, "http": object{"enabled": false},
			})
		}
		direct := config("own.yaml", own)
		b.compare(fmt.Sprintf("HTTP, %d callers, %s mapping, %s", callers, mappings[0].name, sizes[size].name), len(bodies),
			contender{name: "the engine's command", peer: true, run: serving(own, bodies, b.engineCLI(), "run", direct)},
			contender{name: "gearbox, the gear's own address", run: serving(own, bodies, b.gearboxRun(direct, "--log-level", "error")...)},
			contender{name: "gearbox, the supervisor's address", run: serving(supervisors, bodies,
				b.gearboxRun(config("shared.yaml", ""), "--http", supervisors, "--log-level", "error")...)},
		)
	}
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

// serving starts a server, and times the posting of bodies to it. The CPU time includes the callers'.
func serving(address string, bodies [][]byte, argv ...string) func() trial {
	return func() trial {
		cpu, server := cpuUsed(), exec.Command(argv[0], argv[1:]...)
		check(server.Start())
		client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: callers, DisableCompression: true}}
		post := func(body []byte) ([]byte, error) {
			response, err := client.Post("http://"+address+"/post", "application/json", bytes.NewReader(body))
			if err != nil {
				return nil, err
			}
			defer response.Body.Close()
			return io.ReadAll(response.Body)
		}
		for tries := 0; ; tries++ {
			if _, err := post(bodies[0]); err == nil {
				break
			} else if time.Sleep(10 * time.Millisecond); tries > 1000 {
				log.Panic(errors.Join(err, server.Process.Kill()))
			}
		}
		var output digest
		var next atomic.Int64
		var calling sync.WaitGroup
		start := time.Now()
		for range callers {
			calling.Go(func() {
				for i := next.Add(1) - 1; i < int64(len(bodies)); i = next.Add(1) - 1 {
					output.add(must(post(bodies[i])))
				}
			})
		}
		calling.Wait()
		wall := time.Since(start)
		client.CloseIdleConnections()
		check(errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait()))
		return trial{wall: wall, cpu: cpuUsed() - cpu, output: output.String()}
	}
}
