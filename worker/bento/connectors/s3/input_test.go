package s3

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line may give another.
	os.Exit(m.Run())
}

// atOnce is an outwait with no pauses.
func atOnce(ctx context.Context, try func(time.Duration) error) error {
	for {
		err := try(time.Minute)
		if !connector.IsOutage(err) || ctx.Err() != nil {
			return err
		}
	}
}

func noise(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(body)
	return body
}

func TestObjectsComeWholeAndInOrderThroughBrokenConnections(t *testing.T) {
	server := new(fake)
	b := serve(t, server)
	rapid.Check(t, func(t *rapid.T) {
		objects := rapid.MapOfN(rapid.StringMatching(`[a-c +%é\x01]{1,4}`), rapid.Map(rapid.IntRange(0, 3000), noise), 0, 40).Draw(t, "objects")
		if rapid.IntRange(0, 19).Draw(t, "large") == 10 {
			objects["b-large"] = noise(smallObject + 1)
		}
		pageSize, cuts := rapid.IntRange(1, 40).Draw(t, "page"), rapid.SliceOf(rapid.IntRange(0, 2000)).Draw(t, "cuts")
		server.with(func() { server.objects, server.pageSize, server.cuts = objects, pageSize, cuts })
		l := newListing(t.Context(), b, "", atOnce)
		for _, key := range slices.Sorted(maps.Keys(objects)) {
			o, ok := l.next(t.Context())
			if !ok || o.key != key {
				t.Fatalf("%q did not come next", key)
			}
			openErr := o.open()
			body, err := io.ReadAll(o)
			if err != nil || openErr != nil || !bytes.Equal(body, objects[key]) {
				t.Fatalf("%q has %d bytes, want %d: %v, %v", key, len(body), len(objects[key]), openErr, err)
			}
			o.close()
		}
		if o, ok := l.next(t.Context()); ok {
			t.Fatalf("%q came after the last", o.key)
		}
	})
}

func TestFetchingAheadIsBounded(t *testing.T) {
	for size, want := range map[int]int{10: aheadObjects, 1 << 20: aheadBytes >> 20, smallObject + 1: 0} {
		server := &fake{objects: map[string][]byte{}, pageSize: 1000}
		for i, body := 0, noise(size); i < 100; i++ {
			server.objects[fmt.Sprint(i)] = body
		}
		l := newListing(t.Context(), serve(t, server), "", atOnce)
		first, _ := l.next(t.Context())
		for _, o := range append(l.ahead, first) {
			o.fetching.Wait()
		}
		server.with(func() {
			if server.gets != want {
				t.Errorf("%d objects of %d bytes were fetched, want %d", server.gets, size, want)
			}
		})
	}
}

func TestPartsOfTwoObjectsAreNeverJoined(t *testing.T) {
	for name, c := range map[string]struct {
		then    map[string][]byte
		ignores string
		want    error
	}{
		"replaced":             {map[string][]byte{"k": []byte("9876543210")}, "", errChanged},
		"replaced, unasked":    {map[string][]byte{"k": []byte("9876543210")}, "If-Match", errChanged},
		"deleted":              {nil, "", errChanged},
		"a server of no range": {map[string][]byte{"k": []byte("0123456789")}, "Range", errNoRange},
	} {
		t.Run(name, func(t *testing.T) {
			server := &fake{objects: map[string][]byte{"k": []byte("0123456789")}, cuts: []int{4}, ignores: c.ignores}
			o := newObject(t.Context(), serve(t, server), "k", atOnce)
			openErr := o.open()
			server.with(func() { server.objects = c.then })
			body, err := io.ReadAll(o)
			if openErr != nil || string(body) != "0123" || !errors.Is(err, c.want) || !errors.Is(o.failure(), c.want) || o.isAbandoned() {
				t.Errorf("got %q: %v, %v", body, openErr, err)
			}
		})
	}
}

func TestWrongChecksumFailsAnObject(t *testing.T) {
	o := newObject(t.Context(), serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amz-Checksum-Crc32", "2JMqrA==") // That of "hi".
		fmt.Fprint(w, "ho")
	})), "k", atOnce)
	o.fetchEarly(2)
	if err := o.open(); err != nil || o.failure() == nil || o.isAbandoned() {
		t.Errorf("got %v, and the failure %v", err, o.failure())
	}
}

