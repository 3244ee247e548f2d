package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// longestKey leaves room for the bucket's name, which a request's subject has twice.
const longestKey = longestSubject - 600

func bucketSpec() *service.ConfigSpec {
	return specOf("Keeps values in a JetStream bucket.", service.NewStringField("bucket"))
}

// A bucket is a cache. How long a key lives is the bucket's setting on the server.
type bucket struct {
	*link
	name   string
	handle atomic.Pointer[bucketHandle]
}

type bucketHandle struct {
	jetstream.KeyValue
	session *session
}

func newBucket(conf *service.ParsedConfig, host *connector.Host) (service.Cache, error) {
	f := &connector.Fields{ParsedConfig: conf}
	b := &bucket{link: newLink(f, host), name: f.Text("bucket")}
	if b.name == "" || strings.Trim(strings.ToLower(b.name), "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
		f.Fail(hint.Wrap(fmt.Errorf("%q cannot be the name of a bucket", b.name), "use letters, digits, - and _"))
	}
	return b, f.Err
}

// use calls the bucket, and sorts the error.
func (b *bucket) use(ctx context.Context, key string, call func(context.Context, jetstream.KeyValue) error) error {
	if len(key) > longestKey {
		return connector.Final(fmt.Errorf("the key has %d bytes, and the limit is %d", len(key), longestKey))
	}
	s, err := b.open(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	kv, err := b.find(ctx, s)
	if err == nil {
		err = call(ctx, kv)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return service.ErrKeyNotFound
	case errors.Is(err, jetstream.ErrKeyExists), errors.Is(err, jetstream.ErrKeyRevisionMismatch):
		return service.ErrKeyAlreadyExists
	case errors.Is(err, jetstream.ErrInvalidKey):
		err = hint.Wrap(err, "a key has letters, digits and - / _ = . only: encode it, as with .encode(\"base64url\")")
	case errors.Is(err, jetstream.ErrBucketNotFound):
		return connector.Outage(hint.Wrap(fmt.Errorf("there is no bucket %s", b.name), "create it"))
	}
	err = sorted(explained(err, s.Conn))
	if connector.IsOutage(err) {
		b.handle.Store(nil) // The bucket may be gone, or come back with other settings.
	}
	return err
}

func (b *bucket) find(ctx context.Context, s *session) (jetstream.KeyValue, error) {
	if known := b.handle.Load(); known != nil && known.session == s {
		return known.KeyValue, nil
	}
	js, err := jetstream.New(s.Conn)
	if err != nil {
		return nil, err
	}
	kv, err := js.KeyValue(ctx, b.name)
	if err == nil {
		b.handle.Store(&bucketHandle{KeyValue: kv, session: s})
	}
	return kv, err
}

func (b *bucket) Get(ctx context.Context, key string) (value []byte, err error) {
	err = b.use(ctx, key, func(ctx context.Context, kv jetstream.KeyValue) error {
		entry, err := kv.Get(ctx, key)
		if err == nil {
			value = entry.Value()
		}
		return err
	})
	return value, err
}

func (b *bucket) Set(ctx context.Context, key string, value []byte, _ *time.Duration) error {
	return b.use(ctx, key, func(ctx context.Context, kv jetstream.KeyValue) error {
		_, err := kv.Put(ctx, key, value)
		return err
	})
}

func (b *bucket) Add(ctx context.Context, key string, value []byte, _ *time.Duration) error {
	return b.use(ctx, key, func(ctx context.Context, kv jetstream.KeyValue) error {
		_, err := kv.Create(ctx, key, value)
		return err
	})
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	return b.use(ctx, key, func(ctx context.Context, kv jetstream.KeyValue) error { return kv.Delete(ctx, key) })
}
