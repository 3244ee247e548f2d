package sql

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

type writer struct{ *database }

func writerOf(readText textReader) func(*service.ParsedConfig, *connector.Host) (connector.Writer, error) {
	return func(conf *service.ParsedConfig, host *connector.Host) (connector.Writer, error) {
		d, err := databaseOf(conf, host, readText)
		return writer{d}, err
	}
}

func (w writer) Write(ctx context.Context, batch service.MessageBatch) (errs []error) {
	calls := w.template.calls(batch)
	for i := range calls {
		calls[i].statement = calls[i].asWrite()
	}
	w.run(ctx, sendable(calls))
	for i, c := range calls {
		if c.err == nil {
			continue
		}
		if errs == nil {
			errs = make([]error, len(calls))
		}
		errs[i] = c.err
	}
	return errs
}

func sendable(calls []call) []*call {
	some := make([]*call, 0, len(calls))
	for i := range calls {
		if calls[i].err == nil {
			some = append(some, &calls[i])
		}
	}
	return some
}
