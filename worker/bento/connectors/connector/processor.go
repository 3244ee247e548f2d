package connector

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
)

// A Processor changes each message in place, or sets its error. Any goroutine may call it.
// It connects when it has to, and talks to its server within Host.Outwait.
type Processor interface {
	Process(ctx context.Context, batch service.MessageBatch)
	Close(ctx context.Context) error
}

// RegisterProcessor adds a processor to the engine.
func RegisterProcessor(name string, spec *service.ConfigSpec, traits Traits, construct func(*service.ParsedConfig, *Host) (Processor, error)) {
	if _, taken := service.GlobalEnvironment().GetProcessorConfig(name); taken {
		return
	}
	linked.Processors[name] = traits
	mustRegister(service.RegisterBatchProcessor(name, spec, func(conf *service.ParsedConfig, resources *service.Resources) (service.BatchProcessor, error) {
		host := hostOf(name, conf, resources)
		inner, err := construct(conf, host)
		return processor{Processor: inner, host: host}, host.Hide(err)
	}))
}

type processor struct {
	Processor
	host *Host
}

func (p processor) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	batch = batch.Copy()
	p.Process(ctx, batch)
	for _, msg := range batch {
		if err := msg.GetError(); err != nil && p.host.secrets != nil && p.host.Hide(err).Error() != err.Error() {
			msg.SetError(p.host.Hide(err))
		}
	}
	return []service.MessageBatch{batch}, nil
}

// RegisterCache adds a cache to the engine. It connects when it has to. A call whose error is an Outage is made again, as by Host.Outwait.
func RegisterCache(name string, spec *service.ConfigSpec, traits Traits, construct func(*service.ParsedConfig, *Host) (service.Cache, error)) {
	if _, taken := service.GlobalEnvironment().GetCacheConfig(name); taken {
		return
	}
	linked.Caches[name] = traits
	mustRegister(service.RegisterCache(name, spec, func(conf *service.ParsedConfig, resources *service.Resources) (service.Cache, error) {
		host := hostOf(name, conf, resources)
		inner, err := construct(conf, host)
		return cache{Cache: inner, host: host}, host.Hide(err)
	}))
}

type cache struct {
	service.Cache
	host *Host
}

func (c cache) Get(ctx context.Context, key string) (value []byte, err error) {
	err = c.host.Outwait(ctx, func() (err error) {
		value, err = c.Cache.Get(ctx, key)
		return err
	})
	return value, err
}

func (c cache) Set(ctx context.Context, key string, value []byte, ttl *time.Duration) error {
	return c.host.Outwait(ctx, func() error { return c.Cache.Set(ctx, key, value, ttl) })
}

func (c cache) Add(ctx context.Context, key string, value []byte, ttl *time.Duration) error {
	tries := 0
	return c.host.Outwait(ctx, func() error {
		tries++
		err := c.Cache.Add(ctx, key, value, ttl)
		if tries == 1 || !errors.Is(err, service.ErrKeyAlreadyExists) {
			return err
		}
		// An earlier try may have got through, and only its answer been lost.
		stored, getErr := c.Cache.Get(ctx, key)
		if IsOutage(getErr) || bytes.Equal(stored, value) {
			return getErr
		}
		return err
	})
}

func (c cache) Delete(ctx context.Context, key string) error {
	return c.host.Outwait(ctx, func() error { return c.Cache.Delete(ctx, key) })
}
