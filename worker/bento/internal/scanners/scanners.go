// Package scanners cuts streams into records, and holds no record that is larger than the message limit.
package scanners

import (
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// Register puts our scanners in the place of the engine's.
func Register(env *service.Environment, maxMessage int) error {
	register := func(name string, spec *service.ConfigSpec, construct func(*service.ParsedConfig, int) (service.BatchScannerCreator, error)) error {
		return env.RegisterBatchScannerCreator(name, spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchScannerCreator, error) {
			return construct(conf, maxMessage)
		})
	}
	return errors.Join(register("lines", linesSpec(), newLinesScanner), register("csv", csvSpec(), newCSVScanner))
}
