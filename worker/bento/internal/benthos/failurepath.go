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

// BuiltPathOfError returns the path, as a Builder was given it, of the processor that failed on msg, or "".
func BuiltPathOfError(msg *service.Message) string {
	result, err := msg.BloblangQuery(sourcePathQuery())
	if err != nil {
		return ""
	}
	path, _ := result.AsBytes() // It has no errors.
	return strings.TrimPrefix(strings.TrimPrefix(string(path), "root."), "input."+Host+".")
}
