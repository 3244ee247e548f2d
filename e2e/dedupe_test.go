package e2e

import "testing"

func TestDedupeFailsAMessageThatHasNoKey(t *testing.T) {
	r := newRig(t)
	const config = "cache_resources: [{label: c, memory: {}}]\npipeline: {processors: [{dedupe: {cache: c, key: '${! this.id.not_null() }'}}]}"
	r.scenario(config).feed(`{"id":1}` + "\nbad\n{}\n" + `{"id":1}` + "\n" + `{"id":2}` + "\n").run(3).wantStdout(`{"id":1}` + "\n" + `{"id":2}` + "\n")
	wantLetters(t, r.letters("--reason", "dedupe cannot work out the key"), "main", "bad", "{}")
}

func TestDedupeDropsOnACacheErrorOnlyIfAsked(t *testing.T) {
	r := newRig(t)
	for setting, code := range map[string]int{"": 3, ", drop_on_err: false": 3, ", drop_on_err: true": 0} {
		r.scenario("cache_resources: [{label: c, file: {directory: absent}}]\npipeline: {processors: [{dedupe: {cache: c, key: k" + setting + "}}]}").
			feed("a\n").run(code).wantStdout("")
	}
}
