package s3

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// inKeyOrder calls put for each index that has no error yet: side by side as far as slots go, but for one key one after another.
// It begins none after an outage. It returns errs filled in, or nil if there are none.
func inKeyOrder(keys []string, errs []error, slots chan struct{}, put func(i int) error) []error {
	// next links each write to the one after it to the same key. 0 is none.
	next, last := make([]int, len(keys)), make(map[string]int, len(keys))
	var firsts []int
	for i, key := range keys {
		if errs[i] != nil {
			continue
		}
		if before, ok := last[key]; ok {
			next[before] = i
		} else {
			firsts = append(firsts, i)
		}
		last[key] = i
	}

	var outage atomic.Pointer[error]
	try := func(i int) error {
		slots <- struct{}{}
		defer func() { <-slots }()
		if met := outage.Load(); met != nil {
			return *met
		}
		err := put(i)
		if connector.IsOutage(err) {
			outage.CompareAndSwap(nil, &err)
		}
		return err
	}
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range min(len(firsts), cap(slots)) {
		workers.Go(func() {
			for n := int(taken.Add(1)); n <= len(firsts); n = int(taken.Add(1)) {
				for i, more := firsts[n-1], true; more; i, more = next[i], next[i] != 0 {
					errs[i] = try(i)
				}
			}
		})
	}
	workers.Wait()

	// A write that succeeded is made again if its message led to another that failed. So are those after it to its key, or it would undo them.
	if first := slices.IndexFunc(errs, connector.IsOutage); first >= 0 {
		for _, later := range next {
			if later > first && errs[later] == nil {
				errs[later] = errs[first]
			}
		}
	}
	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		return nil
	}
	return errs
}
