package redis

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func start(t *testing.T, flags ...string) *servers.Redis {
	t.Helper()
	if _, err := exec.LookPath(servers.RedisProgram); err != nil && os.Getenv("CI") == "" {
		t.Skipf("this test needs %s", servers.RedisProgram)
	}
	server, err := servers.StartRedis(servers.RedisOptions{Flags: flags})
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

func freePort(t *testing.T) string {
	address, err := servers.FreeAddress()
	must(t, err)
	return strings.TrimPrefix(address, "127.0.0.1:")
}

func build[T interface{ Close(context.Context) error }](t *testing.T, spec *service.ConfigSpec,
	construct func(*service.ParsedConfig, *connector.Host) (T, error), config string, values ...any,
) T {
	t.Helper()
	conf, err := spec.ParseYAML(fmt.Sprintf(config, values...), nil)
	must(t, err)
	built, err := construct(conf, &connector.Host{Resources: service.MockResources()})
	must(t, err)
	t.Cleanup(func() { _ = built.Close(context.Background()) })
	return built
}

func batchOf(bodies ...string) (batch service.MessageBatch) {
	for _, body := range bodies {
		batch = append(batch, service.NewMessage([]byte(body)))
	}
	return batch
}

func bodyOf(msg *service.Message) string {
	body, _ := msg.AsBytes()
	return string(body)
}

// next returns the first read that has messages.
func next(t *testing.T, r connector.Reader) (read connector.Messages) {
	t.Helper()
	eventually(t, "a message", func() bool {
		var err error
		read, err = r.Read(t.Context(), 512)
		must(t, err)
		return len(read.Batch) > 0
	})
	return read
}

func awaitPending(t *testing.T, server *servers.Redis, count int64) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " entries to be pending"), func() bool {
		pending, err := server.Client.XPending(t.Context(), "s", "").Result()
		return err == nil && pending.Count == count
	})
}

// The expected values are those of Bento.
func TestStreamEntriesHaveTheirFields(t *testing.T) {
	server := start(t)
	w := build(t, streamsOutputSpec(), newStreamsWriter, `{url: %q, stream: s, body_key: b, metadata: {exclude_prefixes: [x]}}`, server.URL)
	batch := batchOf("\xff\r\n")
	for key, value := range map[string]any{"b": "hidden", "x1": 1, "yes": true, "none": nil, "big": 1e21, "at": time.Unix(0, 0).UTC(), "doc": []any{"a"}} {
		batch[0].MetaSetMut(key, value)
	}
	must(t, errors.Join(w.Write(t.Context(), batch)...))
	id := server.Client.XRange(t.Context(), "s", "-", "+").Val()[0].ID

	r := build(t, streamsInputSpec(), newStreamsReader, `{url: %q, streams: [other, s], body_key: b}`, server.URL)
	must(t, r.Connect(t.Context()))
	msg, meta := next(t, r).Batch[0], map[string]any{}
	must(t, msg.MetaWalkMut(func(key string, value any) error { meta[key] = value; return nil }))
	want := map[string]any{"redis_stream": id, "yes": "1", "none": "", "big": "1000000000000000000000", "at": "1970-01-01T00:00:00Z", "doc": `["a"]`}
	if bodyOf(msg) != "\xff\r\n" || fmt.Sprintf("%q", meta) != fmt.Sprintf("%q", want) {
		t.Errorf("got %q with %q", bodyOf(msg), meta)
	}
}

func TestANewGroupStartsWhereItIsTold(t *testing.T) {
	server := start(t)
	r := build(t, streamsInputSpec(), newStreamsReader, `{url: %q, streams: [s], create_streams: false, start_from_oldest: false}`, server.URL)
	if err := r.Connect(t.Context()); !connector.IsOutage(err) {
		t.Fatalf("with no stream: %v", err)
	}
	must(t, server.Fill("s", [][]byte{[]byte("old")}))
	must(t, r.Connect(t.Context()))
	must(t, server.Fill("s", [][]byte{[]byte("new")}))
	if got := bodyOf(next(t, r).Batch[0]); got != "new" {
		t.Errorf("got %q", got)
	}
}

