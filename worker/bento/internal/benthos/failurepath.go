package benthos

import (
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
)

var sourcePathQuery = sync.OnceValue(func() *bloblang.Executor {
	query, err := bloblang.Parse(`root = error_source_path().or("")`)
	if err != nil {
		panic(err)
	}
	return query
})

// FailedAt returns the engine's path of the processor that msg has failed in, or "".
func FailedAt(msg *service.Message) string {
	result, err := msg.BloblangQuery(sourcePathQuery())
	if err != nil {
		return ""
	}
	path, _ := result.AsBytes() // It has no errors.
	return string(path)
}

// BuiltPathOfError returns that path as a Builder was given it.
func BuiltPathOfError(msg *service.Message) string {
	return strings.TrimPrefix(strings.TrimPrefix(FailedAt(msg), "root."), "input."+Host+".")
}
