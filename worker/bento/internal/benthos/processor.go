package benthos

import (
	"reflect"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// GetsOneMessage reports whether a plugin was registered as one that is never given a batch.
// Only the engine's own type for it says so. Should that be renamed, no plugin is trusted.
func GetsOneMessage(step *service.OwnedProcessor) bool {
	unwrap := reflect.ValueOf(step.XUnwrapper()).MethodByName("Unwrap")
	return unwrap.IsValid() && unwrap.Call(nil)[0].Elem().Type().String() == "*processor.v2ToV1Processor"
}
