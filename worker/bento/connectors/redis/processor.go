package redis

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func processorSpec() *service.ConfigSpec {
	return specOf("Runs a command for each message, and replaces the message with the reply.",
		service.NewInterpolatedStringField("command").Description("The command's name."),
		service.NewBloblangField("args_mapping").Optional().Description("Gives the command's arguments, as an array."),
		service.NewIntField("retries").Default(3).Advanced().Description("How often a command is sent again that times out on a server that is up."),
		service.NewDurationField("retry_period").Default("500ms").Advanced().Description(noEffect),
	)
}

// stateful are the commands that change a connection, so that later messages would get wrong replies.
var stateful = []string{
	"auth", "hello", "select", "reset", "quit", "multi", "watch", "monitor", "sync", "psync", "replconf",
	"subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe", "sunsubscribe",
}

func checkStateless(args []any) error {
	name := strings.ToLower(args[0].(string))
	if slices.Contains(stateful, name) || name == "client" && len(args) > 1 && strings.EqualFold(fmt.Sprintf("%s", args[1]), "reply") {
		return fmt.Errorf("command %s would change a connection that other messages share", name)
	}
	return nil
}

type processor struct {
	*client
	command   *service.InterpolatedString
	arguments *bloblang.Executor
	retries   int
}

func newProcessor(conf *service.ParsedConfig, host *connector.Host) (connector.Processor, error) {
	f := &connector.Fields{ParsedConfig: conf}
	p := &processor{
		client:    newClient(f, host),
		command:   connector.Get(f, f.FieldInterpolatedString, "command"),
		arguments: connector.Optional(f, f.FieldBloblang, "args_mapping"),
		retries:   f.Number("retries"),
	}
	if f.Err != nil {
		return nil, f.Err
	}
	if name, isFixed := p.command.Static(); isFixed {
		return p, checkStateless([]any{name})
	}
	return p, nil
}

// A call is a message that has yet to get its reply.
type call struct {
	msg  *service.Message
	args []any
	// timeouts counts those on a server that was up.
	timeouts int
}

func (p *processor) Process(ctx context.Context, batch service.MessageBatch) {
	calls := p.callsFor(batch)
	err := p.host.Outwait(ctx, func() (outage error) {
		calls, outage = p.attempt(ctx, calls)
		return outage
	})
	for _, c := range calls {
		c.msg.SetError(err)
	}
}

// callsFor leaves out the messages that give no command, and fails them.
func (p *processor) callsFor(batch service.MessageBatch) []call {
	names := connector.Interpolate(batch, p.command)
	var mapping *service.MessageBatchBloblangExecutor
	if p.arguments != nil {
		mapping = batch.BloblangExecutor(p.arguments)
	}
	calls := make([]call, 0, len(batch))
	for i, msg := range batch {
		name, err := names(i)
		args := []any{name}
		if err != nil {
			err = fmt.Errorf("command: %w", err)
		} else if mapping != nil {
			args, err = appendMapped(args, mapping, i)
		}
		if err == nil {
			err = checkStateless(args)
		}
		if err != nil {
			msg.SetError(err)
		} else {
			calls = append(calls, call{msg: msg, args: args})
		}
	}
	return calls
}

func appendMapped(args []any, mapping *service.MessageBatchBloblangExecutor, index int) ([]any, error) {
	mapped, err := mapping.Query(index)
	if err != nil {
		return nil, fmt.Errorf("args_mapping: %w", err)
	}
	var document any
	if mapped != nil {
		document, _ = mapped.AsStructured() // Then it is no array.
	}
	values, ok := document.([]any)
	if !ok {
		return nil, errors.New("args_mapping gave no array")
	}
	args = slices.Grow(args, len(values))
	for i, value := range values {
		argument, ok := argumentOf(value)
		if !ok {
			return nil, hint.New(fmt.Sprintf("args_mapping gave an array or an object as argument %d", i+1), "make it text, with .string()")
		}
		args = append(args, argument)
	}
	return args, nil
}

// attempt returns the calls that have met an outage, and the first of those errors. What was answered is never sent again.
func (p *processor) attempt(ctx context.Context, calls []call) (left []call, outage error) {
	commands := make([]goredis.Cmder, len(calls))
	for i, c := range calls {
		commands[i] = goredis.NewCmd(ctx, c.args...)
	}
	for i, err := range p.run(ctx, commands) {
		c := calls[i]
		switch {
		case err == nil:
			c.msg.SetStructuredMut(documentOf(commands[i].(*goredis.Cmd).Val()))
		case !connector.IsOutage(err):
			c.msg.SetError(err)
		case outage != nil:
			left = append(left, c)
		default:
			outage = err
			if mayHaveRun(err) && errors.Is(err, os.ErrDeadlineExceeded) && p.Ping(ctx) == nil {
				c.timeouts++
			}
			if c.timeouts > max(p.retries, 0) {
				c.msg.SetError(hint.New("the server is up, but does not answer this command in time", "give it longer, as with ?read_timeout=30s in url"))
			} else {
				left = append(left, c)
			}
		}
	}
	if left == nil {
		return nil, nil
	}
	return left, outage
}
