package redis

import (
	"context"
	"errors"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func cacheSpec() *service.ConfigSpec {
	return specOf("Keeps each item as a string key.",
		service.NewStringField("prefix").Optional().Description("Goes before each key."),
		service.NewDurationField("default_ttl").Optional().Advanced().Description("How long an item lasts that is given no time. Without it, for ever."),
		service.NewObjectField("retries",
			service.NewDurationField("initial_interval").Default("500ms"),
			service.NewDurationField("max_interval").Default("1s"),
			service.NewDurationField("max_elapsed_time").Default("5s"),
		).Advanced().Description(noEffect),
	)
}

type cache struct {
	*client
	prefix string
	ttl    time.Duration
}

func newCache(conf *service.ParsedConfig, host *connector.Host) (service.Cache, error) {
	f := &connector.Fields{ParsedConfig: conf}
	c := &cache{client: newClient(f, host), prefix: f.Text("prefix")}
	if f.Text("default_ttl") != "" {
		c.ttl = f.Duration("default_ttl")
	}
	return c, f.Err
}

func (c *cache) do(ctx context.Context, command goredis.Cmder) error {
	return c.round(ctx, []goredis.Cmder{command})[0]
}

func (c *cache) Get(ctx context.Context, key string) ([]byte, error) {
	command := goredis.NewStringCmd(ctx, "get", c.prefix+key)
	if err := c.do(ctx, command); errors.Is(err, goredis.Nil) {
		return nil, service.ErrKeyNotFound
	} else if err != nil {
		return nil, err
	}
	return []byte(command.Val()), nil
}

func (c *cache) Set(ctx context.Context, key string, value []byte, ttl *time.Duration) error {
	return c.set(ctx, ttl, "set", c.prefix+key, value)
}

func (c *cache) Add(ctx context.Context, key string, value []byte, ttl *time.Duration) error {
	err := c.set(ctx, ttl, "set", c.prefix+key, value, "nx")
	if errors.Is(err, goredis.Nil) {
		return service.ErrKeyAlreadyExists
	}
	return err
}

func (c *cache) set(ctx context.Context, ttl *time.Duration, args ...any) error {
	if ttl == nil {
		ttl = &c.ttl
	}
	if *ttl > 0 {
		args = append(args, "px", max(1, ttl.Milliseconds()))
	}
	return c.do(ctx, goredis.NewCmd(ctx, args...))
}

func (c *cache) Delete(ctx context.Context, key string) error {
	return c.do(ctx, goredis.NewCmd(ctx, "del", c.prefix+key))
}
