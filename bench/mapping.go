package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

const batchSize = 256

// mappingAPI compares a mapping gear, called through the Go API, with the same mapping in this process.
func (b *bench) mappingAPI() {
	for i, mapping := range mappings {
		for j, size := range sizes {
			if i > 0 && j > 1 {
				continue
			}
			messages := orders(size.bytes, b.count(size.count))
			samples := min(len(messages), 5000, max(100, (32<<20)/size.bytes))
			config := mappingGear(mapping.text)
			b.compare(fmt.Sprintf("Go API, %s mapping, %s", mapping.name, size.name), len(messages),
				contender{
					name: "in-process stream", peer: true,
					run:     func() trial { return inProcess(mapping.text, messages, 1) },
					latency: func() []time.Duration { return inProcessLatency(mapping.text, messages, samples) },
				},
				contender{name: "in-process stream, batches of 256", peer: true, run: func() trial { return inProcess(mapping.text, messages, batchSize) }},
				contender{
					name:    "gearbox, one message a call",
					run:     func() trial { return b.throughGear(config, messages, 1) },
					latency: func() []time.Duration { return b.gearLatency(config, messages, samples) },
				},
				contender{name: "gearbox, 256 messages a call", run: func() trial { return b.throughGear(config, messages, batchSize) }},
			)
		}
	}
}

func mappingGear(mapping string) supervisor.GearConfig {
	return supervisor.GearConfig{Name: "map", Type: "bento", Config: object{"bento": object{"pipeline": pipelineOf("mapping", mapping)}}}
}

func (b *bench) startGear(config supervisor.GearConfig, output *digest) *supervisor.Gear {
	gear := must(supervisor.NewGear(config, supervisor.Options{Engine: b.engine}, func(_ string, messages []proto.Message) error {
		for i := range messages {
			output.add(messages[i].Body)
		}
		return nil
	}))
	check(gear.Start(context.Background()))
	return gear
}

// throughGear leaves the worker's start out of the rate, but not out of the CPU time.
func (b *bench) throughGear(config supervisor.GearConfig, bodies [][]byte, perCall int) trial {
	var output digest
	cpu := cpuUsed()
	gear := b.startGear(config, &output)
	var pending sync.WaitGroup
	done := func(errs []error) {
		check(errors.Join(errs...))
		pending.Done()
	}
	start := time.Now()
	var messages []proto.Message
	for chunk := range slices.Chunk(bodies, perCall) {
		messages = messages[:0]
		for _, body := range chunk {
			messages = append(messages, proto.Message{Body: body})
		}
		pending.Add(1)
		gear.Submit(context.Background(), proto.PortIn, messages, done)
	}
	pending.Wait()
	wall := time.Since(start)
	check(errors.Join(gear.Drain(context.Background()), gear.Stop()))
	return trial{wall: wall, cpu: cpuUsed() - cpu, output: output.String()}
}

func (b *bench) gearLatency(config supervisor.GearConfig, bodies [][]byte, samples int) []time.Duration {
	var output digest
	gear := b.startGear(config, &output)
	defer func() {
		if check(gear.Stop()); config.Type != "bento" && output.count.Load() < uint64(samples) {
			panic("the echo lost messages")
		}
	}()
	return timeEach(samples, func(i int) {
		check(gear.Process(context.Background(), proto.PortIn, proto.Message{Body: bodies[i%len(bodies)]}))
	})
}

// memoryIO is the input and output of the in-process stream: the least that the engine allows.
type memoryIO struct {
	read   func() (service.MessageBatch, service.AckFunc, error)
	output *digest
}

func (memoryIO) Connect(context.Context) error { return nil }
func (memoryIO) Close(context.Context) error   { return nil }

func (m memoryIO) ReadBatch(context.Context) (service.MessageBatch, service.AckFunc, error) {
	return m.read()
}

func (m memoryIO) WriteBatch(_ context.Context, batch service.MessageBatch) error {
	for _, msg := range batch {
		m.output.add(must(msg.AsBytes()))
	}
	return nil
}

// stream has the engine's default threads, and an output that takes as many writes at once as it is given.
func (m memoryIO) stream(mapping string) *service.Stream {
	env := service.NewEnvironment()
	check(env.RegisterBatchInput("memory", service.NewConfigSpec(), func(*service.ParsedConfig, *service.Resources) (service.BatchInput, error) {
		return m, nil
	}))
	check(env.RegisterBatchOutput("memory", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			return m, service.BatchPolicy{}, 64, nil
		}))
	builder := env.NewStreamBuilder()
	check(builder.SetYAML(string(must(json.Marshal(object{
		"input": object{"memory": object{}}, "pipeline": pipelineOf("mapping", mapping), "output": object{"memory": object{}},
		"logger": object{"level": slog.LevelError.String()},
	})))))
	return must(builder.Build())
}

func inProcess(mapping string, bodies [][]byte, perBatch int) trial {
	var output digest
	var start time.Time
	var wall time.Duration
	var unacked atomic.Int64
	unacked.Store(int64(len(bodies)))
	stream := memoryIO{output: &output, read: func() (service.MessageBatch, service.AckFunc, error) {
		if start.IsZero() {
			start = time.Now()
		}
		if len(bodies) == 0 {
			return nil, nil, service.ErrEndOfInput
		}
		batch := make(service.MessageBatch, min(perBatch, len(bodies)))
		for i := range batch {
			batch[i] = service.NewMessage(bodies[i])
		}
		bodies = bodies[len(batch):]
		return batch, func(_ context.Context, nack error) error {
			if unacked.Add(-int64(len(batch))) == 0 {
				wall = time.Since(start)
			}
			return nack
		}, nil
	}}.stream(mapping)
	cpu := cpuUsed()
	check(stream.Run(context.Background()))
	return trial{wall: wall, cpu: cpuUsed() - cpu, output: output.String()}
}

func inProcessLatency(mapping string, bodies [][]byte, samples int) []time.Duration {
	next, acked, stopped := make(chan []byte), make(chan error), make(chan error)
	stream := memoryIO{output: new(digest), read: func() (service.MessageBatch, service.AckFunc, error) {
		body, open := <-next
		if !open {
			return nil, nil, service.ErrEndOfInput
		}
		return service.MessageBatch{service.NewMessage(body)}, func(_ context.Context, nack error) error {
			acked <- nack
			return nil
		}, nil
	}}.stream(mapping)
	go func() { stopped <- stream.Run(context.Background()) }()
	times := timeEach(samples, func(i int) {
		next <- bodies[i%len(bodies)]
		check(<-acked)
	})
	close(next)
	check(<-stopped)
	return times
}
