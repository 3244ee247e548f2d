package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/gearbox-project/gearbox/supervisor"
)

// withServedOutput runs test on an http_server output in each of the places where there can be one.
func withServedOutput(t *testing.T, test func(r *rig, run *process, stdin io.WriteCloser, address string)) {
	for name, output := range map[string]string{
		"own address":                   `{http_server: {address: "ADDRESS", timeout: 1h}}`,
		"supervisor's address":          `{http_server: {timeout: 1h}}`,
		"dynamic, own address":          `{dynamic: {outputs: {a: {http_server: {address: "ADDRESS", timeout: 1h}}}}}`,
		"dynamic, supervisor's address": `{dynamic: {outputs: {a: {http_server: {timeout: 1h}}}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			r, address := newRig(t), freeAddress(t)
			supervisors := address
			if strings.Contains(output, "ADDRESS") {
				supervisors = freeAddress(t)
			}
			gear := bentoGear("g", "input: {stdin: {}}, output: "+strings.Replace(output, "ADDRESS", address, 1))
			run := r.scenario("gears:\n"+gear, "--http", supervisors)
			stdin := run.openStdin()
			run.start()
			probe{t, supervisors}.await("/ready", http.StatusOK)
			test(r, run, stdin, address)
		})
	}
}

func dialSocket(t *testing.T, address string) *websocket.Conn {
	t.Helper()
	conn, response, err := websocket.DefaultDialer.Dial("ws://"+address+"/get/ws", nil)
	must(t, err)
	must(t, response.Body.Close())
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetReadDeadline(time.Now().Add(patience)))
	return conn
}

func wantFromSocket(t *testing.T, conn *websocket.Conn, texts ...string) {
	t.Helper()
	for _, want := range texts {
		_, got, err := conn.ReadMessage()
		must(t, err)
		wantText(t, "the message", string(got), want)
	}
}

func wantSocketClosed(t *testing.T, conn *websocket.Conn, code int) {
	t.Helper()
	if _, got, err := conn.ReadMessage(); !websocket.IsCloseError(err, code) {
		t.Fatalf("the socket gave %q and %v, want the close code %d", got, err, code)
	}
}

func TestWebsocketClientThatClosesAndReturnsMissesNothing(t *testing.T) {
	withServedOutput(t, func(r *rig, run *process, stdin io.WriteCloser, address string) {
		t := r.t
		for i := range 3 {
			conn := dialSocket(t, address)
			send(t, stdin, fmt.Sprintf("a%d\nb%[1]d\n", i))
			wantFromSocket(t, conn, fmt.Sprint("a", i), fmt.Sprint("b", i))
			must(t, conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")))
			wantSocketClosed(t, conn, websocket.CloseNormalClosure)
		}
		send(t, stdin, numbers(1, 500))
		must(t, stdin.Close())
		conn := dialSocket(t, address)
		wantFromSocket(t, conn, strings.Fields(numbers(1, 500))...)
		wantSocketClosed(t, conn, websocket.CloseGoingAway)
		run.wait(0)
	})
}

func TestCallersWhoHaveLeftAreGivenNothing(t *testing.T) {
	withServedOutput(t, func(r *rig, run *process, stdin io.WriteCloser, address string) {
		t := r.t
		ask := func(path string) *net.TCPConn {
			conn, err := net.Dial("tcp", address)
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			must(t, conn.SetDeadline(time.Now().Add(patience)))
			send(t, conn, "GET "+path+" HTTP/1.1\r\nHost: localhost\r\n\r\n")
			return conn.(*net.TCPConn)
		}
		answerOn := func(conn net.Conn) string {
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			must(t, err)
			defer response.Body.Close()
			return readAll(t, response.Body)
		}
		for _, path := range []string{"/get", "/get/stream"} {
			// The server hangs up in turn, which shows that it has noticed.
			conn := ask(path)
			must(t, conn.CloseWrite())
			readAll(t, conn)
		}
		send(t, stdin, "a\nb\nc\n")
		wantText(t, "the first message", answerOn(ask("/get")), "a")
		must(t, stdin.Close())
		wantText(t, "the stream", answerOn(ask("/get/stream")), "b\nc\n")
		run.wait(0)
	})
}

func TestWaitingForACallerIsNoHang(t *testing.T) {
	r, address := newRig(t), freeAddress(t)
	gear := bentoGear("g", "input: {stdin: {}}, output: {http_server: {address: '"+address+"'}}", "supervise: {timeout: 1s}")
	run := r.scenario("gears:\n" + gear).feed("a\n").start()
	r.await("g", "to say what it waits for", func(g supervisor.GearStatus) bool {
		return strings.Contains(fmt.Sprint(g), "its output to answer")
	})
	wantText(t, "the message", probe{t, address}.want(http.StatusOK, "GET /get", ""), "a")
	run.wait(0)
}

func TestServedOutputNamesAnAddressThatIsTaken(t *testing.T) {
	r := newRig(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	address := taken.Addr().String()
	run := r.scenario("gears:\n" + bentoGear("g", "input: {stdin: {}}, output: {http_server: {address: '"+address+"'}}")).feed("a\n").start()
	run.awaitStderr("address already in use")
	must(t, taken.Close())
	probe{t, address}.await("/get", http.StatusOK)
	run.wait(0)
}
