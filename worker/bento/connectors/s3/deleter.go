package s3

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// So many deletions are under way at once. The scan waits while mostOwed are not done.
const deletionsAtOnce, mostOwed = 32, 256

var errReplaced = errors.New("it was replaced after it had been read")

// A deleter deletes objects whose records are all settled. A nil one deletes none.
type deleter struct {
	host   *connector.Host
	bucket *bucket
	ctx    context.Context
	giveUp context.CancelFunc
	slots  chan struct{}
	// owed counts the deletions that are not done, and progress tells of one that is.
	owed     atomic.Int64
	progress chan struct{}
	// unconditional is set for a server that has refused a condition on a deletion.
	unconditional atomic.Bool
}

func newDeleter(host *connector.Host, b *bucket) *deleter {
	d := &deleter{host: host, bucket: b, slots: make(chan struct{}, deletionsAtOnce), progress: make(chan struct{}, 1)}
	d.ctx, d.giveUp = context.WithCancel(context.Background())
	return d
}

func (d *deleter) claim(key string) *claim {
	if d == nil {
		return newClaim(key, nil)
	}
	return newClaim(key, d.owe)
}

func (d *deleter) owe(c *claim) {
	d.owed.Add(1)
	go func() {
		d.slots <- struct{}{}
		err := d.host.Outwait(d.ctx, func() error { return d.deleteUnchanged(c.key, c.etag) })
		<-d.slots
		if err != nil && d.ctx.Err() == nil {
			d.host.Warn(fmt.Sprintf("the object %q stays, and the next run reads it: %v", c.key, err))
		}
		d.owed.Add(-1)
		select {
		case d.progress <- struct{}{}:
		default:
		}
	}()
}

// deleteUnchanged looks first, since some servers ignore the condition on a deletion.
func (d *deleter) deleteUnchanged(key, etag string) error {
	now, err := call(d.ctx, d.bucket, answerTime, (*sdk.Client).HeadObject, &sdk.HeadObjectInput{Bucket: &d.bucket.name, Key: &key})
	if err == nil && aws.ToString(now.ETag) != etag {
		return errReplaced
	}
	if err == nil {
		err = d.delete(key, etag)
	}
	switch {
	case err == nil || isGone(err):
		return nil
	case isReplaced(err):
		return errReplaced
	}
	return fmt.Errorf("cannot delete %q: %w", key, err)
}

func (d *deleter) delete(key, etag string) error {
	in := &sdk.DeleteObjectInput{Bucket: &d.bucket.name, Key: &key}
	if !d.unconditional.Load() {
		in.IfMatch = unlessEmpty(etag)
	}
	_, err := call(d.ctx, d.bucket, answerTime, (*sdk.Client).DeleteObject, in)
	if in.IfMatch != nil && codeOf(err) == "NotImplemented" {
		d.unconditional.Store(true)
		return d.delete(key, etag)
	}
	return err
}

func (d *deleter) awaitRoom(ctx context.Context) {
	for d != nil && d.owed.Load() >= mostOwed && ctx.Err() == nil {
		select {
		case <-d.progress:
		case <-ctx.Done():
		}
	}
}

// close waits for the deletions that are owed: through an outage if the input has come to its end, but at a drain only while they move.
func (d *deleter) close(ctx context.Context) {
	if d == nil {
		return
	}
	for d.owed.Load() > 0 && d.ctx.Err() == nil {
		select {
		case <-d.progress:
		case <-ctx.Done():
			d.abandon()
		case <-time.After(answerTime):
			if d.host.Reading().Err() != nil {
				d.abandon()
			}
		}
	}
	d.giveUp()
}

func (d *deleter) abandon() {
	d.host.Warn(fmt.Sprintf("%d objects are not deleted yet, and the next run reads them", d.owed.Load()))
	d.giveUp()
}
