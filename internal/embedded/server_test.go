package embedded

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/procfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, dir, key string, atomic bool) (*Server, jetstream.JetStream, jetstream.Stream) {
	t.Helper()
	s := New(dir, Options{Key: key})
	t.Cleanup(s.Close)
	js, err := s.JetStream(t.Context())
	check(t, err)
	stream, err := js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: "s", AllowAtomicPublish: atomic})
	check(t, err)
	return s, js, stream
}

// restart has the server start again from what is on disk, as after a write error.
func restart(t *testing.T, s *Server) {
	t.Helper()
	s.running.Load().fail(errors.New("a write failed"))
	_, err := s.JetStream(t.Context())
	check(t, err)
}

func numbered(n int) []*nats.Msg {
	msgs := make([]*nats.Msg, n)
	for i := range msgs {
		id := strconv.Itoa(i)
		msgs[i] = &nats.Msg{Subject: "s", Data: []byte("secret " + id), Header: nats.Header{jetstream.MsgIDHeader: {id}}}
	}
	return msgs
}

func wantStored(t *testing.T, stream jetstream.Stream, want []*nats.Msg) {
	t.Helper()
	info, err := stream.Info(t.Context())
	check(t, err)
	if int(info.State.Msgs) != len(want) {
		t.Fatalf("%d messages stored, want %d", info.State.Msgs, len(want))
	}
	for i, msg := range want {
		got, err := stream.GetMsg(t.Context(), uint64(i+1))
		check(t, err)
		if !bytes.Equal(got.Data, msg.Data) {
			t.Fatalf("message %d differs", i)
		}
	}
}

func TestNothingHappensBeforeFirstUseOrAfterClose(t *testing.T) {
	dir := t.TempDir()
	s := New(dir, Options{})
	s.Close()
	if _, err := s.JetStream(t.Context()); !errors.Is(err, ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
	if files, _ := os.ReadDir(dir); s.Exists() || len(files) > 0 {
		t.Errorf("left %v", files)
	}
	if start(t, dir, "", true); !s.Exists() {
		t.Error("a stream was created, yet nothing exists")
	}
}

func TestNoSocketIsOpened(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	sockets := func() int {
		self, err := procfs.Self()
		check(t, err)
		targets, err := self.FileDescriptorTargets()
		check(t, err)
		return strings.Count(strings.Join(targets, " "), "socket:")
	}
	before := sockets()
	s, js, _ := start(t, t.TempDir(), "", true)
	restart(t, s)
	check(t, publishBatch(t, js, numbered(1)))
	if after := sockets(); after != before {
		t.Errorf("%d sockets were opened", after-before)
	}
}

func TestHandlesOutliveARestart(t *testing.T) {
	s, js, stream := start(t, t.TempDir(), "", true)
	consumer, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "c"})
	check(t, err)
	messages, err := consumer.Messages()
	check(t, err)
	defer messages.Stop()
	for _, msg := range numbered(3) {
		check(t, publishBatch(t, js, []*nats.Msg{msg}))
		restart(t, s)
		// An acknowledgement that was not yet on disk means a redelivery.
		for {
			got, err := messages.Next(jetstream.NextContext(t.Context()))
			check(t, err)
			check(t, got.DoubleAck(t.Context()))
			if bytes.Equal(got.Data(), msg.Data) {
				break
			}
		}
	}
	wantStored(t, stream, numbered(3))
}

func publishBatch(t *testing.T, js jetstream.JetStream, msgs []*nats.Msg) error {
	_, err := new(Publisher).Publish(t.Context(), js, msgs, true)
	return err
}

func TestPublishStoresEachMessageOnce(t *testing.T) {
	for atomic, n := range map[bool]int{true: 2*maxBatchCount + 1, false: 20} {
		_, js, stream := start(t, t.TempDir(), "", atomic)
		msgs := numbered(n + 10)
		check(t, publishBatch(t, js, msgs[:n]))
		check(t, publishBatch(t, js, msgs[n-10:]))
		wantStored(t, stream, msgs)
		first, err := stream.GetMsg(t.Context(), 1)
		check(t, err)
		if batched := first.Header.Get("Nats-Batch-Id") != ""; batched != atomic {
			t.Errorf("batched: %v, want %v", batched, atomic)
		}
	}
}

func TestLargestRecord(t *testing.T) {
	s, js, stream := start(t, t.TempDir(), "", true)
	msgs := []*nats.Msg{{Subject: "s", Data: make([]byte, MaxRecord)}}
	if err := publishBatch(t, js, msgs); !errors.Is(err, ErrTooLarge) {
		t.Errorf("one byte over: %v", err)
	}
	msgs[0].Data = msgs[0].Data[1:]
	check(t, publishBatch(t, js, msgs))
	restart(t, s)
	wantStored(t, stream, msgs)
}

func TestEncryptedStoreIsPrivateAndSurvivesAWrongKey(t *testing.T) {
	dir := t.TempDir()
	s, js, _ := start(t, dir, "right", true)
	check(t, publishBatch(t, js, numbered(20)))
	s.Close()
	check(t, filepath.Walk(s.dir, func(path string, info fs.FileInfo, err error) error {
		if data, _ := os.ReadFile(path); err == nil && (bytes.Contains(data, []byte("secret")) || info.Mode().Perm()&0o077 != 0) {
			t.Errorf("%s (%v) gives messages away", path, info.Mode())
		}
		return err
	}))
	for _, key := range []string{"wrong", ""} {
		s := New(dir, Options{Key: key})
		if _, err := s.JetStream(t.Context()); err == nil || !strings.Contains(err.Error(), "hint: give the key") {
			t.Errorf("key %q: %v", key, err)
		}
		s.Close()
	}
	_, _, stream := start(t, dir, "right", true)
	wantStored(t, stream, numbered(20))
}
