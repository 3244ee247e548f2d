package sockets_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sockets"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

const limit = 100_000

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is one input that is reading.
type rig struct {
	*testing.T
	builder *benthos.Builder
	input   *service.OwnedInput
	stop    context.CancelFunc
	// passedOver counts the reports.
	passedOver *atomic.Int64
}

func start(t *testing.T, format string, args ...any) *rig {
	t.Parallel()
	stopped, stop := context.WithCancel(context.Background())
	env := service.NewEnvironment()
	passedOver := new(atomic.Int64)
	passOver := func(error) { passedOver.Add(1) }
	must(0, errors.Join(scanners.Register(env, limit), sockets.Register(env, stopped, limit, passOver)))
	b, end, err := benthos.Open(env, must(tree.Parse(`{cache_resources: [{label: c, memory: {}}]}`)), slog.DiscardHandler, nil)
	must(0, err)
	must(0, b.Resources().AccessCache(t.Context(), "c", func(service.Cache) {})) // Two first uses at once would make two caches.
	r := &rig{T: t, builder: b, stop: stop, passedOver: passedOver, input: must(b.Input("input", must(tree.Parse(fmt.Sprintf(format, args...)))))}
	t.Cleanup(func() {
		must(0, errors.Join(r.input.Close(context.Background()), end()))
		stop()
	})
	return r
}

// serve starts a socket_server, and returns the address that it puts in its cache.
func serve(t *testing.T, network, fields string) (*rig, string) {
	address := "127.0.0.1:0"
	if network == "unix" {
		address = filepath.Join(t.TempDir(), "s")
		abandoned := must(net.ListenUnix("unix", &net.UnixAddr{Name: address}))
		abandoned.SetUnlinkOnClose(false)
		must(0, abandoned.Close())
	}
	r := start(t, `{label: in, socket_server: {network: %s, address: %q, address_cache: c, %s}}`, network, address, fields)
	var bound []byte
	for tick := time.Tick(time.Millisecond); bound == nil; <-tick {
		must(0, r.builder.Resources().AccessCache(t.Context(), "c", func(c service.Cache) { bound, _ = c.Get(t.Context(), "in_address") }))
	}
	return r, string(bound)
}

// read returns the next n messages, or all if n is negative.
func (r *rig) read(n int) (got []string) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	for len(got) != n {
		batch, ack, err := r.input.ReadBatch(ctx)
		if errors.Is(err, service.ErrEndOfInput) {
			break
		}
		got = append(got, string(must(must(batch, err)[0].AsBytes())))
		must(0, ack(ctx, nil))
	}
	return got
}

func (r *rig) expect(got []string, want ...string) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Errorf("got %d messages, want %d: %.20q", len(got), len(want), got[max(0, len(got)-5):])
	}
}

func (r *rig) expectPassedOver(want int64) {
	r.Helper()
	if got := r.passedOver.Load(); got != want {
		r.Errorf("got %d reports of input passed over, want %d", got, want)
	}
}

func (r *rig) drain() []string {
	r.stop()
	return r.read(-1)
}

func numbered(n, width int) (lines []string) {
	for i := range n {
		lines = append(lines, fmt.Sprintf("%0*d", width, i))
	}
	return lines
}

func dial(t *testing.T, network, address string) (conn net.Conn) {
	if network == "tls" {
		conn = must(tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true})) //nolint:gosec // The server is ours.
	} else {
		conn = must(net.Dial(network, address))
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestDrainTakesWholeRecordsAndNoHalfOne(t *testing.T) {
	for _, network := range []string{"tcp", "unix", "tls", "udp"} {
		t.Run(network, func(t *testing.T) {
			r, address := serve(t, network, "tls: {self_signed: true}")
			want, conn := numbered(1000, 4), dial(t, network, address)
			must(io.WriteString(conn, strings.Join(want, "\n")+"\n"))
			first := r.read(1)
			must(io.WriteString(conn, "last\nhal"))
			r.expect(append(first, r.drain()...), append(want, "last")...)
			r.expectPassedOver(1)
		})
	}
}

func TestDrainTakesTheSendBufferOfASenderWhoHasClosed(t *testing.T) {
	r, address := serve(t, "tcp", "")
	conn, text := dial(t, "tcp", address), strings.Join(numbered(4000, 4000), "\n")
	must(0, conn.SetWriteDeadline(time.Now().Add(time.Second)))
	n, _ := io.WriteString(conn, text) // It fills every buffer on the way.
	must(0, conn.Close())
	r.expect(r.drain(), strings.Fields(text[:n])...)
}

func TestDrainTakesEveryConnection(t *testing.T) {
	r, address := serve(t, "tcp", "")
	want := numbered(100, 70_000)
	for _, line := range want {
		conn := dial(t, "tcp", address)
		must(io.WriteString(conn, line))
		must(0, conn.Close())
	}
	r.expect(slices.Sorted(slices.Values(r.drain())), want...)
}

func TestDrainEndsThoughASenderNeverPauses(t *testing.T) {
	for name, pace := range map[string]time.Duration{"flood": time.Microsecond, "trickle": 10 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			r, address := serve(t, "tcp", "")
			conn, line := dial(t, "tcp", address), strings.Repeat("x", 9999)
			go func() {
				for range time.Tick(pace) {
					if _, err := io.WriteString(conn, line+"\n"); err != nil {
						return
					}
				}
			}()
			r.read(1)
			got := r.drain()
			r.expect(got, slices.Repeat([]string{line}, len(got))...)
		})
	}
}

