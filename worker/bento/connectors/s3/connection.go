package s3

import (
	"context"
	"errors"
	"io"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

var errSilent = errors.New("the server does not answer")

// A connection is the body of one answer. It may take any time in all, but is ended if the server keeps silent.
type connection struct {
	body    io.ReadCloser
	ctx     context.Context
	cancel  context.CancelCauseFunc
	silence *time.Timer
}

func get(ctx context.Context, b *bucket, in *sdk.GetObjectInput, patience time.Duration) (*connection, *sdk.GetObjectOutput, error) {
	client, err := b.client(ctx)
	if err != nil {
		return nil, nil, err
	}
	c := new(connection)
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.silence = time.AfterFunc(patience, func() { c.cancel(errSilent) })
	defer c.silence.Stop()
	out, err := client.GetObject(c.ctx, in)
	if err != nil {
		defer c.cancel(nil)
		if c.ctx.Err() != nil {
			return nil, nil, connector.Outage(context.Cause(c.ctx))
		}
		return nil, nil, sorted(err)
	}
	c.body = out.Body
	return c, out, nil
}

func (c *connection) read(p []byte, patience time.Duration) (int, error) {
	c.silence.Reset(patience)
	defer c.silence.Stop()
	return c.body.Read(p)
}

func (c *connection) close() {
	_ = c.body.Close() // Nothing was written.
	c.cancel(nil)
}
