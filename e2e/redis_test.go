package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/supervisor"
)

const redisPassword = "hunter2hunter2"

// redisRig has a server that persists, and asks for a password.
type redisRig struct {
	*rig
	server *servers.Redis
}

func newRedisRig(t *testing.T) redisRig {
	needs(t, servers.RedisProgram)
	r := newRig(t)
	server, err := servers.StartRedis(servers.RedisOptions{Persists: true, Password: redisPassword})
	must(t, err)
	t.Cleanup(server.Close)
	return redisRig{rig: r, server: server}
}

// run starts a plain config in which @URL@ stands for the server.
func (r redisRig) run(config string) *process {
	return r.scenario(strings.ReplaceAll(config, "@URL@", r.server.URL)).start()
}

// number is the reply to a command, or 0 if there is none.
func (r redisRig) number(args ...any) int {
	n, _ := r.server.Client.Do(r.t.Context(), args...).Int()
	return n
}

func (r redisRig) do(args ...any) {
	r.t.Helper()
	must(r.t, r.server.Client.Do(r.t.Context(), args...).Err())
}

// counting returns the numbers from first up to end, as bodies.
func (redisRig) counting(first, end int) (bodies [][]byte) {
	for i := first; i < end; i++ {
		bodies = append(bodies, []byte(strconv.Itoa(i)))
	}
	return bodies
}

// each sends a command for each body.
func (r redisRig) each(command, key string, bodies [][]byte) {
	r.t.Helper()
	pipe := r.server.Client.Pipeline()
	for _, body := range bodies {
		pipe.Do(r.t.Context(), command, key, body)
	}
	_, err := pipe.Exec(r.t.Context())
	must(r.t, err)
}

func (r redisRig) awaitAcknowledged(stream string) {
	r.t.Helper()
	eventually(r.t, "all of "+stream+" to be acknowledged", func() bool {
		ctx := r.t.Context()
		groups, info := r.server.Client.XInfoGroups(ctx, stream).Val(), r.server.Client.XInfoStream(ctx, stream).Val()
		return len(groups) == 1 && info != nil && groups[0].Pending == 0 && groups[0].LastDeliveredID == info.LastGeneratedID
	})
}

func (r redisRig) awaitSubscriber(channel string) {
	r.t.Helper()
	eventually(r.t, "a subscriber", func() bool { return r.server.Client.PubSubNumSub(r.t.Context(), channel).Val()[channel] == 1 })
}

func (r redisRig) awaitOutage() {
	r.t.Helper()
	r.await("main", "to be unhealthy", func(g supervisor.GearStatus) bool { return !g.Healthy })
	r.wantNoPassword("the status", r.command("status", "--json").run(3).stdout.String())
}

func (r redisRig) wantNoPassword(what, text string) {
	r.t.Helper()
	if strings.Contains(text, redisPassword) {
		r.t.Errorf("%s has the password:\n%s", what, text)
	}
}

func (r redisRig) wantLines(what string, got []string, want [][]byte) {
	r.t.Helper()
	wantText(r.t, what, strings.Join(got, "\n"), string(bytes.Join(want, []byte("\n"))))
}

func TestRedisStreamsLoseNothingThroughKills(t *testing.T) {
	r := newRedisRig(t)
	const config = `
input: {redis_streams: {url: "@URL@", streams: [in], consumer_group: g, client_id: c}}
pipeline: {processors: [{mapping: 'root = content()'}]}
output:
  broker:
    outputs:
      - redis_streams: {url: "@URL@", stream: out}
      - redis_list: {url: "@URL@", key: list}
`
	const total, stages = 100_000, 4
	// Forbidding the push makes sure that each kill meets entries that are read and not written.
	midway := func(stage int) {
		written := r.number("xlen", "out")
		must(t, r.server.Fill("in", r.counting(stage*total/stages, (stage+1)*total/stages-100)))
		eventually(t, "some output", func() bool { return r.number("xlen", "out") > written })
		r.do("acl", "setuser", "default", "-rpush")
		must(t, r.server.Fill("in", r.counting((stage+1)*total/stages-100, (stage+1)*total/stages)))
		eventually(t, "pending entries", func() bool { return r.server.Client.XInfoGroups(t.Context(), "in").Val()[0].Pending > 0 })
	}
	resume := func() { r.do("acl", "setuser", "default", "+rpush") }

	run := r.run(config)
	midway(0)
	r.kill("main")
	resume()
	midway(1)
	run.signal(syscall.SIGKILL).wait(-1)
	resume()
	run = r.run(config)
	midway(2)
	r.server.Kill()
	must(t, r.server.Start()) // It forgets what was forbidden.
	must(t, r.server.Fill("in", r.counting(3*total/stages, total)))
	r.awaitAcknowledged("in")
	run.signal(syscall.SIGTERM).wait(0)

	entries, err := r.server.Bodies("out")
	must(t, err)
	for what, got := range map[string][]string{"the stream": entries, "the list": r.server.Client.LRange(t.Context(), "list", 0, -1).Val()} {
		slices.SortFunc(got, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
		r.wantLines(what, slices.Compact(got), r.counting(0, total))
	}
	if letters := r.letters(); len(letters) > 0 {
		t.Errorf("dead letters: %+v", letters[0])
	}
	r.wantNoPassword("the log", run.stderr.String())
}

func TestRedisOutageIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct{ config, result string }{
		"output":    {`output: {redis_list: {url: "@URL@", key: out}}`, "llen"},
		"processor": {`pipeline: {processors: [{redis: {url: "@URL@", command: sadd, args_mapping: 'root = ["out", content()]'}}]}`, "scard"},
		"cache": {`
cache_resources: [{label: c, redis: {url: "@URL@"}}]
pipeline: {processors: [{cache: {resource: c, operator: set, key: out, value: abc}}]}`, "strlen"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRedisRig(t)
			r.server.Kill()
			r.write("in", "a\nb\nc\n")
			run := r.run("supervise: {timeout: 2s}\ninput: {file: {paths: [in]}}\n" + c.config)
			r.awaitOutage()
			if gear := r.gear("main"); gear.Restarts > 0 {
				t.Errorf("it was taken for hung: %+v", gear)
			}
			must(t, r.server.Start())
			r.wantNoPassword("the log", run.wait(0).stderr.String())
			if got := r.number(c.result, "out"); got != 3 {
				t.Errorf("%s gives %d", c.result, got)
			}
		})
	}
}

func TestRedisInputsComeBackAfterAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		input string
		send  []any
	}{
		"streams": {`redis_streams: {url: "@URL@?read_timeout=1s", streams: [in]}`, []any{"xadd", "in", "*", "body", "hello"}},
		"list":    {`redis_list: {url: "@URL@?read_timeout=1s", key: in}`, []any{"rpush", "in", "hello"}},
		"pubsub":  {`redis_pubsub: {url: "@URL@?read_timeout=1s", channels: ["i*"], use_patterns: true}`, []any{"publish", "in", "hello"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRedisRig(t)
			run := r.run("supervise: {timeout: 2s}\ninput: {" + c.input + "}")
			gets := func(count int) {
				eventually(t, "a message", func() bool {
					r.do(c.send...)
					return strings.Count(run.stdout.String(), "hello") > count
				})
			}
			gets(0)
			r.server.Signal(syscall.SIGSTOP) // Its connections stay open.
			r.awaitOutage()
			r.server.Kill()
			must(t, r.server.Start())
			r.await("main", "to be healthy", func(g supervisor.GearStatus) bool { return g.Healthy && g.Restarts == 0 })
			gets(strings.Count(run.stdout.String(), "hello"))
			r.wantNoPassword("the log", run.signal(syscall.SIGTERM).wait(0).stderr.String())
		})
	}
}

func TestRedisFallbackGetsItsTurn(t *testing.T) {
	r := newRedisRig(t)
	r.server.Kill()
	r.write("in", "a\nb\n")
	r.run(`
input: {file: {paths: [in]}}
output: {fallback: [{redis_streams: {url: "@URL@", stream: out}}, {stdout: {}}]}`).wait(0).wantStdout("a\nb\n")
}

func TestRedisBadMessageFailsAlone(t *testing.T) {
	r := newRedisRig(t)
	r.do("set", "text", "")
	must(t, r.server.Fill("in", bytes.Fields([]byte("a text a"))))
	r.do("xadd", "in", "*", "other", "kept")
	must(t, r.server.Fill("in", bytes.Fields([]byte("a"))))
	run := r.run(`
input: {redis_streams: {url: "@URL@", streams: [in]}}
output: {redis_streams: {url: "@URL@", stream: '${! content() }'}}`)
	r.awaitAcknowledged("in")
	letters := fmt.Sprintf("%+v", r.letters())
	wantContains(t, "the letters", letters, "WRONGTYPE", `has no field "body"`, "other:kept")
	if got := r.number("xlen", "a"); got != 3 || len(r.letters()) != 2 {
		t.Errorf("%d were written, and the letters are %s", got, letters)
	}
	r.wantNoPassword("a letter or the log", letters+run.stderr.String())
}

func TestRedisPendingEntriesAreReadFirstAndRemovedOnesReported(t *testing.T) {
	r := newRedisRig(t)
	must(t, r.server.Fill("in", r.counting(0, 100)))
	r.do("xgroup", "create", "in", "g", 0)
	must(t, r.server.Client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{"in", ">"}, Count: 50, Block: -1}).Err())
	r.do("xtrim", "in", "maxlen", 98)
	run := r.run(`input: {redis_streams: {url: "@URL@", streams: [in], consumer_group: g, client_id: c}}`)
	r.awaitAcknowledged("in")
	run.signal(syscall.SIGTERM).wait(3).wantStderr("2 pending entries of stream in")
	r.wantLines("stdout", strings.Fields(run.stdout.String()), r.counting(2, 100))
}

