package s3

import "sync/atomic"

// A claim counts what stands between an object and its deletion: the scan, and each message that is not settled.
type claim struct {
	key, etag string
	// done, if set, is called when none is left, unless the object is to be kept.
	done func(*claim)

	left atomic.Int64
	kept atomic.Bool
}

// newClaim counts the scan.
func newClaim(key string, done func(*claim)) *claim {
	c := &claim{key: key, done: done}
	c.left.Store(1)
	return c
}

func (c *claim) add(messages int) { c.left.Add(int64(messages)) }

// keep is for an object of which something was refused or skipped. It has to come before the release.
func (c *claim) keep() { c.kept.Store(true) }

func (c *claim) release() {
	left := c.left.Add(-1)
	if left == 0 && c.done != nil && !c.kept.Load() {
		c.done(c)
	}
}

// settleOf returns the Settle for the messages of records. It holds on to none of their bodies.
func settleOf(records []record) func(refused []bool) {
	claims := make([]*claim, 0, len(records))
	for _, r := range records {
		for range r.batch {
			claims = append(claims, r.claim)
		}
	}
	return func(refused []bool) {
		for i, c := range claims {
			if refused != nil && refused[i] {
				c.keep()
			}
			c.release()
		}
	}
}