func TestOnlyWhatIsRefusedIsReadAgain(t *testing.T) {
	server := start(t)
	must(t, server.Fill("s", bytes.Fields([]byte("held done refused"))))
	r := build(t, streamsInputSpec(), newStreamsReader, `{url: %q, streams: [s], limit: 1, timeout: 10ms}`, server.URL)
	must(t, r.Connect(t.Context()))
	held := next(t, r)
	next(t, r).Settle(nil)
	next(t, r).Settle([]bool{true})
	again := next(t, r)
	if got := bodyOf(again.Batch[0]); got != "refused" {
		t.Fatalf("got %q", got)
	}
	awaitPending(t, server, 2)
	held.Settle(nil)
	again.Settle(nil)
	awaitPending(t, server, 0)
}

func TestAReadIsBoundedWhenEntriesGrowAtOnce(t *testing.T) {
	server := start(t)
	bodies := append(slices.Repeat([][]byte{{'x'}}, 500), slices.Repeat([][]byte{make([]byte, 1<<20)}, 40)...)
	bodies = append(bodies, make([]byte, longestReply+1))
	must(t, server.Fill("s", bodies))
	r := build(t, streamsInputSpec(), newStreamsReader, `{url: %q, streams: [s]}`, server.URL)
	must(t, r.Connect(t.Context()))
	var ids []string
	for len(ids) < len(bodies) {
		read, size := next(t, r), 0
		for _, msg := range read.Batch {
			id, _ := msg.MetaGet("redis_stream")
			ids, size = append(ids, id), size+len(bodyOf(msg))
		}
		if len(read.Batch) > 1 && size > longestReply {
			t.Fatalf("a read has %d bytes", size)
		}
		read.Settle(nil)
	}
	for i, entry := range server.Client.XRange(t.Context(), "s", "-", "+").Val() {
		if entry.ID != ids[i] {
			t.Fatalf("message %d is entry %s, want %s", i, ids[i], entry.ID)
		}
	}
	awaitPending(t, server, 0)
}

func TestAWriteIsAnOutageUnlessItsMessageIsToBlame(t *testing.T) {
	server := start(t)
	ctx := t.Context()
	must(t, server.Client.Set(ctx, "text", "", 0).Err())
	write := func(url, key string) []error {
		return build(t, listOutputSpec(), newListWriter, `{url: %q, key: %q}`, url, key).Write(ctx, batchOf("a", "text", "b"))
	}
	const chosen = "${! content() }"
	if errs := write(server.URL, chosen); errs[0] != nil || errs[1] == nil || connector.IsOutage(errs[1]) || errs[2] != nil {
		t.Errorf("with one key of the wrong type: %v", errs)
	}
	wantOutage := func(what string, errs []error) {
		if errs == nil || slices.ContainsFunc(errs, func(err error) bool { return !connector.IsOutage(err) }) {
			t.Errorf("%s: %v", what, errs)
		}
	}
	wantOutage("with the only key of the wrong type", write(server.URL, "text"))
	wantOutage("with no such database", write(server.URL+"/99", chosen))
	wantOutage("with a wrong login", write("redis://nobody:wrong@"+server.Address, chosen))
	must(t, server.Client.ConfigSet(ctx, "maxmemory", "1").Err())
	wantOutage("with no memory", write(server.URL, chosen))
}

func TestTheCache(t *testing.T) {
	server := start(t)
	ctx := t.Context()
	c := build(t, cacheSpec(), newCache, `{url: %q, prefix: p, default_ttl: 1h}`, server.URL)
	if _, err := c.Get(ctx, "k"); !errors.Is(err, service.ErrKeyNotFound) {
		t.Errorf("a miss: %v", err)
	}
	must(t, c.Add(ctx, "k", []byte("first"), nil))
	if err := c.Add(ctx, "k", nil, nil); !errors.Is(err, service.ErrKeyAlreadyExists) {
		t.Errorf("a second add: %v", err)
	}
	if got, err := c.Get(ctx, "k"); string(got) != "first" || server.Client.TTL(ctx, "pk").Val() < 50*time.Minute {
		t.Errorf("got %q, %v, for %v", got, err, server.Client.TTL(ctx, "pk"))
	}
	must(t, c.Set(ctx, "k", nil, new(time.Duration)))
	if got, err := c.Get(ctx, "k"); len(got) > 0 || err != nil || server.Client.TTL(ctx, "pk").Val() != -1 {
		t.Errorf("got %q, %v, for %v", got, err, server.Client.TTL(ctx, "pk"))
	}
	must(t, c.Delete(ctx, "k"))
	if keys := server.Client.Keys(ctx, "*").Val(); len(keys) > 0 {
		t.Errorf("left: %q", keys)
	}
}

