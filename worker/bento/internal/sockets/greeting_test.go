package sockets_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gorilla/websocket"
)

func TestWebsocketGreets(t *testing.T) {
	heard := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		conn := must(new(websocket.Upgrader).Upgrade(w, request, nil))
		defer conn.Close()
		_, first, _ := conn.ReadMessage()
		_, second, _ := conn.ReadMessage()
		select {
		case heard <- request.Header.Get("X-Sum") + string(first) + string(second):
		default:
		}
	}))
	defer server.Close()
	start(t, `{websocket: {url: "ws://%s", headers: {X-Sum: '${! 1 + 1 }'}, open_messages: [a, b]}}`, server.Listener.Addr())
	if got := <-heard; got != "2ab" {
		t.Errorf("the server heard %q", got)
	}
}
