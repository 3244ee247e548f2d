package nats

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A coreWriter follows each batch with a ping. The answer shows that the server has read it, and comes after any complaint.
type coreWriter struct {
	*link
	*composer
}

func newCoreWriter(conf *service.ParsedConfig, host *connector.Host) (connector.Writer, error) {
	f := &connector.Fields{ParsedConfig: conf}
	w := &coreWriter{link: newLink(f, host), composer: newComposer(f, host)}
	return w, f.Err
}

func (w *coreWriter) Write(ctx context.Context, batch service.MessageBatch) []error {
	s, err := w.open(ctx)
	if err != nil {
		return connector.Each(len(batch), err)
	}
	hearing := w.complaints.gather()
	defer hearing.stop()
	reconnects, earlier := s.Stats().Reconnects, s.LastError()

	errs, subjects := make(results, len(batch)), make([]string, len(batch))
	for i, msg := range batch {
		out, err := w.compose(msg)
		if err == nil {
			err = sorted(s.PublishMsg(&out))
		}
		if connector.IsOutage(err) {
			errs.failRest(err)
			return errs
		}
		errs[i], subjects[i] = err, out.Subject
	}

	if err := w.flush(ctx, s.Conn); err != nil {
		errs.failRest(err)
		return errs
	}
	// The count is read last, since a reconnection clears the error.
	switch last := s.LastError(); {
	case s.Stats().Reconnects != reconnects:
		errs.failRest(w.broken())
	case last == nil || errors.Is(last, earlier):
	case errors.Is(last, nats.ErrPermissionViolation) && hearing.await(ctx, last):
		for i, subject := range subjects {
			if errs[i] == nil {
				errs[i] = hearing.denial(subject)
			}
		}
	default:
		errs.failRest(connector.Outage(last))
	}
	return connector.OrNil(errs)
}
