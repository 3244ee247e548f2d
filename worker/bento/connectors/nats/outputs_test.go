package nats

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func inEachOutput(t *testing.T, config string, test func(t *testing.T, r *rig, writer func(fields string) connector.Writer)) {
	t.Parallel()
	for name, writer := range map[string]func(*rig, string) connector.Writer{"nats": (*rig).coreWriter, "nats_jetstream": (*rig).streamWriter} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers.NATSOptions{Config: config})
			must(t, r.CreateStream("s"))
			test(t, r, func(fields string) connector.Writer { return writer(r, fields) })
		})
	}
}

func TestOutputsSendHeadersAndMetadata(t *testing.T) {
	inEachOutput(t, "", func(t *testing.T, r *rig, writer func(string) connector.Writer) {
		w := writer(`subject: s, headers: {a_both: h, lower-case: '${! @z }', none: ''}, metadata: {include_prefixes: [a_]}`)
		batch := batchOf("b")
		for key, value := range map[string]any{"a_x": 5, "a_o": map[string]any{"k": 1}, "a_n": " l1\nl2 ", "z": 1, "a_both": "m", "a_ b": 1} {
			batch[0].MetaSetMut(key, value)
		}
		must(t, errors.Join(w.Write(r.ctx, batch)...))
		eventually(t, "the message", func() bool { return r.stored("s") == "b" })
		stored, err := r.Stored("s")
		must(t, err)
		want(t, "the headers", fmt.Sprintf("%q", stored[0].Headers()), `map["a_both":["h" "m"] "a_n":["l1 l2"] "a_o":["{\"k\":1}"] "a_x":["5"] "lower-case":["1"] "none":[""]]`)
	})
}

func TestBadMessageOrForbiddenSubjectFailsAlone(t *testing.T) {
	const config = "max_payload: 6000\nno_auth_user: u\nauthorization {users: [{user: u, password: p, permissions: {publish: {deny: [s.no]}}}]}"
	inEachOutput(t, config, func(t *testing.T, r *rig, writer func(string) connector.Writer) {
		w := writer(`subject: 's.${! content().string().trim("_") }'`)
		errs := w.Write(r.ctx, batchOf("1", "", "a b", "a\r\nPUB s 0", strings.Repeat("x", 5000), "2", "x"+strings.Repeat("_", 7000), "no", "3"))
		want(t, "the results", marksOf(errs), "done final final final final done final outage done")
		wantOutage(t, errs[7], "permissions")
		want(t, "the next write", marksOf(w.Write(r.ctx, batchOf("4"))), "")
		eventually(t, "the good ones", func() bool { return r.stored("s") == "1 2 3 4" })
	})
}

func TestOutputsReportAnOutageAndRecover(t *testing.T) {
	inEachOutput(t, "", func(t *testing.T, r *rig, writer func(string) connector.Writer) {
		connected, late := writer("subject: s"), writer("subject: s")
		must(t, connected.Ping(r.ctx))
		r.Kill()
		for _, w := range []connector.Writer{connected, late} {
			want(t, "a write", marksOf(w.Write(r.ctx, batchOf("lost", "lost"))), "outage outage")
			wantOutage(t, w.Ping(r.ctx), r.Address)
		}
		must(t, r.Start())
		for _, w := range []connector.Writer{connected, late} {
			eventually(t, "a write", func() bool { return w.Write(r.ctx, batchOf("1")) == nil })
		}
		eventually(t, "only what was written", func() bool { return r.stored("s") == "1 1" })
	})
}

func TestStreamOutputSortsTheStreamsRefusals(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	w := r.streamWriter("subject: s, max_in_flight: 3")
	for range 2 {
		errs := w.Write(r.ctx, batchOf("1", "2"))
		want(t, "with no stream", marksOf(errs), "outage outage")
		wantOutage(t, errs[1], `no stream takes subject "s"`)
	}
	_, err := r.JetStream.CreateStream(r.ctx, jetstream.StreamConfig{Name: "s", MaxMsgSize: 100, MaxMsgs: 4, Discard: jetstream.DiscardNew})
	must(t, err)
	_, err = r.Conn.Subscribe("s", func(msg *nats.Msg) { _ = msg.Respond([]byte("+ACK")) })
	must(t, errors.Join(err, r.Conn.Flush()))
	want(t, "the results", marksOf(w.Write(r.ctx, batchOf("1", strings.Repeat("x", 200), "2", "3", "4", "5", "6"))), "done final done done done outage outage")
	want(t, "what is stored", r.stored("s"), "1 2 3 4")
}

func TestBucketIsACache(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	cache := build(r, bucketSpec(), newBucket, "bucket: b")
	get := func(key string) string {
		value, err := cache.Get(r.ctx, key)
		return fmt.Sprint(string(value), " ", err)
	}
	for range 2 {
		_, err := cache.Get(r.ctx, "k")
		wantOutage(t, err, "")
		wantOutage(t, cache.Set(r.ctx, "k", nil, nil), "there is no bucket b")
		_, err = r.JetStream.CreateKeyValue(r.ctx, jetstream.KeyValueConfig{Bucket: "b", MaxValueSize: 200})
		must(t, err)
		want(t, "a miss", get("k"), " key does not exist")
		must(t, cache.Add(r.ctx, "k", []byte("v"), nil))
		want(t, "a second add", cache.Add(r.ctx, "k", []byte("w"), nil), service.ErrKeyAlreadyExists)
		want(t, "a hit", get("k"), "v <nil>")
		must(t, errors.Join(cache.Delete(r.ctx, "k"), cache.Delete(r.ctx, "never")))
		want(t, "a deleted key", get("k"), " key does not exist")
		must(t, errors.Join(cache.Add(r.ctx, "k", []byte("x"), nil), cache.Set(r.ctx, "k", []byte("y"), nil)))
		want(t, "bad keys and values", marksOf([]error{
			cache.Set(r.ctx, "a b", nil, nil), cache.Add(r.ctx, "*", nil, nil), cache.Delete(r.ctx, strings.Repeat("k", 5000)), cache.Set(r.ctx, "k", make([]byte, 300), nil),
		}), "final final final final")
		r.restart()
		eventually(t, "the value after a restart", func() bool { return get("k") == "y <nil>" })
		must(t, r.JetStream.DeleteKeyValue(r.ctx, "b"))
	}
}
