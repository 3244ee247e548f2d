package redis

import (
	"context"
	"fmt"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func outputSpec(summary string, fields ...*service.ConfigField) *service.ConfigSpec {
	return specOf(summary, fields...).Fields(service.NewOutputMaxInFlightField(), service.NewBatchPolicyField("batching"))
}

func streamsOutputSpec() *service.ConfigSpec {
	return outputSpec("Adds each message to a stream, with its metadata as further fields.",
		service.NewInterpolatedStringField("stream").Description("The stream, which is made if it is missing."),
		service.NewStringField("body_key").Default("body").Description("The field that holds the message."),
		service.NewIntField("max_length").Default(0).Description("If above 0, about how many entries the stream keeps."),
		service.NewMetadataExcludeFilterField("metadata").Description("Which metadata is left out."),
	)
}

func listOutputSpec() *service.ConfigSpec {
	return outputSpec("Pushes each message onto a list.",
		service.NewInterpolatedStringField("key").Description("The list, which is made if it is missing."),
		service.NewStringEnumField("command", "rpush", "lpush").Default("rpush").Advanced().Description("Whether to push at the tail or at the head."),
	)
}

func pubsubOutputSpec() *service.ConfigSpec {
	return outputSpec("Publishes each message to whoever is subscribed just then.",
		service.NewInterpolatedStringField("channel").Description("The channel."),
	)
}

// A writer turns each message into a command on a key or a channel.
type writer struct {
	*client
	// field is the name of target in the config.
	field  string
	target *service.InterpolatedString
	// argsOf returns the whole command.
	argsOf func(target string, body []byte, msg *service.Message) []any
	// merges says that the command takes any number of bodies at its end.
	merges bool
}

func newWriter(f *connector.Fields, host *connector.Host, field string) *writer {
	return &writer{client: newClient(f, host), field: field, target: connector.Get(f, f.FieldInterpolatedString, field)}
}

func newStreamsWriter(conf *service.ParsedConfig, host *connector.Host) (connector.Writer, error) {
	f := &connector.Fields{ParsedConfig: conf}
	w := newWriter(f, host, "stream")
	bodyKey, filter := f.Text("body_key"), connector.Get(f, f.FieldMetadataExcludeFilter, "metadata")
	middle := []any{"*", bodyKey}
	if length := f.Number("max_length"); length > 0 {
		middle = append([]any{"maxlen", "~", length}, middle...)
	}
	type field struct {
		key   string
		value any
	}
	w.argsOf = func(stream string, body []byte, msg *service.Message) []any {
		fields := make([]field, 0, 8)
		_ = filter.WalkMut(msg, func(key string, value any) error { // This returns no error.
			if key != bodyKey {
				fields = append(fields, field{key, value})
			}
			return nil
		})
		// Redis stores the names only once for entries that have them in the same order.
		slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.key, b.key) })
		args := append(make([]any, 0, 3+len(middle)+2*len(fields)), "xadd", stream)
		args = append(append(args, middle...), body)
		for _, field := range fields {
			value, ok := argumentOf(field.value)
			if !ok {
				value, _ = msg.MetaGet(field.key) // As JSON.
			}
			args = append(args, field.key, value)
		}
		return args
	}
	return w, f.Err
}

func newListWriter(conf *service.ParsedConfig, host *connector.Host) (connector.Writer, error) {
	f := &connector.Fields{ParsedConfig: conf}
	w := newWriter(f, host, "key")
	var push any = f.Text("command")
	w.argsOf, w.merges = func(key string, body []byte, _ *service.Message) []any { return []any{push, key, body} }, true
	return w, f.Err
}

func newPubsubWriter(conf *service.ParsedConfig, host *connector.Host) (connector.Writer, error) {
	f := &connector.Fields{ParsedConfig: conf}
	w := newWriter(f, host, "channel")
	w.argsOf = func(channel string, body []byte, _ *service.Message) []any { return []any{"publish", channel, body} }
	return w, f.Err
}

func (w *writer) Write(ctx context.Context, batch service.MessageBatch) []error {
	errs := make([]error, len(batch))
	calls, callOf := w.callsFor(batch, errs)
	commands := make([]goredis.Cmder, len(calls))
	for i, args := range calls {
		commands[i] = goredis.NewCmd(ctx, args...)
	}
	results := w.run(ctx, commands)
	for i := range batch {
		if errs[i] == nil {
			errs[i] = w.marked(results[callOf[i]])
		}
	}
	return connector.OrNil(errs)
}

// callsFor returns the arguments of each command, and the command of each message. One that has none gets an error in errs.
func (w *writer) callsFor(batch service.MessageBatch, errs []error) (calls [][]any, callOf []int) {
	calls, callOf = make([][]any, 0, len(batch)), make([]int, len(batch))
	targets := connector.Interpolate(batch, w.target)
	lastTarget, lastSize := "", 0
	for i, msg := range batch {
		body, err := msg.AsBytes()
		var target string
		if err == nil {
			target, err = targets(i)
		}
		if err != nil {
			errs[i] = connector.Final(fmt.Errorf("%s: %w", w.field, err))
			continue
		}
		if last := len(calls) - 1; w.merges && last >= 0 && target == lastTarget && lastSize < roundBytes && len(calls[last]) < roundCommands {
			calls[last], lastSize = append(calls[last], body), lastSize+len(body)
		} else {
			calls, lastTarget, lastSize = append(calls, w.argsOf(target, body, msg)), target, len(body)
		}
		callOf[i] = len(calls) - 1
	}
	return calls, callOf
}

// marked says whose fault a refusal is. A key that is of the wrong type, or forbidden, is the message's only if the message chose it.
func (w *writer) marked(err error) error {
	if err == nil || connector.IsOutage(err) {
		return err
	}
	if _, isFixed := w.target.Static(); isFixed {
		return connector.Outage(err)
	}
	if codeOf(err) == "NOPERM" { // It may as well be the command that is forbidden.
		return err
	}
	return connector.Final(err)
}
