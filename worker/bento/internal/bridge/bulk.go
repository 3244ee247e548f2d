package bridge

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/run"
)

// A request to the binary costs as much as many messages, so those that wait share one. It takes at most
// about requestTime, and a small share of the gear's timeout, so that slow processors still answer as they go.
const (
	requestTime    = 250 * time.Millisecond
	requestBatches = 1024
)

// bulk is some stages, one after another.
type bulk struct {
	stages  []*stage
	allowed time.Duration
	size    atomic.Int64
}

// Bulk returns what runs some lists of processors, or nil if the worker has a share in them.
func (b *Bridge) Bulk(lists ...*yaml.Node) run.Bulk {
	all := &bulk{allowed: min(requestTime, time.Duration(b.env.Session.Config.TimeoutMS)*time.Millisecond/20)}
	for _, list := range lists {
		parts, whole := b.Lists[list]
		if !whole {
			return nil
		}
		for _, index := range parts {
			all.stages = append(all.stages, b.stages[index])
		}
	}
	if all.stages == nil {
		return nil
	}
	return all
}

func (k *bulk) Size() int { return int(max(1, k.size.Load())) }

func (k *bulk) Pure() bool {
	return !slices.ContainsFunc(k.stages, func(s *stage) bool { return !s.pure })
}

// Run makes one request for each stage.
func (k *bulk) Run(batches []service.MessageBatch) ([][]service.MessageBatch, error) {
	began, results := time.Now(), make([][]service.MessageBatch, len(batches))
	owners := make([]int, len(batches))
	for i := range owners {
		owners[i] = i
	}
	for i := 0; i < len(k.stages) && len(batches) > 0; i++ {
		made, err := k.stages[i].run(batches)
		if err != nil {
			return nil, err
		}
		before := owners
		batches, owners = nil, nil
		for j, owner := range before {
			for _, batch := range made[j] {
				batches, owners = append(batches, batch), append(owners, owner)
			}
		}
	}
	for i, owner := range owners {
		results[owner] = append(results[owner], batches[i])
	}
	fits := int(k.allowed * time.Duration(len(results)) / max(1, time.Since(began)))
	k.size.Store(int64(min(fits, 2*k.Size(), requestBatches)))
	return results, nil
}
