package nats

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

func markOf(err error) string {
	switch {
	case err == nil:
		return "done"
	case errors.As(err, new(linked.FinalError)):
		return "final"
	case connector.IsOutage(err):
		return "outage"
	}
	return "unmarked"
}

func TestErrorsAreSortedHoweverTheyAreWrapped(t *testing.T) {
	refusal := func(id server.ErrorIdentifier) error {
		return &jetstream.APIError{Code: server.ApiErrors[id].Code, ErrorCode: jetstream.ErrorCode(server.ApiErrors[id].ErrCode)}
	}
	marks := map[string][]error{
		"final": {
			nats.ErrMaxPayload, nats.ErrBadSubject, jetstream.ErrInvalidKey, refusal(server.JSStreamMessageExceedsMaximumErr),
			refusal(server.JSStreamHeaderExceedsMaximumErr), refusal(server.JSStreamWrongLastSequenceErrF), refusal(server.JSStreamWrongLastMsgIDErrF),
			refusal(server.JSStreamNotMatchErr), refusal(server.JSStreamRollupFailedF), refusal(server.JSMessageTTLInvalidErr), refusal(server.JSMessageTTLDisabledErr),
		},
		"outage": {
			io.EOF, context.DeadlineExceeded, nats.ErrNoResponders, nats.ErrAuthorization, nats.ErrReconnectBufExceeded, nats.ErrConnectionClosed,
			refusal(server.JSStreamStoreFailedF), refusal(server.JSAccountResourcesExceededErr), refusal(server.JSStreamSealedErr),
			refusal(server.JSStreamNotFoundErr), refusal(server.JSStreamTooManyRequests), refusal(server.JSClusterNotAvailErr),
		},
		"unmarked": {refusal(server.JSMessageIncrInvalidErr)},
	}
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SampledFrom([]string{"final", "outage", "unmarked"}).Draw(t, "mark")
		err := rapid.SampledFrom(marks[want]).Draw(t, "error")
		for range rapid.IntRange(0, 2).Draw(t, "depth") {
			err = fmt.Errorf("%s: %w", rapid.SampledFrom([]string{"timeout", nats.ErrMaxPayload.Error()}).Draw(t, "text"), err)
		}
		if got := markOf(sorted(err)); got != want {
			t.Fatalf("%v is %s", err, got)
		}
	})
}

func TestLedgerAnswersOnlyWhatIsSettledAndRenewsTheRest(t *testing.T) {
	const age = time.Second
	large := make([]byte, aheadBytes/3)
	rapid.Check(t, func(t *rapid.T) {
		var l ledger
		now, stream, deliveries := time.Unix(0, 0), 0, 0
		// The model names a message by its stream and sequence. current is the one that the server has at a sequence.
		var unread []string
		var read []arrival
		current, replies, heard := map[uint64]string{}, map[string]string{}, map[string]time.Time{}
		t.Repeat(map[string]func(*rapid.T){
			"deliver": func(t *rapid.T) {
				sequence := rapid.Uint64Range(1, 8).Draw(t, "sequence")
				deliveries++
				name, reply := fmt.Sprint(stream, "/", sequence), fmt.Sprintf("$JS.ACK.S.c.1.%d.%d.%d.0", sequence, deliveries, stream)
				s, _ := parseStamp(reply)
				l.receive(&nats.Msg{Reply: reply, Data: large[:rapid.SampledFrom([]int{0, len(large)}).Draw(t, "size")]}, s, now)
				if current[sequence] != name {
					unread = append(unread, name)
				}
				current[sequence], replies[name], heard[name] = name, reply, now
			},
			"replace the stream": func(*rapid.T) { stream++ },
			"read": func(t *rapid.T) {
				most := rapid.IntRange(1, 4).Draw(t, "most")
				taken := l.take(most)
				if len(taken) > most || len(taken) == 0 && len(unread) > 0 {
					t.Fatalf("took %d of %d", len(taken), len(unread))
				}
				for i, a := range taken {
					if name := a.stamp.storedAt + "/" + a.stamp.streamSequence; name != unread[i] || a.msg == nil && i < len(taken)-1 {
						t.Fatalf("number %d is %s, and unread are %v", i, name, unread)
					}
				}
				unread, read = unread[len(taken):], append(read, taken...)
			},
			"settle": func(t *rapid.T) {
				if len(read) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(read)-1).Draw(t, "which")
				a, text := read[i], rapid.SampledFrom([]string{answerDone, answerRefused}).Draw(t, "answer")
				var want []answer
				if name := a.stamp.storedAt + "/" + a.stamp.streamSequence; current[a.stamp.sequence] == name {
					want = []answer{{to: replies[name], text: text}}
					delete(current, a.stamp.sequence)
				}
				l.settle(a.of, text)
				if !slices.Equal(l.owed, want) {
					t.Fatalf("it owes %v, want %v", l.owed, want)
				}
				read, l.owed = slices.Delete(read, i, i+1), nil
			},
			"renew": func(t *rapid.T) {
				now = now.Add(time.Duration(rapid.Int64Range(0, int64(age)).Draw(t, "time")))
				due := l.renewals(now, age)
				for _, name := range current {
					if isDue := now.Sub(heard[name]) >= age; isDue != slices.Contains(due, answer{to: replies[name], text: answerInProgress}) {
						t.Fatalf("%s was last heard of %s ago, and it renews %v", name, now.Sub(heard[name]), due)
					} else if isDue {
						heard[name] = now
					}
				}
			},
			"": func(t *rapid.T) {
				if len(l.owed) > 0 || l.aheadBytes > aheadBytes+len(large)+1000 || len(unread) == 0 && l.aheadBytes != 0 {
					t.Fatalf("it owes %v, and has %d bytes for %d messages", l.owed, l.aheadBytes, len(unread))
				}
			},
		})
		var want []answer
		for sequence := range uint64(9) {
			if name, held := current[sequence]; held {
				want = append(want, answer{to: replies[name], text: answerRefused})
			}
		}
		l.handBack()
		if !slices.Equal(l.owed, want) {
			t.Fatalf("it hands back %v, want %v", l.owed, want)
		}
	})
}

