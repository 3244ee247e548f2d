package nats

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// testPatience only keeps a broken test from hanging.
const testPatience = 90 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testPatience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %.500v\nwant %.500v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func wantOutage(t *testing.T, err error, text string) {
	t.Helper()
	if !connector.IsOutage(err) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (%s), want an outage that says %q", err, markOf(err), text)
	}
}

// A rig is a server, and stands in for the gear of the components that it builds.
type rig struct {
	*servers.NATS
	t       *testing.T
	ctx     context.Context
	reading context.Context
	drain   context.CancelFunc

	mu         sync.Mutex
	passedOver []string
	kept       map[string][]byte
}

// newRig also makes the test parallel. GEARBOX_TEST_NATS may name another release's server.
func newRig(t *testing.T, options servers.NATSOptions) *rig {
	t.Parallel()
	options.Program = os.Getenv("GEARBOX_TEST_NATS")
	server, err := servers.StartNATS(options)
	must(t, err)
	t.Cleanup(server.Close)
	ctx, cancel := context.WithTimeout(context.Background(), testPatience)
	t.Cleanup(cancel)
	r := &rig{NATS: server, t: t, ctx: ctx, kept: map[string][]byte{}}
	r.reading, r.drain = context.WithCancel(context.Background())
	return r
}

func (r *rig) Reading() context.Context { return r.reading }
func (*rig) Hide(err error) error       { return err }
func (*rig) Logger() *service.Logger    { return service.MockResources().Logger() }

func (r *rig) PassOver(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.passedOver = append(r.passedOver, err.Error())
}

func (r *rig) Keep(key string, value []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept[key] = value
}

func (r *rig) Kept() map[string][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.kept)
}

func (r *rig) reports() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.passedOver, "\n")
}

func (r *rig) restart() {
	r.Kill()
	must(r.t, r.Start())
}

type closer interface{ Close(context.Context) error }

func construct[T any](spec *service.ConfigSpec, constructor func(*service.ParsedConfig, *connector.Host) (T, error), fields string) (component T, err error) {
	conf, err := spec.ParseYAML("{"+fields+"}", nil)
	if err != nil {
		return component, err
	}
	return constructor(conf, &connector.Host{Resources: service.MockResources()})
}

// build adds the server's URL to fields that have none.
func build[T closer](r *rig, spec *service.ConfigSpec, constructor func(*service.ParsedConfig, *connector.Host) (T, error), fields string) T {
	r.t.Helper()
	if !strings.Contains(fields, "urls:") {
		fields += ", urls: ['" + r.URL + "']"
	}
	component, err := construct(spec, constructor, fields)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, component.Close(r.ctx)) })
	return component
}

func (r *rig) coreReader(fields string) *coreReader {
	reader := build(r, coreInputSpec(), newCoreReader, fields).(*coreReader)
	reader.host = r
	return reader
}

func (r *rig) streamReader(fields string) *streamReader {
	reader := build(r, streamInputSpec(), newStreamReader, fields).(*streamReader)
	reader.host = r
	return reader
}

func (r *rig) coreWriter(fields string) connector.Writer {
	return build(r, outputSpec("", 64), newCoreWriter, fields)
}

func (r *rig) streamWriter(fields string) connector.Writer {
	return build(r, outputSpec("", 1024), newStreamWriter, fields)
}

func (r *rig) connect(reader connector.Reader) {
	r.t.Helper()
	eventually(r.t, "the input to connect", func() bool { return reader.Connect(r.ctx) == nil })
}

// read returns the bodies of so many messages, and connects again as the engine does. With settle they are settled.
func (r *rig) read(reader connector.Reader, count int, settle bool) (bodies []string) {
	r.t.Helper()
	for len(bodies) < count {
		read, err := reader.Read(r.ctx, count-len(bodies))
		if connector.IsOutage(err) {
			r.connect(reader)
			continue
		}
		must(r.t, err)
		for _, msg := range read.Batch {
			body, _ := msg.AsBytes()
			bodies = append(bodies, string(body))
		}
		if settle && read.Settle != nil {
			read.Settle(nil)
		}
	}
	return bodies
}

func (r *rig) wantRead(reader connector.Reader, first, last int) {
	r.t.Helper()
	want(r.t, "what was read", strings.Join(r.read(reader, last-first+1, true), " "), strings.Join(numbers(first, last), " "))
}

func (r *rig) fill(subject string, bodies ...string) {
	r.t.Helper()
	var all [][]byte
	for _, body := range bodies {
		all = append(all, []byte(body))
	}
	must(r.t, r.Fill(subject, all))
}

func (r *rig) stored(stream string) string {
	r.t.Helper()
	messages, err := r.Stored(stream)
	must(r.t, err)
	var bodies []string
	for _, msg := range messages {
		bodies = append(bodies, string(msg.Data()))
	}
	return strings.Join(bodies, " ")
}

func (r *rig) consumer(name string) *jetstream.ConsumerInfo {
	r.t.Helper()
	info, err := lookUp(r.ctx, r.JetStream, "s", name)
	must(r.t, err)
	return info
}

func numbers(first, last int) (all []string) {
	for n := first; n <= last; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return all
}

func batchOf(bodies ...string) (batch service.MessageBatch) {
	for _, body := range bodies {
		batch = append(batch, service.NewMessage([]byte(body)))
	}
	return batch
}

func marksOf(errs []error) string {
	var marks []string
	for _, err := range errs {
		marks = append(marks, markOf(err))
	}
	return strings.Join(marks, " ")
}

func metadataOf(msg *service.Message) map[string]any {
	all := map[string]any{}
	_ = msg.MetaWalkMut(func(key string, value any) error {
		all[key] = value
		return nil
	})
	return all
}
