package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// Register adds the input and the output to the engine.
func Register() {
	connector.RegisterInput("aws_s3", inputSpec(), connector.Traits{Lacks: []string{"sqs"}}, newReader)
	connector.RegisterOutput("aws_s3", outputSpec(), connector.Traits{Coalesces: true}, newWriter)
}

func inputSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Summary("Reads the objects under a prefix of an S3 bucket, in the order of their keys, and then ends.").
		Fields(bucketFields()...).Fields(connector.ScannerFields("to_the_end")...).
		Fields(service.NewStringField("prefix").Default(""), service.NewBoolField("delete_objects").Default(false))
}

// reader has one goroutine that scans object after object into a queue, from which Read takes.
type reader struct {
	host    *connector.Host
	bucket  *bucket
	prefix  string
	scanner connector.Scanner
	queue   *queue
	// deleter is nil without delete_objects.
	deleter *deleter

	stop     context.CancelFunc
	scanning sync.WaitGroup
}

func newReader(conf *service.ParsedConfig, host *connector.Host) (connector.Reader, error) {
	f := &connector.Fields{ParsedConfig: conf}
	r := &reader{host: host, bucket: bucketOf(f), prefix: connector.Get(f, f.FieldString, "prefix"), queue: newQueue()}
	if connector.Get(f, f.FieldBool, "delete_objects") {
		r.deleter = newDeleter(host, r.bucket)
	}
	var err error
	r.scanner, err = host.Scanner(conf)
	return r, errors.Join(f.Err, err)
}

func (r *reader) Connect(ctx context.Context) error {
	if r.stop == nil {
		var open context.Context
		open, r.stop = context.WithCancel(context.Background())
		r.scanning.Go(func() { r.scanAll(open) })
	}
	return r.queue.reached(ctx)
}

func (r *reader) scanAll(ctx context.Context) {
	objects := newListing(ctx, r.bucket, r.prefix, r.queue.outwait)
	for {
		r.deleter.awaitRoom(ctx)
		o, ok := objects.next(ctx)
		if !ok {
			break
		}
		r.scan(o)
	}
	if ctx.Err() == nil {
		r.queue.end()
	}
}

// scan queues the records of one object.
func (r *reader) scan(o *object) {
	defer o.close()
	claim := r.deleter.claim(o.key)
	defer claim.release()
	passOver := func(err error) {
		claim.keep()
		if !o.isAbandoned() {
			r.host.PassOver(fmt.Errorf("object %q: %w", o.key, err))
		}
	}
	err := o.open()
	if isGone(err) {
		claim.keep()
		r.host.Logger().Infof("The object %q was deleted before its turn", o.key)
		return
	}
	if err != nil {
		passOver(err)
		return
	}
	claim.etag = o.etag
	err = r.scanner.Scan(o.ctx, o, o.key, func(batch service.MessageBatch, size int) {
		for _, msg := range batch {
			o.describe(msg)
		}
		claim.add(len(batch))
		r.queue.push(o.ctx, record{batch: batch, size: size + o.metadataSize, claim: claim})
	}, passOver)
	switch {
	case o.failure() != nil: // A scanner may take that for the end.
		passOver(o.failure())
	case errors.Is(err, io.EOF) && o.size == 0: // It has no header to decompress, like the marker of a folder.
	case err != nil:
		passOver(err)
	}
}

func (r *reader) Read(ctx context.Context, most int) (connector.Messages, error) {
	records, err := r.queue.take(ctx, most)
	if err != nil {
		return connector.Messages{}, err
	}
	read := connector.Messages{Batch: make(service.MessageBatch, 0, len(records)), Joined: len(records[0].batch) > 1}
	for _, each := range records {
		read.Batch = append(read.Batch, each.batch...)
	}
	if r.deleter != nil {
		read.Settle = settleOf(records)
	}
	return read, nil
}

func (r *reader) Close(ctx context.Context) error {
	if r.stop != nil {
		r.stop()
	}
	r.scanning.Wait()
	r.deleter.close(ctx)
	return nil
}
