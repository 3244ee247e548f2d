package serve

import (
	"context"
	"errors"
	"net/http"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/httpoutput"
)

// servedOutput is the http_server output. The engine's own writes to callers who have left.
type servedOutput struct {
	*httpoutput.Output
	// handlers is by path.
	handlers map[string]http.HandlerFunc
	// own has no address where the output is on the supervisor's.
	own    analyse.Server
	server *http.Server
}

// RegisterOutput puts our http_server output in the place of the engine's.
func (r *Routes) RegisterOutput(env *service.Environment) error {
	text := func(name, fallback string) *service.ConfigField {
		return service.NewStringField(name).Default(fallback)
	}
	spec := service.NewConfigSpec().Fields(
		text("address", ""), text("path", "/get"), text("stream_path", "/get/stream"), text("ws_path", "/get/ws"),
		service.NewStringListField("allowed_verbs").Default([]any{http.MethodGet}),
		service.NewDurationField("timeout").Default("5s"),
		text("cert_file", ""), text("key_file", ""),
		service.NewObjectField("cors",
			service.NewBoolField("enabled").Default(false), service.NewStringListField("allowed_origins").Default([]any{})),
	)
	return env.RegisterBatchOutput("http_server", spec,
		func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			output, err := r.newServedOutput(conf)
			return output, service.BatchPolicy{}, 1, err // One in flight keeps the order.
		})
}

func (r *Routes) newServedOutput(conf *service.ParsedConfig) (*servedOutput, error) {
	verbs, verbsErr := conf.FieldStringList("allowed_verbs")
	timeout, timeoutErr := conf.FieldDuration("timeout")
	cors, corsErr := conf.FieldBool("cors", "enabled")
	origins, originsErr := conf.FieldStringList("cors", "allowed_origins")
	err := errors.Join(verbsErr, timeoutErr, corsErr, originsErr)
	text := func(name string) string {
		value, textErr := conf.FieldString(name)
		err = errors.Join(err, textErr)
		return value
	}
	o := &servedOutput{Output: httpoutput.New(verbs, timeout)}
	o.own = analyse.Server{Address: text("address"), CertFile: text("cert_file"), KeyFile: text("key_file")}
	o.handlers = map[string]http.HandlerFunc{text("ws_path"): o.WebSocket, text("stream_path"): o.Stream, text("path"): o.Get}
	delete(o.handlers, "")
	switch {
	case err != nil:
		return nil, err
	case len(verbs) == 0:
		return nil, errors.New("allowed_verbs is empty, so nobody could read the output")
	case o.own.Address == "":
		for path, handler := range o.handlers {
			r.Add(path, handler)
		}
	case cors && len(origins) == 0:
		return nil, errors.New("CORS is enabled, and allowed_origins is empty")
	case cors:
		o.own.Origins = origins
	}
	return o, nil
}

// Connect listens. That cannot be done sooner: a posted output is built while the one that it replaces still has the address.
func (o *servedOutput) Connect(context.Context) error {
	if o.own.Address == "" || o.server != nil {
		return nil
	}
	listener, err := ListenOn(o.own)
	if err == nil {
		o.server = new(Door).Serve(listener, withCORS(o.own, newRouter(o.handlers)))
	}
	return err
}

func (o *servedOutput) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	bodies := make([][]byte, len(batch))
	for i, msg := range batch {
		bodies[i], _ = msg.AsBytes()
	}
	return o.Write(ctx, bodies)
}

func (o *servedOutput) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, responsePatience)
	defer cancel()
	o.Output.Close(ctx)
	if o.server == nil {
		return nil
	}
	_ = o.server.Shutdown(ctx)
	return o.server.Close()
}
