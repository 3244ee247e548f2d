package bento_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

func TestGearRoutesToPortsByItsPlugin(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
gears:
  - name: priority-router
    type: bento
    ports: {inputs: [in], outputs: [high, low]}
    config:
      bento:
        pipeline: {processors: [{mapping: 'root = this; root.text = "a;b"'}]}
        output:
          switch:
            cases:
              - {check: this.n < 2, output: {flux_out_priority_router: {name: high}}}
              - {check: this.n >= 2, output: {flux_out_priority_router: {name: low}}}
`).host()
	r.pass(numbered(`{"n":%d}`, 200)...)
	want := numbered(`{"n":%d,"text":"a;b"}`, 200)
	same(t, "high", r.bodies("high"), want[:2]...)
	same(t, "low", r.bodies("low"), want[2:]...)
}

func TestGearMergesItsInputPorts(t *testing.T) {
	const tagged = `{flux_in_g: {name: sys}, processors: [{mapping: root = content().uppercase()}]}`
	each(t, map[string]struct{ input, sys string }{
		"by itself":     {"", "sys:b"},
		"manual broker": {"input: {broker: {inputs: [{flux_in_g: {name: app}}, " + tagged + "]}}", "sys:B"},
		"one named":     {"input: " + tagged, "sys:B"},
		"by a resource": {"input: {resource: r}\ninput_resources: [{label: r, " + tagged[1:] + "]", "sys:B"},
	}, func(t *testing.T, c struct{ input, sys string }) {
		r := newRig(t, `
ports: {inputs: [app, sys], outputs: [out]}
pipeline: {processors: [{mapping: 'root = @flux_port + ":" + content().string()'}]}
`+c.input).host()
		must(t, r.gear.Process(r.ctx, "app", proto.Message{Body: []byte("a")}))
		must(t, r.gear.Process(r.ctx, "sys", proto.Message{Body: []byte("b")}))
		same(t, "out", r.bodies("out"), "app:a", c.sys)
		must(t, r.gear.Drain(r.ctx))
	})
}

func TestGearEndsWhenAllThatItsInputReadsHasEnded(t *testing.T) {
	const own = `{generate: {count: 1, interval: "", mapping: 'root = "own"'}}`
	each(t, map[string]string{
		"broker":     "{broker: {inputs: [{stdin: {}}, " + own + "]}}",
		"sequence":   "{sequence: {inputs: [{stdin: {}}, " + own + "]}}",
		"batched":    "{batched: {policy: {count: 5, period: 20ms}, child: {broker: {inputs: [" + own + ", {stdin: {}}]}}}}",
		"stdin only": `{broker: {inputs: [{stdin: {}, processors: [{insert_part: {content: own}}]}]}}`,
	}, func(t *testing.T, input string) {
		same(t, "stdout", sorted(newRig(t, "output: {stdout: {}}\ninput: "+input).run("line\n")), "line", "own")
	})
}

// ways are configs that take a message through the worker in different ways, with %s for their processors.
var ways = map[string]string{
	"plain":   "pipeline: {processors: [%s]}",
	"threads": "pipeline: {threads: 2, processors: [{noop: {}}, %s]}",
	"output":  "output: {flux_out_g: {}, processors: [%s]}",
	"holding": "pipeline: {processors: [%s]}\noutput: {broker: {batching: {count: 9, period: 10ms}, outputs: [" + toOut + "]}}",
}

func TestGearCarriesMetadataAndIdentity(t *testing.T) {
	each(t, ways, func(t *testing.T, way string) {
		r := newRig(t, fmt.Sprintf(way, `{mapping: 'root = [@flux_id, @trace_id, @kept].join(" "); meta gone = deleted(); meta n = 5; meta raw = "fffe".decode("hex")'}`)).host()
		fresh := proto.Message{ID: proto.NewUUID(time.Now()), Meta: map[string]string{"kept": "é", "gone": "x"}}
		traced := fresh.WithMeta(proto.MetaTraceID, "abc", "binary", "\xff")
		traced.ID = proto.NewUUID(time.Now())
		must(t, errors.Join(r.submit("in", fresh, traced)()...))
		var got []string
		for _, m := range r.messages("out") {
			got = append(got, fmt.Sprint(m.ID, " ", string(m.Body), " ", m.Meta))
		}
		same(t, "out", got,
			fmt.Sprintf("%s %[1]s %s é map[kept:é n:5 raw:hex:fffe]", fresh.ID, fresh.TraceID()),
			fmt.Sprintf("%s %[1]s abc é map[binary:hex:ff kept:é n:5 raw:hex:fffe trace_id:abc]", traced.ID))
	})
}

func TestGearNamesTheParentOfSeveralOutputs(t *testing.T) {
	each(t, ways, func(t *testing.T, way string) {
		r := newRig(t, fmt.Sprintf(way, `{unarchive: {format: lines}}`)).host()
		parent := proto.Message{ID: proto.NewUUID(time.Now()), Body: []byte("a\nb\nc")}
		must(t, errors.Join(r.submit("in", parent, parent)()...))
		if same(t, "out", r.bodies("out"), "a", "b", "c", "a", "b", "c"); t.Failed() {
			return
		}
		out := r.messages("out")
		for i, m := range out[:3] {
			namesParent := m.Meta[proto.MetaRefID] == parent.ID.String() || m.ID == parent.ID
			if !namesParent || m.TraceID() != parent.TraceID() || m.ID == out[(i+1)%3].ID || m.ID != out[i+3].ID {
				t.Errorf("output %d has the ID %s, then %s, and %v", i, m.ID, out[i+3].ID, m.Meta)
			}
		}
	})
}

func TestGearKeepsTheTraceWhenMetadataIsDeleted(t *testing.T) {
	each(t, ways, func(t *testing.T, way string) {
		r := newRig(t, fmt.Sprintf(way, `{mapping: meta = deleted()}`)).host()
		must(t, r.gear.Process(r.ctx, "in", proto.Message{Meta: map[string]string{proto.MetaTraceID: "abc", "other": "x"}}))
		if got := fmt.Sprint(r.messages("out")[0].Meta); got != "map[trace_id:abc]" {
			t.Errorf("the metadata is %s", got)
		}
	})
}

func TestGearGetsAnEscapedVariableAsText(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
pipeline:
  processors:
    - mapping: |
        root = "${{PATH}} ${{UNSET_ANYWHERE:x}} \\${{PATH}}"
    - insert_part: {content: '${{PATH}} ${! batch_size() }'}
`).host()
	r.pass("")
	same(t, "out", r.bodies("out"), `${PATH} ${UNSET_ANYWHERE:x} \${PATH}`, "${PATH} 1")
}

func TestGearFailsAnOutputOverTheLimit(t *testing.T) {
	each(t, ways, func(t *testing.T, way string) {
		r := newRig(t, fmt.Sprintf(way, `{mapping: root = content().string() + content().string()}`))
		r.options.MaxMessage = 100
		same(t, "failed", failedOf(r.host().send("a", strings.Repeat("b", 51), "c")), 1)
		same(t, "out", r.bodies("out"), "aa", "cc")
	})
}
