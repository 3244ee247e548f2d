package bento_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/gearbox-project/gearbox/proto"
)

var chip = []byte{0x9f, 0x36, 0x02, 0x00, 0xff}

// dataAfter sends data through a gear, and returns the data of its outputs in CBOR's diagnostic notation.
func dataAfter(t *testing.T, config string, data map[string]any) (outputs []string) {
	t.Helper()
	in, err := (&proto.Envelope{Data: data}).Message()
	must(t, err)
	r := newRig(t, config).host()
	must(t, errors.Join(r.submit(proto.PortIn, in)()...))
	sorting, err := cbor.EncOptions{Sort: cbor.SortBytewiseLexical}.EncMode()
	must(t, err)
	for _, out := range r.messages(proto.PortOut) {
		text, err := cbor.Diagnose([]byte(encoded(t, sorting.Marshal, out.Envelope(false).Data)))
		must(t, err)
		outputs = append(outputs, text)
	}
	return outputs
}

// waysThrough are configs that take STEP by each of a gear's paths.
var waysThrough = map[string]string{
	"shortcut": `pipeline: {processors: [STEP]}`,
	"engine":   `pipeline: {processors: [noop: {}, STEP, log: {level: DEBUG, message: "${! content().length() }"}]}`,
	"threads":  `pipeline: {threads: 2, processors: [try: [STEP]]}`,
	"port":     "input: {flux_in_g: {}, processors: [STEP]}",
	"output":   "output: {flux_out_g: {}, processors: [STEP]}",
	"batch":    "pipeline: {processors: [STEP]}\noutput: {broker: {outputs: [flux_out_g: {}], batching: {count: 2, period: 5ms}}}",
}

func TestGearKeepsTheTypesOfWhatItLeavesAlone(t *testing.T) {
	configs := map[string]string{
		"jq":           `pipeline: {processors: [jq: {query: 'with_entries(select(.value != null)) | .n = 2'}]}`,
		"through JSON": `pipeline: {processors: [compress: {algorithm: gzip}, decompress: {algorithm: gzip}, mutation: 'root.n = 2']}`,
	}
	for name, config := range waysThrough {
		configs[name] = strings.Replace(config, "STEP", `mapping: "root = this\nroot.n = 2"`, 1)
	}
	each(t, configs, func(t *testing.T, config string) {
		data := map[string]any{"n": 1, "a": chip, "b": "nzYCAP8=", "c": []any{"x", map[string]any{"d": []byte{}}}}
		same(t, "data", dataAfter(t, config, data), `{"a": h'9f360200ff', "b": "nzYCAP8=", "c": ["x", {"d": h''}], "n": 2}`)
	})
}

func TestBuiltinBloblangWorksOnBytes(t *testing.T) {
	type sample struct{ config, want string }
	samples := map[string]sample{}
	for name, c := range map[string]sample{
		"moved": {
			`mapping: 'root = {"b": [this.b, this.a], "h": this.a.encode("hex"), "m": "01".decode("hex"), "t": this.a.type()}'`,
			`{"b": ["nzYCAP8=", h'9f360200ff'], "h": "9f360200ff", "m": h'01', "t": "bytes"}`,
		},
		"made text": {`mutation: 'root.a = this.a.encode("base64")'`, `{"a": "nzYCAP8=", "b": "nzYCAP8="}`},
		"bare name": {`mapping: 'root.c = a'`, `{"c": h'9f360200ff'}`},
		"swapped":   {`mapping: 'root = {"a": this.b, "b": this.a}'`, `{"a": "nzYCAP8=", "b": h'9f360200ff'}`},
	} {
		for way, config := range waysThrough {
			samples[name+" "+way] = sample{strings.Replace(config, "STEP", c.config, 1), c.want}
		}
	}
	each(t, samples, func(t *testing.T, c sample) {
		same(t, "data", dataAfter(t, c.config, map[string]any{"a": chip, "b": "nzYCAP8="}), c.want)
	})
}

func TestBuiltinSplitsDataWithItsBytes(t *testing.T) {
	t.Parallel()
	data := map[string]any{"list": []any{map[string]any{"a": "AQ=="}, map[string]any{"a": []byte{1}}}}
	got := dataAfter(t, `pipeline: {processors: [mapping: 'root = this.list', unarchive: {format: json_array}]}`, data)
	same(t, "data", got, `{"a": "AQ=="}`, `{"a": h'01'}`)
}

func TestBuiltinTellsTextThatWasMadeFromBytesThatWentThroughJSON(t *testing.T) {
	type sample struct{ steps, want string }
	const toText = `mutation: 'root.a = this.a.encode("base64")'`
	each(t, map[string]sample{
		"new bytes":   {`command: {name: cat}, mutation: 'root.m = "01".decode("hex")'`, `{"a": h'9f360200ff', "m": h'01'}`},
		"json_schema": {`json_schema: {schema: '{}'}, ` + toText, `{"a": "nzYCAP8="}`},
		"unarchive":   {`mapping: 'root = [this]', unarchive: {format: json_array}, ` + toText, `{"a": "nzYCAP8="}`},
	}, func(t *testing.T, c sample) {
		same(t, "data", dataAfter(t, "pipeline: {processors: ["+c.steps+"]}", map[string]any{"a": chip}), c.want)
	})
}
