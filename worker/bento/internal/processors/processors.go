// Package processors adds those of Bento's processors that the engine lacks. The lists in analyse say what each may do.
package processors

import (
	"errors"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/processors/convert"
	"github.com/gearbox-project/gearbox/worker/bento/internal/processors/fileops"
	"github.com/gearbox-project/gearbox/worker/bento/internal/processors/gotemplate"
	"github.com/gearbox-project/gearbox/worker/bento/internal/processors/protobuf"
)

// outputLimits is how many times the message limit all outputs of one message may come to.
const outputLimits = 4

// Register adds them, but for any whose name a custom build has taken.
func Register(env *service.Environment, mappings *bloblang.Environment, maxMessage int) (err error) {
	missing := map[string]func() error{
		"xml":      func() error { return convert.RegisterXML(env) },
		"msgpack":  func() error { return convert.RegisterMsgpack(env) },
		"protobuf": func() error { return protobuf.Register(env) },
		"template": func() error { return gotemplate.Register(env, mappings, outputLimits*maxMessage) },
		"file":     func() error { return fileops.Register(env, outputLimits*maxMessage) },
	}
	env.WalkProcessors(func(name string, _ *service.ConfigView) { delete(missing, name) })
	for _, register := range missing {
		err = errors.Join(err, register())
	}
	return err
}
