package scanners

import (
	"context"
	"fmt"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// streamScanner has an input's own codec and scanner fields, and reports a skipped record in place of returning an error.
const streamScanner = "gearbox_stream"

// WrapStream rewrites the stream fields of an http_client input, which may be nil. Left as they
// are, a codec would have no bound, and the engine would repeat the request at a skipped record.
func WrapStream(fields *yaml.Node) {
	if !tree.Bool(fields, "enabled") || tree.Get(fields, "scanner", streamScanner) != nil {
		return
	}
	inner := tree.Object()
	for _, name := range []string{"codec", "scanner"} {
		if value := tree.Remove(fields, name); value != nil {
			tree.Set(inner, name, value)
		}
	}
	tree.Set(fields, "scanner", tree.Object(streamScanner, inner))
}

func registerStream(env *service.Environment, maxMessage int, passOver func(error)) error {
	spec := service.NewConfigSpec().Fields(enginecodec.DeprecatedCodecFields("lines")...)
	return env.RegisterBatchScannerCreator(streamScanner, spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchScannerCreator, error) {
		inner, err := FromParsed(conf, maxMessage)
		return format(func(source io.Reader, _ string) (records, error) {
			stream, err := inner.Create(io.NopCloser(source), ignoreAck, service.NewScannerSourceDetails())
			return func(ctx context.Context) (service.MessageBatch, error) {
				for {
					batch, _, err := stream.NextBatch(ctx)
					if IsSkipped(err) || IsTooLarge(err) {
						passOver(fmt.Errorf("http_client input: %w", err))
					}
					if !IsSkipped(err) {
						return batch, err
					}
				}
			}, err
		}), err
	})
}
