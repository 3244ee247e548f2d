package inside

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
)

// mostConvicted bounds the batches that a list remembers to have killed workers.
const mostConvicted = 1024

// charges are what the workers so far have found out about one list. Each keeps for the next which batch it has
// in hand. One that is found there is a suspect, and each death while it is tried alone is an attempt.
type charges struct {
	inHandKey, convictedKey string
	suspect                 string
	attempts                int
	// convicted has each batch that has used up its attempts, and left those that this list has yet to fail.
	// One stands for one message in each worker, so an input that always says the same is not silenced.
	convicted, left []string
	// news is what the supervisor has yet to keep.
	news map[string][]byte
}

func chargesOf(kept map[string][]byte, list string, allowed int) *charges {
	c := &charges{inHandKey: "in hand " + list, convictedKey: "convicted " + list, news: map[string][]byte{}}
	c.convicted = strings.Fields(string(kept[c.convictedKey]))
	_, _ = fmt.Sscan(string(kept[c.inHandKey]), &c.suspect, &c.attempts) // There may be none.
	if c.suspect != "" && c.attempts >= allowed {
		c.convicted = append(c.convicted[max(0, len(c.convicted)+1-mostConvicted):], c.suspect)
		c.news[c.convictedKey], c.suspect = []byte(strings.Join(c.convicted, " ")), ""
	}
	c.left = slices.Clone(c.convicted)
	return c
}

// spend reports whether a batch is to fail without being tried.
func (c *charges) spend(batch string) bool {
	i := slices.Index(c.left, batch)
	if i >= 0 {
		c.left = slices.Delete(c.left, i, i+1)
	}
	return i >= 0
}

// take returns the change that says that a batch is in hand, and whether it is the suspect.
func (c *charges) take(batch string) (change map[string][]byte, isSuspect bool) {
	attempts := 0
	if batch == c.suspect {
		attempts = c.attempts + 1
	}
	change, c.news = c.news, map[string][]byte{}
	change[c.inHandKey] = fmt.Append(nil, batch, " ", attempts)
	if attempts > 0 {
		c.suspect = "" // If this worker lives, it was not to blame.
	}
	return change, attempts > 0
}

// fingerprint leaves out metadata, which has times and offsets that may differ when a message comes again.
func fingerprint(batch service.MessageBatch) string {
	sum := sha256.New()
	for _, msg := range batch {
		body, _ := msg.Copy().AsBytes() // A document that has been encoded keeps that form.
		sum.Write(binary.AppendUvarint(nil, uint64(len(body))))
		sum.Write(body)
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// runCharged is run for a worker that has to expect poison.
func (l *list) runCharged(ctx context.Context, batch service.MessageBatch) (results []service.MessageBatch, err error) {
	c, name := l.charges, fingerprint(batch)
	switch isConvicted := c.spend(name); {
	case isConvicted && len(batch) == 1:
		return []service.MessageBatch{{convict(batch[0], l.route, l.Attempts)}}, nil
	case isConvicted:
		for i := 0; i < len(batch) && err == nil; i++ {
			var made []service.MessageBatch
			made, err = l.runCharged(ctx, batch[i:i+1:i+1])
			results = append(results, made...)
		}
		return results, err
	}
	change, isSuspect := c.take(name)
	lock := l.alone.RLocker()
	if isSuspect {
		lock = &l.alone
	}
	lock.Lock()
	defer lock.Unlock()
	feed.Keep(l.Session, change)
	defer l.Session.Keep(c.inHandKey, []byte{})
	return l.run(ctx, batch)
}
