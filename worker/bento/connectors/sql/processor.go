package sql

import (
	"context"
	"fmt"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

type processor struct {
	*database
	// replaces says that the rows become the message's body.
	replaces bool
}

func processorOf(readText textReader, replaces bool) func(*service.ParsedConfig, *connector.Host) (connector.Processor, error) {
	return func(conf *service.ParsedConfig, host *connector.Host) (connector.Processor, error) {
		d, err := databaseOf(conf, host, readText)
		if err != nil {
			return nil, err
		}
		f := &connector.Fields{ParsedConfig: conf}
		execOnly := connector.Optional(f, f.FieldBool, "exec_only")
		return processor{database: d, replaces: replaces && !execOnly}, f.Err
	}
}

func (p processor) Process(ctx context.Context, batch service.MessageBatch) {
	calls := p.template.calls(batch)
	var results []result
	if p.replaces {
		results = make([]result, len(calls))
		for i := range calls {
			results[i] = result{rows: []any{}, most: p.host.MaxMessage()}
			calls[i].rows = &results[i]
		}
	}
	waiting := sendable(calls)
	_ = p.host.Outwait(ctx, func() error { // Each call has its own.
		p.run(ctx, waiting)
		waiting = slices.DeleteFunc(waiting, func(c *call) bool { return !metOutage(c) })
		if len(waiting) == 0 {
			return nil
		}
		return waiting[0].err
	})
	for i, msg := range batch {
		switch {
		case calls[i].err != nil:
			msg.SetError(calls[i].err)
		case !p.replaces:
		case results[i].size > results[i].most:
			msg.SetError(fmt.Errorf("the rows are more than the %d bytes that a message may have", results[i].most))
		default:
			msg.SetStructuredMut(results[i].rows)
		}
	}
}

// A result gathers rows as objects, until they are too many bytes.
type result struct {
	columns    []string
	rows       []any
	size, most int
}

func (r *result) begin(columns []string) { r.columns, r.rows, r.size = columns, []any{}, 0 }

func (r *result) add(values []any) {
	for _, value := range values {
		r.size += sizeOf(value)
	}
	if r.size > r.most {
		r.rows = nil
		return
	}
	row := make(map[string]any, len(values))
	for i, value := range values {
		row[r.columns[i]] = value
	}
	r.rows = append(r.rows, row)
}