func TestSilenceIsAnOutage(t *testing.T) {
	for _, sent := range []string{"", "part"} {
		o := newObject(t.Context(), serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if sent != "" {
				fmt.Fprint(w, sent)
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
		})), "k", atOnce)
		o.buffer = make([]byte, 100)
		var err error
		for err == nil {
			err = o.receive(50 * time.Millisecond)
		}
		if !connector.IsOutage(err) {
			t.Errorf("after %q: %v", sent, err)
		}
	}
}

func TestQueueShowsAnOutageAfterItsRecordsAndUntilItIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, ctx, over := newQueue(), t.Context(), make(chan struct{})
		q.push(ctx, record{batch: make(service.MessageBatch, 1)})
		var patience time.Duration
		go func() {
			_ = q.outwait(ctx, func(given time.Duration) error {
				select {
				case <-over:
					patience = given
					return nil
				case <-time.After(given):
					return connector.Outage(errSilent)
				}
			})
			q.end()
		}()
		<-time.After(time.Hour)
		if records, err := q.take(ctx, 9); len(records) != 1 {
			t.Errorf("the record did not come: %v", err)
		}
		if _, err := q.take(ctx, 9); !connector.IsOutage(err) || q.reached(ctx) == nil {
			t.Errorf("got %v", err)
		}
		close(over)
		<-time.After(longestPause)
		synctest.Wait()
		if _, err := q.take(ctx, 9); !errors.Is(err, service.ErrEndOfInput) || q.reached(ctx) != nil || patience != longestPatience {
			t.Errorf("got %v, with a patience of %v", err, patience)
		}
	})
}

func TestOnlyObjectsThatAreWhollySettledAreDeleted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q, deleted := newQueue(), map[*claim]int{}
		// unsettled counts an object's messages and its scan. spoilt is set if one was refused or skipped.
		unsettled, spoilt, owner := map[*claim]int{}, map[*claim]bool{}, map[*service.Message]*claim{}
		var scanning *claim
		var reads [][]record
		t.Repeat(map[string]func(*rapid.T){
			"scan": func(t *rapid.T) {
				if scanning == nil {
					scanning = newClaim("k", func(c *claim) { deleted[c]++ })
					unsettled[scanning] = 1
				}
				switch parts := rapid.SampledFrom([]int{-1, 0, 0, 1, 1, 1, 1, 3}).Draw(t, "parts"); parts {
				case -1:
					scanning.keep()
					spoilt[scanning] = true
				case 0:
					scanning.release()
					unsettled[scanning]--
					scanning = nil
				default:
					r := record{claim: scanning}
					for i := range parts {
						r.batch = append(r.batch, service.NewMessage(nil))
						owner[r.batch[i]] = scanning
					}
					scanning.add(parts)
					unsettled[scanning] += parts
					q.push(t.Context(), r)
				}
			},
			"read": func(t *rapid.T) {
				if len(q.records) == 0 {
					t.Skip()
				}
				most := rapid.IntRange(1, 5).Draw(t, "most")
				records, _ := q.take(t.Context(), most)
				if len(records) > most || (len(records) > 1 && slices.ContainsFunc(records, func(r record) bool { return len(r.batch) > 1 })) {
					t.Fatalf("these came together: %v", records)
				}
				reads = append(reads, records)
			},
			"settle": func(t *rapid.T) {
				if len(reads) == 0 {
					t.Skip()
				}
				at := rapid.IntRange(0, len(reads)-1).Draw(t, "read")
				var refused []bool
				for _, r := range reads[at] {
					for _, msg := range r.batch {
						isRefused := rapid.IntRange(0, 9).Draw(t, "fate") == 5
						refused, spoilt[owner[msg]] = append(refused, isRefused), spoilt[owner[msg]] || isRefused
						unsettled[owner[msg]]--
					}
				}
				if !slices.Contains(refused, true) {
					refused = nil
				}
				settleOf(reads[at])(refused)
				reads = slices.Delete(reads, at, at+1)
			},
			"": func(t *rapid.T) {
				for c, left := range unsettled {
					if want := left == 0 && !spoilt[c]; (deleted[c] > 0) != want || deleted[c] > 1 {
						t.Fatalf("deleted %d times with %d unsettled; spoilt: %v", deleted[c], left, spoilt[c])
					}
				}
			},
		})
	})
}
