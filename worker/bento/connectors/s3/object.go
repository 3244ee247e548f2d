package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// readSize is how much of a large object is asked of its connection at once.
const readSize = 256 << 10

var (
	errChanged = errors.New("it was replaced or deleted while it was being read, so the rest was skipped")
	errNoRange = errors.New("the connection broke, and the server cannot send the rest alone")
)

// An object is read as one stream of bytes, over as many connections as it takes. So a scanner never learns of an outage.
type object struct {
	bucket  *bucket
	key     string
	outwait outwait
	// ctx ends when the object or its input is closed, or with a failure as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// early is the memory for what is fetched before the object's turn. Nothing below is touched until fetching is done.
	early    int64
	fetching sync.WaitGroup

	// These are from the first answer. size is negative if it does not say.
	isOpen       bool
	etag         string
	size         int64
	metadata     []metadatum
	metadataSize int

	// received counts bytes, of which unread are still in buffer.
	received       int64
	buffer, unread []byte
	isComplete     bool
	// connection is nil between two.
	connection *connection
}

type metadatum struct {
	key   string
	value any
}

func newObject(ctx context.Context, b *bucket, key string, outwait outwait) *object {
	o := &object{bucket: b, key: key, outwait: outwait}
	o.ctx, o.cancel = context.WithCancelCause(ctx)
	return o
}

// fetchEarly tries once, in the background, to get an object that was listed with this size. Its turn takes up from wherever that stops.
func (o *object) fetchEarly(size int64) {
	o.early = size + 1 // With room to learn that there is no more.
	o.fetching.Go(func() {
		o.buffer = make([]byte, o.early)
		for err := error(nil); err == nil && !o.isComplete && len(o.unread) < len(o.buffer); {
			err = o.receive(answerTime)
		}
	})
}

// open waits for the object's metadata.
func (o *object) open() error {
	o.fetching.Wait()
	if o.isOpen {
		return nil
	}
	return o.outwait(o.ctx, o.connect)
}

func (o *object) Read(p []byte) (int, error) {
	for len(o.unread) == 0 {
		if o.isComplete {
			return 0, io.EOF
		}
		if err := o.refill(); err != nil {
			o.cancel(err)
			return 0, err
		}
	}
	n := copy(p, o.unread)
	o.unread = o.unread[n:]
	return n, nil
}

func (o *object) refill() error {
	if len(o.buffer) < readSize {
		o.buffer = make([]byte, readSize)
	}
	// A server hangs up on a gear that is held up for long. That is an outage only if it cannot be reached again.
	if o.connection != nil {
		err := o.receive(answerTime)
		if err == nil {
			return nil
		}
	}
	return o.outwait(o.ctx, o.receive)
}

// receive adds to unread, which has to be empty or at the start of the buffer.
func (o *object) receive(patience time.Duration) error {
	if o.connection == nil {
		err := o.connect(patience)
		if err != nil {
			return err
		}
	}
	n, err := o.connection.read(o.buffer[len(o.unread):], patience)
	o.unread, o.received = o.buffer[:len(o.unread)+n], o.received+int64(n)
	isEnd := err == io.EOF                            //nolint:errorlint // Only a bare io.EOF is a clean end.
	if o.received == o.size && err != nil && !isEnd { // It does not match its checksum.
		o.cancel(err)
		return err
	}
	o.isComplete = o.received == o.size || (o.size < 0 && isEnd)
	if err != nil || o.isComplete {
		o.connection.close()
		o.connection = nil
	}
	if err == nil || n > 0 || o.isComplete {
		return nil
	}
	return connector.Outage(fmt.Errorf("object %q, after %d bytes: %s", o.key, o.received, err.Error()))
}

// connect asks for what has not been received, and makes sure that it is of the same object.
func (o *object) connect(patience time.Duration) error {
	in := &sdk.GetObjectInput{Bucket: &o.bucket.name, Key: &o.key, IfMatch: unlessEmpty(o.etag)}
	if o.received > 0 {
		in.Range = aws.String(fmt.Sprintf("bytes=%d-", o.received))
	}
	c, out, err := get(o.ctx, o.bucket, in, patience)
	switch {
	case o.isOpen && (isGone(err) || isReplaced(err)):
		return errChanged
	case connector.IsOutage(err):
		return fmt.Errorf("object %q: %w", o.key, err)
	case err != nil:
		return err
	case !o.isOpen:
		o.learn(out)
	case aws.ToString(out.ETag) != o.etag:
		c.close()
		return errChanged
	case o.received > 0 && !strings.HasPrefix(aws.ToString(out.ContentRange), fmt.Sprintf("bytes %d-", o.received)):
		c.close()
		return errNoRange
	}
	o.connection = c
	return nil
}

func (o *object) learn(out *sdk.GetObjectOutput) {
	o.isOpen, o.etag, o.size = true, aws.ToString(out.ETag), -1
	if out.ContentLength != nil {
		o.size = *out.ContentLength
	}
	add := func(key string, text *string) {
		if text != nil {
			o.metadata, o.metadataSize = append(o.metadata, metadatum{key, *text}), o.metadataSize+len(key)+len(*text)
		}
	}
	add("s3_key", &o.key)
	add("s3_bucket", &o.bucket.name)
	if out.LastModified != nil {
		add("s3_last_modified", aws.String(out.LastModified.Format(time.RFC3339)))
		o.metadata = append(o.metadata, metadatum{"s3_last_modified_unix", out.LastModified.Unix()})
	}
	add("s3_content_type", out.ContentType)
	add("s3_content_encoding", out.ContentEncoding)
	if aws.ToString(out.VersionId) != "null" {
		add("s3_version_id", out.VersionId)
	}
	for key, text := range out.Metadata {
		add(key, &text)
	}
}

func (o *object) describe(msg *service.Message) {
	for _, m := range o.metadata {
		msg.MetaSetMut(m.key, m.value)
	}
}

// failure is why a Read has failed, or why the next would.
func (o *object) failure() error { return context.Cause(o.ctx) }

// isAbandoned reports whether its input has been closed.
func (o *object) isAbandoned() bool { return errors.Is(o.failure(), context.Canceled) }

// close also ends a connection, though a scanner's goroutine may still be reading it.
func (o *object) close() { o.cancel(nil) }
