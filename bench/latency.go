package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker"
)

// playRole makes this program one of the echo servers, if it was started as one.
func playRole() {
	if len(os.Args) < 2 {
		return
	}
	switch os.Args[1] {
	case "echo-worker":
		worker.Serve(func(m *worker.Message) error {
			m.Send(m.Body)
			return nil
		})
	case "echo-grpc":
		server := grpc.NewServer()
		server.RegisterService(&grpc.ServiceDesc{ServiceName: "bench.Echo", Methods: []grpc.MethodDesc{{
			MethodName: "Echo",
			Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
				request := new(wrapperspb.BytesValue)
				return request, decode(request)
			},
		}}}, nil)
		listener := must(net.Listen("unix", os.Args[2]))
		fmt.Println("listening")
		check(server.Serve(listener))
	}
}

func echoGear(gearType string) supervisor.GearConfig {
	return supervisor.GearConfig{Name: "echo", Type: gearType, Config: object{"name": must(os.Executable()), "args": []string{"echo-worker"}}}
}

// roundTrips compares one message at a time through a Go worker with a unary gRPC call to another process.
func (b *bench) roundTrips() {
	for _, size := range []int{0, 1, 3} {
		messages := orders(sizes[size].bytes, 1000)
		samples := b.count(min(20_000, (256<<20)/sizes[size].bytes))
		fmt.Printf("\none message at a time, %s, %d round trips\n", sizes[size].name, samples)
		contenders := []contender{
			{name: "unary gRPC on a Unix socket", latency: func() []time.Duration { return b.grpcLatency(messages, samples) }},
			{name: "gearbox, Go worker", latency: func() []time.Duration { return b.gearLatency(echoGear("worker"), messages, samples) }},
			{name: "gearbox, Go plugin", latency: func() []time.Duration { return b.gearLatency(echoGear("plugin"), messages, samples) }},
		}
		times, cpu := make([][]time.Duration, len(contenders)), make([]time.Duration, len(contenders))
		for range b.rounds {
			for i, c := range contenders {
				before := cpuUsed()
				times[i] = append(times[i], c.latency()...)
				cpu[i] += cpuUsed() - before
			}
		}
		peer50, peer99 := percentiles(times[0])
		for i, c := range contenders {
			p50, p99 := percentiles(times[i])
			fmt.Printf("  %-38s %7.1f µs CPU  p50 %7.1f µs  p99 %7.1f µs  %4.2f and %4.2f of the peer's\n",
				c.name, micros(cpu[i])/float64(len(times[i])*11/10), micros(p50), micros(p99), micros(p50)/micros(peer50), micros(p99)/micros(peer99))
		}
	}
}

func (b *bench) grpcLatency(bodies [][]byte, samples int) []time.Duration {
	socket := b.path("grpc.sock")
	check(os.RemoveAll(socket))
	server := exec.Command(must(os.Executable()), "echo-grpc", socket)
	started := bufio.NewReader(must(server.StdoutPipe()))
	check(server.Start())
	defer func() {
		check(server.Process.Kill())
		_ = server.Wait()
	}()
	must(started.ReadString('\n'))
	client := must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer client.Close()
	return timeEach(samples, func(i int) {
		request, reply := wrapperspb.Bytes(bodies[i%len(bodies)]), new(wrapperspb.BytesValue)
		check(client.Invoke(context.Background(), "/bench.Echo/Echo", request, reply))
		if len(reply.Value) != len(request.Value) || (i == 0 && !bytes.Equal(reply.Value, request.Value)) {
			panic("the echo differs")
		}
	})
}

// gearTypes compares the gear types with each other, through the Go API. Each gives back what it gets.
func (b *bench) gearTypes() {
	cat := func(gearType string) supervisor.GearConfig {
		return supervisor.GearConfig{Name: "echo", Type: gearType, Config: object{"name": "cat", "max_buffer": 8 << 20}}
	}
	for _, size := range []int{0, 1, 3} {
		messages := orders(sizes[size].bytes, b.count(min(200_000, (256<<20)/sizes[size].bytes)))
		var contenders []contender
		for _, config := range []supervisor.GearConfig{mappingGear("root = content()"), cat("exec"), cat("subprocess"), echoGear("worker"), echoGear("plugin")} {
			contenders = append(contenders, contender{name: config.Type, run: func() trial { return b.throughGear(config, messages, batchSize) }})
		}
		b.compare("Go API, an echo in each gear type, "+sizes[size].name, len(messages), contenders...)
	}
}
