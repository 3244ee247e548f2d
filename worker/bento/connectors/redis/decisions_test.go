package redis

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

type errorReply string

func (e errorReply) Error() string { return string(e) }
func (errorReply) RedisError()     {}

func TestAReplyIsSortedByItsCodeAlone(t *testing.T) {
	isOutageByCode := map[string]bool{
		"LOADING": true, "OOM": true, "READONLY": true, "WRONGPASS": true, "BUSY": true, "CLUSTERDOWN": true,
		"ERR": false, "WRONGTYPE": false, "BUSYKEY": false, "NOSCRIPT": false, "NOPERM": false,
	}
	codes := rapid.SampledFrom(slices.Sorted(maps.Keys(isOutageByCode)))
	rapid.Check(t, func(t *rapid.T) {
		code := codes.Draw(t, "code")
		err := fmt.Errorf("wrapped: %w", errorReply(code+" about "+codes.Draw(t, "quoted")+" EOF"))
		if isOutage(err) != isOutageByCode[code] || mayHaveRun(err) {
			t.Fatalf("%v: outage %t, may have run %t", err, isOutage(err), mayHaveRun(err))
		}
	})
	for err, hasRun := range map[error]bool{
		io.EOF: true, &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}: true, &net.OpError{Op: "dial", Err: io.EOF}: false, goredis.ErrPoolTimeout: false,
	} {
		if !isOutage(err) || mayHaveRun(err) != hasRun {
			t.Errorf("%v: outage %t, may have run %t", err, isOutage(err), mayHaveRun(err))
		}
	}
	if isOutage(goredis.Nil) || isOutage(nil) {
		t.Error("an answer is taken for an outage")
	}
}

func TestTheLedgerAcknowledgesAllThatIsSettledAndNothingElse(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		reads := rapid.SliceOf(rapid.SliceOfN(rapid.Bool(), 1, 5)).Draw(rt, "refusals of each read")
		failures := rapid.SliceOf(rapid.Bool()).Draw(rt, "which attempts fail")
		var mu sync.Mutex
		got, want, wantRefusal := map[entryID]int{}, map[entryID]int{}, false
		l := newLedger(func(ids []entryID) error {
			mu.Lock()
			defer mu.Unlock()
			if len(failures) > 0 {
				fails := failures[0]
				failures = failures[1:]
				if fails {
					return io.EOF
				}
			}
			for _, id := range ids {
				got[id]++
			}
			return nil
		})
		synctest.Test(t, func(*testing.T) {
			l.open([]entryID{{id: "unsettled"}})
			for i, refused := range reads {
				ids := make([]entryID, len(refused))
				for j := range ids {
					ids[j], wantRefusal = entryID{id: fmt.Sprint(i, "-", j)}, wantRefusal || refused[j]
					if !refused[j] {
						want[ids[j]] = 1
					}
				}
				l.open(ids)
				l.settle(ids, refused)
				synctest.Wait()
			}
			<-time.After(time.Hour)
		})
		if !maps.Equal(got, want) || len(l.inHand) != 1 || l.trouble() != nil || l.takeRefusal() != wantRefusal {
			rt.Fatalf("acknowledged %v, want %v; in hand %v; trouble %v", got, want, l.inHand, l.trouble())
		}
	})
}

func TestPushesAreMergedWithEachBodyOnItsKeyAndInOrder(t *testing.T) {
	w := build(t, listOutputSpec(), newListWriter, `{url: "redis://127.0.0.1:1", key: '${! @key.not_null() }'}`).(*writer)
	rapid.Check(t, func(t *rapid.T) {
		var batch service.MessageBatch
		var got, want []string
		keys := rapid.SliceOf(rapid.SampledFrom([]string{"a", "a", "b c", ""})).Draw(t, "keys")
		for i, key := range keys {
			batch = append(batch, service.NewMessage(fmt.Append(nil, i)))
			if key != "" {
				batch[i].MetaSetMut("key", key)
				want = append(want, fmt.Sprint(key, "=", i))
			}
		}
		errs := make([]error, len(batch))
		calls, callOf := w.callsFor(batch, errs)
		for _, args := range calls {
			for _, body := range args[2:] {
				got = append(got, fmt.Sprintf("%s=%s", args[1], body))
			}
		}
		for i, key := range keys {
			if (errs[i] != nil) != (key == "") || key != "" && calls[callOf[i]][1] != key {
				t.Fatalf("message %d has command %d and error %v", i, callOf[i], errs[i])
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestAnyReplyBecomesJSON(t *testing.T) {
	got, err := json.Marshal(documentOf([]any{map[any]any{int64(1): math.Inf(-1)}, nil, 1.5, errors.New("ERR no")}))
	if string(got) != `[{"1":"-inf"},null,1.5,"ERR no"]` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestABadConfigIsRefusedWithoutItsPassword(t *testing.T) {
	for config, want := range map[string]string{
		`{url: "redis://:hun,ter2@127.0.0.1:1", command: get}`:       "percent-encoded",
		`{url: "http://:hunter2@127.0.0.1:1", command: get}`:         "not that of a Redis server",
		`{url: "redis://127.0.0.1:1", kind: failover, command: get}`: "needs a master",
		`{url: "tcp://127.0.0.1:1", command: SELECT}`:                "would change a connection",
	} {
		conf, err := processorSpec().ParseYAML(config, nil)
		must(t, err)
		_, err = newProcessor(conf, new(connector.Host))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hun") {
			t.Errorf("%s: %v", config, err)
		}
	}
}
