package check

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
)

// This file lists what Bento v1.18.1 has and the built-in engine has not.

const engineCure = "give the gear supervise: {engine: /usr/bin/bento}"

func (c *checker) onlyBento() string {
	if binary := c.spec.Supervise.Engine; binary != "" {
		return fmt.Sprintf("Bento has that and %s has not; name a bento binary in supervise.engine", binary)
	}
	return "only Bento has that, and the built-in engine is Benthos; " + engineCure
}

// bentoComponents leaves out the connectors, which are too many to list.
var bentoComponents = map[string][]string{
	"input": {"fsevent", "parquet"},
	"processor": {
		"avro", "awk", "javascript", "nlp_classify_text", "nlp_classify_tokens", "nlp_extract_features", "nlp_zero_shot_classify",
		"opensnowcat", "parquet_decode", "parquet_encode", "python", "wasm",
	},
	"scanner": {"avro"},
	"cache":   {"ristretto"},
}

// bentoFields maps a key to the fields beneath it.
var bentoFields = map[string][]string{
	"memory": {"spillover"}, "local": {"byte_size"},
	"http":        {"digest_auth", "transport", "payload"},
	"http_client": {"digest_auth", "transport", "payload"},
	"cors":        {"allowed_headers", "allowed_methods"},
	"http_server": analyse.BentoServerFields,
	"websocket":   {"headers"},
}

func isBentoField(name string, keysAround []string) bool {
	return slices.ContainsFunc(keysAround, func(key string) bool {
		lacked := slices.Concat(bentoFields[key], linked.Inputs[key].Lacks, linked.Outputs[key].Lacks, linked.Processors[key].Lacks, linked.Caches[key].Lacks)
		return slices.Contains(lacked, name)
	})
}

// addedWords matches a Benthos binary's complaint about a function, a method or a bracket that Bento and the built-in engine have.
var addedWords = regexp.MustCompile(
	`unrecognised function '(cache_(add|delete|get|set)|cosine_similarity|error_source_type|file_rel_json|flow_id|fake|snowflake_id|ulid)'|` +
		`unrecognised method '(set|split_by|strip_html|(format|parse)_(msgpack|xml)|json_path|slug)'|got: \[[^\]]`)

// bentoWords matches the engine's complaint about a method or a field's value.
var bentoWords = regexp.MustCompile(
	`unrecognised method '(parse_parquet|(parse|sign)_jwt_[ehr]s(256|384|512)|compare_(argon2|bcrypt)|geoip_\w+|diff|patch)'|` +
		`xml_documents_to_json`)