func TestLargeRecordDoesNotEndAConnection(t *testing.T) {
	r, address := serve(t, "tcp", `codec: "delim:|"`)
	must(io.WriteString(dial(t, "tcp", address), "a|"+strings.Repeat("x", 2*limit)+"|b|"))
	r.expect(r.read(2), "a", "b")
	r.expectPassedOver(1)
}

func TestBadDatagramDoesNotEndTheInput(t *testing.T) {
	r, address := serve(t, "udp", "scanner: {json_documents: {}}")
	conn, large := dial(t, "udp", address), strconv.Quote(strings.Repeat("x", 8000))
	must(io.WriteString(conn, "}"))
	must(io.WriteString(conn, large+"\n"))
	r.expect(r.read(1), large)
	r.expect(r.drain())
}

func TestInputThatCannotListenEndsAtTheStop(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = taken.Close() })
	r := start(t, `{socket_server: {network: tcp, address: %q}}`, taken.Addr())
	r.expect(r.drain())
}

func TestClientGreetsReconnectsAndDrains(t *testing.T) {
	server := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = server.Close() })
	r := start(t, `{socket: {network: tcp, address: %q, open_message_mapping: 'root = "hi"'}}`, server.Addr())
	first := must(server.Accept())
	must(io.CopyN(first, first, 2))
	must(0, first.Close())
	r.expect(r.read(1), "hi")
	second := must(server.Accept())
	defer func() { _ = second.Close() }()
	must(io.CopyN(second, second, 2))
	must(io.WriteString(second, "\na\nb\nhal"))
	r.expect(r.drain(), "hi", "a", "b")
	r.expectPassedOver(1)
}

func TestWebsocketSkipsALargeMessageAndDrains(t *testing.T) {
	sent := make(chan struct{})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		conn := must(new(websocket.Upgrader).Upgrade(w, request, nil))
		defer func() { _ = conn.Close() }()
		_, greeting, _ := conn.ReadMessage()
		user, _, _ := request.BasicAuth()
		for _, body := range []string{strings.Repeat("x", limit+1), string(greeting), user, "a", "b"} {
			must(0, conn.WriteMessage(websocket.TextMessage, []byte(body)))
		}
		close(sent)
		_, _, _ = conn.ReadMessage()
	}))
	t.Cleanup(server.Close)
	r := start(t, `{websocket: {url: "wss://%s", open_message: hi, basic_auth: {enabled: true, username: me}, tls: {enabled: true, skip_cert_verify: true}}}`,
		server.Listener.Addr())
	r.expect(r.read(1), "hi")
	<-sent
	r.expect(r.drain(), "me", "a", "b")
	r.expectPassedOver(1)
}

func TestWebsocketGivesUpAfterItsRetries(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	r := start(t, `{websocket: {url: "ws://%s", connection: {max_retries: 1}}}`, server.Listener.Addr())
	r.expect(r.read(-1))
}

const shell = `{subprocess: {name: sh, args: [-c, %q], restart_on_exit: %t}}`

func TestCommandLosesNoLineAtItsExit(t *testing.T) {
	r := start(t, shell, `printf '%0100000d\n%0100001d\n' 0 0; echo no >&2; printf 'a\nb'`, false)
	r.expect(r.read(-1), numbered(1, limit)[0], "a", "b")
	r.expectPassedOver(1)
}

func TestCommandIsReapedAndStartedAgain(t *testing.T) {
	r := start(t, shell, `echo $$`, true)
	if err := syscall.Kill(must(strconv.Atoi(r.read(2)[0])), 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the first process is still there: %v", err)
	}
}

func TestDrainEndsACommandAndTakesItsWholeLines(t *testing.T) {
	for name, script := range map[string]string{"willing": "", "stubborn": "trap '' TERM;"} {
		t.Run(name, func(t *testing.T) {
			r := start(t, shell, script+`printf 'a\nb\nc\nd\nhal'; exec sleep 600`, true)
			r.expect(append(r.read(1), r.drain()...), "a", "b", "c", "d")
			r.expectPassedOver(1)
		})
	}
}

func TestDrainReportsOnlyARecordThatItCutsOff(t *testing.T) {
	for _, c := range []struct{ fields, whole, half string }{
		{"", "a\n", "b"},
		{"codec: lines", "a\n", "b"},
		{`codec: "delim:|"`, "a|", "b\n"},
		{`scanner: {lines: {custom_delimiter: "|"}}`, "a|", "b\n"},
		{"scanner: {csv: {}}", "n\n1\n", "2"},
		{"scanner: {json_documents: {}}", "{}", `{"a":`},
	} {
		for reports, last := range []string{"", c.half} {
			t.Run(c.fields+last, func(t *testing.T) {
				r, address := serve(t, "tcp", c.fields)
				conn, first := dial(t, "tcp", address), c.whole
				if !strings.Contains(c.fields, "json") {
					first, last = first+last, "" // A terminator shows the cut even within one read.
				}
				must(io.WriteString(conn, first))
				r.read(1)
				must(io.WriteString(conn, last))
				r.expect(r.drain())
				r.expectPassedOver(int64(reports))
			})
		}
	}
}

func TestDrainTakesAConnectionThatIsStillBeingOpened(t *testing.T) {
	asked, stopped := make(chan struct{}), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		close(asked)
		<-stopped
		conn := must(new(websocket.Upgrader).Upgrade(w, request, nil))
		defer func() { _ = conn.Close() }()
		_ = conn.WriteMessage(websocket.TextMessage, []byte("a"))
	}))
	t.Cleanup(server.Close)
	r := start(t, `{websocket: {url: "ws://%s"}}`, server.Listener.Addr())
	<-asked
	r.stop()
	close(stopped)
	r.expect(r.read(-1), "a")
}