func TestPullsFollowTheGearsPace(t *testing.T) {
	var d demand
	now := time.Unix(1, 0)
	for range 10 {
		now = now.Add(time.Millisecond)
		d.add(d.size(now), now)
	}
	if fast, idle := d.size(now), d.size(now.Add(time.Second)); fast != mostPulled || idle != fewestPulled {
		t.Errorf("it asks for %d when fast, and %d after a pause", fast, idle)
	}
}

func FuzzStampAgreesWithTheClient(f *testing.F) {
	for _, reply := range []string{"$JS.ACK.S.c.1.2.3.4.5", "$JS.ACK._.h.S.c.1.2.3.4.5", "$JS.ACK.d.h.S.c.1.2.3.4.5.x", "$JS.ACK.S.c.1.2.3.4.5.6", "$JS.FC.S.c.x", ""} {
		f.Add(reply)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		got, ok := parseStamp(reply)
		want, err := (&nats.Msg{Reply: reply, Sub: new(nats.Subscription)}).Metadata()
		if ok && (err != nil || got.sequence != want.Sequence.Stream || got.domain != want.Domain) || !ok && err == nil && want.Sequence.Stream != 0 && len(reply) < 36 {
			t.Fatalf("%+v, %t; the client has %+v, %v", got, ok, want, err)
		}
	})
}

func FuzzAcceptedSubjectIsOneToTheServer(f *testing.F) {
	for _, subject := range []string{"a.b", "a..b", "a b", "a\r\nPUB b", "a.>", "a.>.b", "*", ".", "a\f", "é"} {
		f.Add(subject)
	}
	f.Fuzz(func(t *testing.T, subject string) {
		if checkFilter(subject) == nil && !server.IsValidSubject(subject) {
			t.Fatalf("%q is accepted", subject)
		}
	})
}

func TestDenialNamesItsSubjectAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		subjects := rapid.StringMatching(`[a"\\é.]{1,4}`)
		subject, other := subjects.Draw(t, "subject"), subjects.Draw(t, "other")
		complaint := fmt.Errorf("%w: Permissions Violation for Subscription to %q using queue %q", nats.ErrPermissionViolation, subject, other)
		if !denies(complaint, subject) || denies(complaint, other) != (subject == other) || denies(errors.New(strconv.Quote(subject)), subject) {
			t.Fatal(complaint)
		}
	})
}

func TestURLsShowNoSecret(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`Z[Z:/?#%@ ]{0,3}Z`).Draw(t, "secret")
		text := rapid.SampledFrom([]string{"", "nats://", "tls://"}).Draw(t, "scheme") + rapid.SampledFrom([]string{"", "user:"}).Draw(t, "user") + secret + "@host:1"
		urls, hosts, err := parseURLs([]string{"a:1, b:2", text})
		if shown := fmt.Sprint(hosts, err); strings.Contains(shown, "Z") || err == nil && len(urls) != 3 {
			t.Fatalf("%q gives %q and %s", text, urls, shown)
		}
	})
}
