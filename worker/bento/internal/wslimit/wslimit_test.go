package wslimit

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gorilla/websocket"
)

func TestMessageOverTheLimitClosesTheSocket(t *testing.T) {
	const limit = 70_000
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, err := new(websocket.Upgrader).Upgrade(Writer(w, r, limit), r, nil)
		for err == nil {
			var body []byte
			_, body, err = socket.ReadMessage()
			if err == nil {
				err = socket.WriteMessage(websocket.BinaryMessage, body)
			}
		}
		_, _ = io.Copy(io.Discard, socket.NetConn().(*conn).Conn) // Closing on unread bytes would reset the connection.
		_ = socket.Close()
	}))
	defer server.Close()
	for _, frameSize := range []int{1000, 2 * limit} {
		dialer := websocket.Dialer{WriteBufferSize: frameSize}
		socket, _, err := dialer.Dial("ws://"+server.Listener.Addr().String(), nil) //nolint:bodyclose // The dialer's responses need no closing.
		if err != nil {
			t.Fatal(err)
		}
		for _, size := range []int{0, 125, limit, 126, limit, limit + 1} {
			_ = socket.WriteMessage(websocket.PingMessage, []byte("ping"))
			_ = socket.WriteMessage(websocket.BinaryMessage, make([]byte, size))
			_, body, err := socket.ReadMessage()
			if websocket.IsCloseError(err, websocket.CloseMessageTooBig) != (size > limit) || (size <= limit && len(body) != size) {
				t.Errorf("%d bytes in frames of %d: got %d, %v", size, frameSize, len(body), err)
			}
		}
		_ = socket.Close()
	}
}

func FuzzFramesPassUnchanged(f *testing.F) {
	f.Add([]byte("\x01\x81maska\x89\x00\x80\x7e\x00\x01b\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		passed, _ := io.ReadAll(&frames{source: bufio.NewReader(bytes.NewReader(stream)), limit: 200})
		if !bytes.HasPrefix(stream, passed) {
			t.Errorf("got %q", passed)
		}
	})
}
