package bento_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/gearbox-project/gearbox/proto"
)

// oddPayloads are what a decoder and an encoder might not give back as they came.
var oddPayloads = []string{
	`{ "z" : 1.0, "a" : [ 1e3 , -0, 12345678901234567890123 ], "list": [1, 2] }`, `{"n":1,"n":2,"s":"\u00e9<&>\u2028\/"}`,
	`{"n":3,"s":"\ud800 \b\f"}`, "{\"n\":4,\"s\":\"\xff\"}", `{"n":5} trailing`, `{"n":6}{"n":7}`, "{\"n\":8}\r\n",
	`[]`, `{}`, `[ ]`, `null`, `"text"`, `12.50`, `not json`, ``, "\x00\xfe\xff",
}

func TestGearGivesTheSameResultsInBatches(t *testing.T) {
	inputs := messagesOf(oddPayloads...)
	for i := range 300 {
		inputs = append(inputs, proto.Message{
			Body: fmt.Appendf(nil, `{"n": %d, "key": "k%d", "list": [%d, "b", {"c": null}]}`, i, i%7, i),
			Meta: map[string]string{"origin": strconv.Itoa(i / 3), "empty": ""},
		})
	}
	const explode = `{mapping: root = this.list}, {unarchive: {format: json_array}}, `
	each(t, map[string]string{
		"nothing":           ``,
		"noop":              `{noop: {}}`,
		"archive":           `{archive: {format: json_array}}`,
		"archive of parts":  explode + `{archive: {format: lines}}`,
		"split":             explode + `{split: {size: 2}}, {mapping: 'root = [this, batch_index(), batch_size()]'}`,
		"select_parts":      `{select_parts: {parts: [0]}}, ` + explode + `{select_parts: {parts: [-1]}}`,
		"insert_part":       `{insert_part: {index: -1, content: 'of ${! batch_size() }'}}, {mutation: meta = deleted()}`,
		"batch position":    `{mapping: 'root = [batch_index(), batch_size()]'}`,
		"from_all":          `{mapping: 'root = [json("n").from_all(), json("n").from(0)]'}`,
		"group_by":          `{group_by: [{check: this.n % 2 == 0, processors: [{mutation: root.of = batch_size()}]}]}`,
		"group_by_value":    `{group_by_value: {value: '${! @origin }'}}, {archive: {format: concatenate}}`,
		"branch":            `{branch: {request_map: root = this.n, processors: [{mapping: 'root = if this % 3 == 0 { deleted() }'}], result_map: root.m = this}}`,
		"dedupe":            `{dedupe: {cache: seen, key: '${! json("key").catch("none") }'}}`,
		"cache":             `{branch: {processors: [{cache: {resource: seen, operator: get, key: last}}, {catch: []}], result_map: meta last = content().length()}}, {cache: {resource: seen, operator: set, key: last, value: '${! content() }'}}`,
		"counter":           `{mapping: 'root = [counter(), this.n]'}`,
		"copy":              `{mapping: root = this}`,
		"bare field":        `{mapping: root.m = n}`,
		"mutation":          `{mutation: root.seen = true}`,
		"mutation of meta":  `{mutation: meta seen = "yes"}`,
		"mutation if":       `{mutation: 'if this.n == 5 { root.five = true }'}`,
		"root unset":        `{mapping: 'root = if this.n == 5 { "five" }'}`,
		"bloblang":          `{bloblang: root = this.without("key")}`,
		"content":           `{mapping: root = content()}`,
		"content after":     `{mapping: meta n = this.n}, {mapping: root = content().uppercase()}`,
		"json of bytes":     `{mapping: 'root = this.list.format_json()'}, {mapping: 'root = this.index(0)'}`,
		"filter":            `{mapping: 'root = if this.n % 2 == 0 { deleted() }'}`,
		"metadata":          `{mapping: 'meta n = this.n.or({"a": [1.5]})'}, {mapping: 'root = [@origin, @n, meta("empty"), @empty]'}`,
		"metadata named":    `{mapping: meta was = @origin}, {mapping: meta origin = deleted()}, {mapping: meta raw = "ab".bytes()}, {mapping: 'root = if this.n == 9 { deleted() }'}`,
		"metadata read":     `{mapping: 'root = [@origin, @absent, this.n]'}`,
		"metadata deleted":  `{mapping: meta = deleted()}`,
		"metadata replaced": `{mapping: 'meta = {"only": this.key}'}`,
		"catch":             `{mapping: root = this.n + 1}, {catch: [{mapping: 'root = [error(), error_source_path()]'}]}`,
		"path interpolated": `{mapping: root = this.n + 1}, {catch: [{insert_part: {content: '${! error_source_path() }'}}]}`,
	}, func(t *testing.T, processors string) {
		config := "cache_resources: [{label: seen, memory: {}}]\npipeline: {processors: [" + processors + "]}"
		if compareWithEngine(t, config, inputs) == 0 {
			t.Error("nothing came out, so nothing was compared")
		}
	})
}
