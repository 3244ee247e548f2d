package kafka

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// patience only keeps a broken test from hanging.
const patience = 90 * time.Second

// A rig has a cluster in this process, whose answers a test can change.
type rig struct {
	*kfake.Cluster
	t      *testing.T
	ctx    context.Context
	broker *servers.Kafka
}

// newRig makes the topic t, and also makes the test parallel.
func newRig(t *testing.T, partitions int32, options ...kfake.Opt) *rig {
	t.Parallel()
	cluster, err := kfake.NewCluster(append(options, kfake.SeedTopics(partitions, "t"))...)
	must(t, err)
	t.Cleanup(cluster.Close)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return &rig{Cluster: cluster, t: t, ctx: ctx, broker: &servers.Kafka{Process: &servers.Process{Address: cluster.ListenAddrs()[0]}}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for ; !holds(); time.Sleep(5 * time.Millisecond) {
		if r.ctx.Err() != nil {
			r.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// anyHost is that of an input which never runs.
var anyHost = sync.OnceValue(func() (host *connector.Host) {
	connector.RegisterInput("host", service.NewConfigSpec(), connector.Traits{}, func(_ *service.ParsedConfig, h *connector.Host) (connector.Reader, error) {
		host = h
		return nil, errors.New("only its host is wanted")
	})
	conf, _ := service.NewConfigSpec().Field(service.NewInputField("in")).ParseYAML("in: {host: {}}", nil)
	_, _ = conf.FieldInput("in")
	return host
})

func build[T any](kind, address, config string, classic, franz *service.ConfigSpec, construct [2]func(*service.ParsedConfig, *connector.Host) (T, error)) (made T, err error) {
	spec, brokers, which := classic, "addresses", 0
	if kind == "kafka_franz" {
		spec, brokers, which = franz, "seed_brokers", 1
	}
	conf, err := spec.ParseYAML("{"+brokers+": ['"+address+"'], "+config+"}", nil)
	if err != nil {
		return made, err
	}
	return construct[which](conf, anyHost())
}

func buildReader(kind, address, config string) (connector.Reader, error) {
	return build(kind, address, config, classicInputSpec(), franzInputSpec(),
		[2]func(*service.ParsedConfig, *connector.Host) (connector.Reader, error){readerOf(classicInput), readerOf(franzInput)})
}

func buildWriter(kind, address, config string) (connector.Writer, error) {
	return build(kind, address, config, classicOutputSpec(), franzOutputSpec(),
		[2]func(*service.ParsedConfig, *connector.Host) (connector.Writer, error){writerOf(classicOutput), writerOf(franzOutput)})
}

func eachKind(t *testing.T, test func(t *testing.T, kind string)) {
	t.Parallel()
	for _, kind := range []string{"kafka", "kafka_franz"} {
		t.Run(kind, func(t *testing.T) { test(t, kind) })
	}
}

// An input is a reader that is closed once, at the latest with its test.
type input struct {
	connector.Reader
	*rig
	close func()
}

func (r *rig) unconnected(kind, config string) input {
	r.t.Helper()
	reader, err := buildReader(kind, r.broker.Address, config)
	must(r.t, err)
	in := input{reader, r, sync.OnceFunc(func() { must(r.t, reader.Close(context.Background())) })}
	r.t.Cleanup(in.close)
	return in
}

func (r *rig) input(kind, config string) input {
	r.t.Helper()
	in := r.unconnected(kind, config)
	must(r.t, in.Connect(r.ctx))
	return in
}

func (in input) read(most int) connector.Messages {
	in.t.Helper()
	read, err := in.Read(in.ctx, most)
	for connector.IsOutage(err) {
		read, err = in.Read(in.ctx, most)
	}
	must(in.t, err)
	return read
}

// want reads and settles as many messages as it is given.
func (in input) want(bodies string) {
	in.t.Helper()
	var got []string
	for range strings.Fields(bodies) {
		read := in.read(1)
		got = append(got, bodiesOf(read.Batch))
		read.Settle(nil)
	}
	if strings.Join(got, " ") != bodies {
		in.t.Fatalf("it read %v, want %s", got, bodies)
	}
}

func bodiesOf(batch service.MessageBatch) string {
	var bodies []string
	for _, msg := range batch {
		body, _ := msg.AsBytes()
		bodies = append(bodies, string(body))
	}
	return strings.Join(bodies, " ")
}

func (r *rig) output(kind, config string) connector.Writer {
	r.t.Helper()
	w, err := buildWriter(kind, r.broker.Address, config)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, w.Close(context.Background())) })
	return w
}

func (r *rig) write(w connector.Writer, batch service.MessageBatch) {
	r.t.Helper()
	must(r.t, errors.Join(w.Write(r.ctx, batch)...))
}

func batchOf(bodies ...string) (batch service.MessageBatch) {
	for _, body := range bodies {
		batch = append(batch, service.NewMessage([]byte(body)))
	}
	return batch
}

func counted(prefix string, count int) (texts []string) {
	for n := range count {
		texts = append(texts, prefix+strconv.Itoa(n+1))
	}
	return texts
}

func (r *rig) produce(partition int32, bodies string) {
	r.t.Helper()
	var records []*kgo.Record
	for body := range strings.FieldsSeq(bodies) {
		records = append(records, &kgo.Record{Topic: "t", Partition: partition, Value: []byte(body)})
	}
	must(r.t, r.broker.Produce(r.ctx, records...))
}

func (r *rig) records() []*kgo.Record {
	r.t.Helper()
	records, err := r.broker.Records(r.ctx, "t")
	must(r.t, err)
	return records
}

func (r *rig) wantStored(bodies ...string) {
	r.t.Helper()
	var got []string
	for _, record := range r.records() {
		got = append(got, string(record.Value))
	}
	if strings.Join(got, " ") != strings.Join(bodies, " ") {
		r.t.Fatalf("the topic has %.20q, want %.20q", got, bodies)
	}
}

func (r *rig) committed() map[int32]int64 {
	r.t.Helper()
	offsets, err := r.broker.Committed(r.ctx, "g", "t")
	must(r.t, err)
	return offsets
}