func TestEachMessageGetsItsOwnReply(t *testing.T) {
	p := build(t, processorSpec(), newProcessor, `{url: %q, command: '${! this.0 }', args_mapping: 'root = this.slice(1)'}`, start(t).URL)
	cases := [][2]string{
		{`["incrby","n",5]`, `5`}, {`["get","n"]`, `"5"`}, {`["get","none"]`, `redis: nil`}, {`["lpop","n"]`, `WRONGTYPE`},
		{`["hset","h","a",true,"b",1.0]`, `2`}, {`["hmget","h","a","b","c"]`, `["1","1",null]`}, {`["hgetall","h"]`, `{"a":"1","b":"1"}`},
		{`["set","k",{}]`, `args_mapping gave an array or an object`}, {`["subscribe","a","b"]`, `command subscribe would`},
		{`["client","REPLY","off"]`, `command client would`}, {`["zincrby","z",1.5,"m"]`, `1.5`}, {`not JSON`, `command: `}, {`["incr","n"]`, `6`},
	}
	var batch service.MessageBatch
	for _, c := range cases {
		batch = append(batch, batchOf(c[0])...)
	}
	p.Process(t.Context(), batch)
	for i, c := range cases {
		if got, err := bodyOf(batch[i]), batch[i].GetError(); err == nil && got != c[1] || err != nil && (got != c[0] || !strings.HasPrefix(err.Error(), c[1])) {
			t.Errorf("%s gave %s, %v", c[0], got, err)
		}
	}
}

func TestACommandThatNeverEndsFailsAlone(t *testing.T) {
	p := build(t, processorSpec(), newProcessor, `{url: "%s?read_timeout=300ms", command: x, retries: 0}`, start(t).URL).(*processor)
	batch := batchOf("", "", "")
	calls := []call{{msg: batch[0], args: []any{"incr", "n"}}, {msg: batch[1], args: []any{"blpop", "none", 0}}, {msg: batch[2], args: []any{"incr", "m"}}}
	eventually(t, "the calls to end", func() bool {
		calls, _ = p.attempt(t.Context(), calls)
		return len(calls) == 0
	})
	if batch[0].GetError() != nil || batch[1].GetError() == nil || batch[2].GetError() != nil {
		t.Errorf("the errors are %v; %v; %v", batch[0].GetError(), batch[1].GetError(), batch[2].GetError())
	}
}

// cutter passes traffic on to a server, but hangs up in place of the first reply to a push.
func cutter(t *testing.T, server string) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	var hasCut atomic.Bool
	relay := func(front net.Conn) {
		defer front.Close()
		back, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		defer back.Close()
		var cuts atomic.Bool
		go func() {
			_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
				cuts.Store(bytes.Contains(p, []byte("\r\nrpush\r\n")) && !hasCut.Swap(true))
				return back.Write(p)
			}), front)
		}()
		_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
			if cuts.Load() {
				return 0, io.EOF
			}
			return front.Write(p)
		}), back)
	}
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			go relay(front)
		}
	}()
	return listener.Addr().String()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// startCluster shares the slots among so many nodes.
