package main

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

func init() { systems["redis"] = (*bench).redis }

// redisHelping is how many messages a bare loop moves in a round trip.
const redisHelping = 512

// A redisServer stores nothing on disk. Trials read the stream "in" as the group "bench", or the key "queue", and write the key "out".
type redisServer struct {
	*servers.Redis
	ctx context.Context
}

func startRedis() redisServer {
	return redisServer{Redis: must(servers.StartRedis(servers.RedisOptions{})), ctx: context.Background()}
}

// reset undoes a trial.
func (s redisServer) reset() {
	check(s.Client.Del(s.ctx, "out", "queue").Err())
	check(s.Client.XGroupDestroy(s.ctx, "in", "bench").Err())
}

func (s redisServer) digestOfStream() string { return digestOfTexts(must(s.Bodies("out"))) }

func (s redisServer) digestOfList() string {
	return digestOfTexts(must(s.Client.LRange(s.ctx, "out", 0, -1).Result()))
}

func digestOfTexts(texts []string) string {
	var d digest
	for _, text := range texts {
		d.add([]byte(text))
	}
	return d.String()
}

// pipeline sends a command for each body, which is its last argument.
func (s redisServer) pipeline(bodies [][]byte, args ...any) {
	for some := range slices.Chunk(bodies, redisHelping) {
		pipe := s.Client.Pipeline()
		for _, body := range some {
			pipe.Do(s.ctx, append(slices.Clip(args), body)...)
		}
		must(pipe.Exec(s.ctx))
	}
}

func (s redisServer) push(key string, bodies [][]byte) {
	for some := range slices.Chunk(bodies, redisHelping) {
		values := make([]any, len(some))
		for i, body := range some {
			values[i] = body
		}
		check(s.Client.RPush(s.ctx, key, values...).Err())
	}
}

func (s redisServer) readStream(count int) {
	check(s.Client.XGroupCreate(s.ctx, "in", "bench", "0").Err())
	for count > 0 {
		var ids []string
		for _, entry := range must(s.Client.XReadGroup(s.ctx, &redis.XReadGroupArgs{Group: "bench", Streams: []string{"in", ">"}, Count: redisHelping}).Result())[0].Messages {
			ids = append(ids, entry.ID)
		}
		check(s.Client.XAck(s.ctx, "in", "bench", ids...).Err())
		count -= len(ids)
	}
}

// listen subscribes to "out". Its result waits for so many messages, and sums them up.
func (s redisServer) listen(count int) func() string {
	subscriber, heard := s.Client.Subscribe(s.ctx, "out"), make(chan string)
	must(subscriber.Receive(s.ctx))
	go func() {
		defer subscriber.Close()
		var d digest
		for range count {
			d.add([]byte(must(subscriber.ReceiveTimeout(s.ctx, 10*time.Second)).(*redis.Message).Payload))
		}
		heard <- d.String()
	}()
	return func() string { return <-heard }
}

// publishOnceHeard waits for a subscriber.
func (s redisServer) publishOnceHeard(channel string, bodies [][]byte) {
	for must(s.Client.PubSubNumSub(s.ctx, channel).Result())[channel] == 0 {
		time.Sleep(time.Millisecond)
	}
	s.pipeline(bodies, "publish", channel)
}

func (b *bench) redis() {
	if _, err := exec.LookPath(servers.RedisProgram); err != nil {
		fmt.Printf("\nRedis: left out, as it needs %s\n", servers.RedisProgram)
		return
	}
	s := startRedis()
	defer s.Close()
	check(s.Client.ConfigSet(s.ctx, "client-output-buffer-limit", "pubsub 0 0 0").Err()) // Or it drops a subscriber that is slower than the publisher.
	messages := orders(sizes[0].bytes, b.count(sizes[0].count/2))
	count := len(messages)
	check(s.Fill("in", messages))
	file := b.fileConfig(b.writeLines("in", messages), pipelineOf("mapping", mappings[0].text))

	with := func(section, kind string, fields object) object {
		config := maps.Clone(file)
		fields["url"], config[section] = s.URL, object{kind: fields}
		return config
	}
	lookup := maps.Clone(file)
	lookup["pipeline"] = pipelineOf("branch", object{
		"processors": []any{object{"redis": object{"url": s.URL, "command": "sismember", "args_mapping": `root = ["out", this.card]`}}},
		"result_map": "root.known = this",
	})
	cached := maps.Clone(file)
	cached["cache_resources"] = []any{object{"label": "c", "redis": object{"url": s.URL}}}
	cached["pipeline"] = pipelineOf("cache", object{"resource": "c", "operator": "set", "key": "out", "value": "${! this.card }"})

	nothing := func() {}
	reads := func(argv []string) trial { return b.untilLines(count, argv) }
	ends := func(argv []string) trial { return b.program("", argv...)() }
	writes := func(sum func() func() string) func([]string) trial {
		return func(argv []string) trial {
			output := sum()
			t := ends(argv)
			t.output = output()
			return t
		}
	}
	for _, c := range []struct {
		name    string
		config  object
		prepare func()
		run     func(argv []string) trial
		bare    func()
	}{
		{"Redis streams to file", with("input", "redis_streams", object{"streams": []string{"in"}, "consumer_group": "bench"}),
			nothing, reads, func() { s.readStream(count) }},
		{"file to Redis streams", with("output", "redis_streams", object{"stream": "out"}),
			nothing, writes(func() func() string { return s.digestOfStream }), func() { s.pipeline(messages, "xadd", "out", "*", "body") }},
		{"Redis list to file", with("input", "redis_list", object{"key": "queue"}),
			func() { s.push("queue", messages) }, reads, func() {
				for left := count; left > 0; {
					left -= len(must(s.Client.LPopCount(s.ctx, "queue", redisHelping).Result()))
				}
			}},
		{"file to Redis list", with("output", "redis_list", object{"key": "out"}),
			nothing, writes(func() func() string { return s.digestOfList }), func() { s.push("out", messages) }},
		{"Redis pub/sub to file", with("input", "redis_pubsub", object{"channels": []string{"queue"}}),
			nothing, func(argv []string) trial {
				// A subscriber may miss some, so there are more than it has to write, and what it wrote is not compared.
				var publisher sync.WaitGroup
				publisher.Go(func() { s.publishOnceHeard("queue", slices.Concat(messages, messages[:count/10])) })
				t := reads(argv)
				publisher.Wait()
				return trial{wall: t.wall, cpu: t.cpu}
			}, func() { s.publishAndListen(messages) }},
		{"file to Redis pub/sub", with("output", "redis_pubsub", object{"channel": "out"}),
			nothing, writes(func() func() string { return s.listen(count) }), func() { s.publishAndListen(messages) }},
		{"the redis processor, in a branch", lookup, nothing, ends, func() { s.pipeline(messages, "sismember", "out") }},
		{"the redis cache, set", cached, nothing, ends, func() {
			for _, body := range messages {
				check(s.Client.Set(s.ctx, "out", body, 0).Err())
			}
		}},
	} {
		b.compareConnector(connectorCase{
			name: c.name + ", 100 B", messages: count, config: c.config,
			run: func(argv []string) trial {
				s.reset()
				c.prepare()
				return c.run(argv)
			},
			bare: func() trial {
				s.reset()
				c.prepare()
				start := time.Now()
				c.bare()
				return trial{wall: time.Since(start)}
			},
		})
	}
}

func (s redisServer) publishAndListen(bodies [][]byte) {
	heard := s.listen(len(bodies))
	s.pipeline(bodies, "publish", "out")
	heard()
}