func TestRedisSlowGearGetsEachEntryOnce(t *testing.T) {
	r := newRedisRig(t)
	must(t, r.server.Fill("in", r.counting(0, 40)))
	run := r.run(`
input: {redis_streams: {url: "@URL@?read_timeout=1s", streams: [in], timeout: 10ms, commit_period: 10ms}}
pipeline: {threads: 1, processors: [{sleep: {duration: '${! if content() == "3" { "3s" } else { "1ms" } }'}}]}`)
	r.awaitAcknowledged("in")
	r.wantLines("stdout", strings.Fields(run.signal(syscall.SIGTERM).wait(0).stdout.String()), r.counting(0, 40))
}

func TestRedisListIsPoppedNoFurtherThanNeededAndADrainLosesNone(t *testing.T) {
	r := newRedisRig(t)
	const total = 5000
	r.each("lpush", "in", r.counting(0, total))
	run := r.run(`
input: {redis_list: {url: "@URL@", key: in, command: brpop}}
pipeline: {threads: 1, processors: [{sleep: {duration: 10ms}}]}`)
	run.awaitStdout("\n20\n")
	if ahead := total - r.number("llen", "in") - strings.Count(run.stdout.String(), "\n"); ahead > 300 {
		t.Errorf("it has popped %d more than it has written", ahead)
	}
	written := strings.Fields(run.signal(syscall.SIGTERM).wait(0).stdout.String())
	left := r.server.Client.LRange(t.Context(), "in", 0, -1).Val()
	slices.Reverse(left)
	r.wantLines("stdout and the list", append(written, left...), r.counting(0, total))
}

func TestRedisDrainTakesInWhatWasPublished(t *testing.T) {
	r := newRedisRig(t)
	const total = 20_000
	run := r.run(`
input: {redis_pubsub: {url: "@URL@", channels: [other, in]}}
output: {redis_list: {url: "@URL@", key: out}}`)
	r.awaitSubscriber("in")
	r.do("acl", "setuser", "default", "-rpush") // So that they wait in the server and the socket.
	r.each("publish", "in", r.counting(0, total))
	run.signal(syscall.SIGTERM).awaitStderr("draining")
	r.do("acl", "setuser", "default", "+rpush")
	run.wait(0)
	r.wantLines("the list", r.server.Client.LRange(t.Context(), "out", 0, -1).Val(), r.counting(0, total))
}

func TestRedisPublishes(t *testing.T) {
	r := newRedisRig(t)
	subscriber := r.server.Client.Subscribe(t.Context(), "a b")
	defer subscriber.Close()
	r.awaitSubscriber("a b")
	r.write("in", "1\n2\n")
	r.run(`{input: {file: {paths: [in]}}, output: {redis_pubsub: {url: "@URL@", channel: a b}}}`).wait(0)
	for _, want := range []string{"1", "2"} {
		got, err := subscriber.ReceiveMessage(t.Context())
		must(t, err)
		wantText(t, "a message", got.Payload, want)
	}
}

func TestRedisSaysWhenItRepeatsACommand(t *testing.T) {
	r := newRedisRig(t)
	r.write("in", "a\n")
	run := r.run(`
input: {file: {paths: [in]}}
pipeline: {processors: [{redis: {url: "@URL@?read_timeout=1m", command: blpop, args_mapping: 'root = ["list", 0]'}}]}`)
	eventually(t, "the command", func() bool { return strings.Contains(r.server.Client.ClientList(t.Context()).Val(), "cmd=blpop") })
	r.do("client", "kill", "type", "normal")
	eventually(t, "a push", func() bool { return r.number("rpush", "list", "x") > 0 })
	run.wait(0).wantStdout(`["list","x"]` + "\n").wantStderr("may run them twice")
}

func TestRedisSubscriberNeedNotBeAllowedToPing(t *testing.T) {
	r := newRedisRig(t)
	r.do("acl", "setuser", "default", "-ping")
	run := r.run(`input: {redis_pubsub: {url: "@URL@?read_timeout=1s", channels: [in]}}`)
	eventually(t, "two pings", func() bool {
		denied := r.server.Client.ACLLog(t.Context(), 1).Val()
		return len(denied) == 1 && denied[0].Count >= 2
	})
	r.do("publish", "in", "hello")
	if log := run.signal(syscall.SIGTERM).wait(0).wantStdout("hello\n").stderr.String(); strings.Contains(log, "broken off") {
		t.Errorf("the log has:\n%s", log)
	}
}