func startCluster(t *testing.T, size int, flags ...string) (nodes []*servers.Redis) {
	const slots = 16384
	for i := range size {
		bus := freePort(t)
		node := start(t, append([]string{"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-announce-ip", "127.0.0.1"}, flags...)...)
		nodes = append(nodes, node)
		must(t, node.Client.Do(t.Context(), "cluster", "addslotsrange", i*slots/size, (i+1)*slots/size-1).Err())
		if i > 0 {
			must(t, nodes[0].Client.Do(t.Context(), "cluster", "meet", "127.0.0.1", node.Port(), bus).Err())
		}
	}
	for _, node := range nodes {
		eventually(t, "the cluster", func() bool { return strings.Contains(node.Client.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	}
	return nodes
}

func TestTheLibraryRepeatsNothingWhoseReplyWasLost(t *testing.T) {
	for _, kind := range []string{"simple", "cluster"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			var server *servers.Redis
			if kind == "cluster" {
				server = startCluster(t, 1)[0]
			} else {
				server = start(t)
			}
			address := cutter(t, server.Address)
			must(t, server.Client.ConfigSet(t.Context(), "cluster-announce-port", strings.TrimPrefix(address, "127.0.0.1:")).Err())
			w := build(t, listOutputSpec(), newListWriter, `{url: "redis://%s", kind: %s, key: l}`, address, kind)
			errs := w.Write(t.Context(), batchOf("a"))
			if pushed := server.Client.LLen(t.Context(), "l").Val(); errs == nil || !connector.IsOutage(errs[0]) || pushed != 1 {
				t.Errorf("it was pushed %d times, with %v", pushed, errs)
			}
		})
	}
}

// roundTrip writes to streams that lie in different slots, and reads each.
func roundTrip(t *testing.T, where string) {
	t.Helper()
	names := []string{"a", "b", "c"}
	w := build(t, streamsOutputSpec(), newStreamsWriter, `{%s, stream: '${! content() }'}`, where)
	must(t, w.Ping(t.Context()))
	must(t, errors.Join(w.Write(t.Context(), batchOf(names...))...))
	for _, name := range names {
		r := build(t, streamsInputSpec(), newStreamsReader, `{%s, streams: [%s]}`, where, name)
		must(t, r.Connect(t.Context()))
		read := next(t, r)
		if len(read.Batch) != 1 || bodyOf(read.Batch[0]) != name {
			t.Errorf("stream %s gave %d messages, the first %q", name, len(read.Batch), bodyOf(read.Batch[0]))
		}
		read.Settle(nil)
		must(t, r.Close(t.Context()))
	}
}

func TestACluster(t *testing.T) {
	t.Parallel()
	roundTrip(t, fmt.Sprintf("url: %q, kind: cluster", startCluster(t, 2)[0].URL))
}

func TestSentinels(t *testing.T) {
	t.Parallel()
	server := start(t)
	sentinel, err := servers.New()
	must(t, err)
	t.Cleanup(sentinel.Close)
	config := filepath.Join(sentinel.Dir, "sentinel.conf")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "bind 127.0.0.1\nport %s\nsentinel monitor m 127.0.0.1 %s 1\n", sentinel.Port(), server.Port()), 0o600))
	probe := goredis.NewClient(&goredis.Options{Addr: sentinel.Address})
	defer probe.Close()
	sentinel.Command = func() *exec.Cmd { return exec.Command(servers.RedisProgram, config, "--sentinel") }
	sentinel.Ready = func() error { return probe.Ping(t.Context()).Err() }
	must(t, sentinel.Start())
	roundTrip(t, fmt.Sprintf("url: 'redis://%s', kind: failover, master: m", sentinel.Address))
}

func TestTLS(t *testing.T) {
	t.Parallel()
	lender := httptest.NewTLSServer(nil) // For its certificate, which names loopback.
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	must(t, err)
	path, port := filepath.Join(t.TempDir(), "server.pem"), freePort(t)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	must(t, os.WriteFile(path, both, 0o600))
	start(t, "--tls-port", port, "--tls-cert-file", path, "--tls-key-file", path, "--tls-auth-clients", "no")
	roundTrip(t, fmt.Sprintf("url: 'redis://127.0.0.1:%s', tls: {enabled: true, root_cas_file: %q}", port, path))

	err = build(t, listOutputSpec(), newListWriter, `{url: "rediss://127.0.0.1:%s", key: l}`, port).Ping(t.Context())
	if !errors.As(err, new(x509.UnknownAuthorityError)) {
		t.Errorf("with no root for it: %v", err)
	}
}

func TestAUserNeedNotBeAllowedToPing(t *testing.T) {
	server := start(t)
	ctx, url := t.Context(), "redis://u:p@"+server.Address
	must(t, server.Client.Do(ctx, "acl", "setuser", "u", "on", ">p", "~*", "&*", "+rpush", "+incr", "+subscribe").Err())
	if err := build(t, listOutputSpec(), newListWriter, `{url: %q, key: l}`, url).Ping(ctx); err != nil {
		t.Errorf("an output is not ready: %v", err)
	}
	must(t, server.Client.Set(ctx, "text", "a", 0).Err())
	p := build(t, processorSpec(), newProcessor, `{url: %q, command: incr}`, url).(*processor)
	if _, outage := p.attempt(ctx, []call{{msg: batchOf("")[0], args: []any{"incr", "text"}}}); outage != nil {
		t.Errorf("a bad message is waited for: %v", outage)
	}
}
