package sockets

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/gorilla/websocket"
	"github.com/redpanda-data/benthos/v4/public/service"
)

// A greeting is what the websocket input says as it connects.
type greeting struct {
	headers     map[string]*service.InterpolatedString
	messages    []string
	messageType int
}

func greetingFields() []*service.ConfigField {
	return []*service.ConfigField{
		service.NewInterpolatedStringMapField("headers").Default(map[string]any{}),
		service.NewStringField("open_message").Default(""),
		service.NewStringListField("open_messages").Default([]any{}),
		service.NewStringEnumField("open_message_type", "binary", "text").Default("binary"),
	}
}

func greetingOf(conf *service.ParsedConfig) (greeting, error) {
	headers, headersErr := conf.FieldInterpolatedStringMap("headers")
	only, onlyErr := conf.FieldString("open_message")
	messages, messagesErr := conf.FieldStringList("open_messages")
	kind, err := conf.FieldString("open_message_type")
	g := greeting{headers: headers, messages: messages, messageType: websocket.BinaryMessage}
	if kind == "text" {
		g.messageType = websocket.TextMessage
	}
	if only != "" && len(messages) > 0 {
		err = errors.New("open_message and open_messages are both set; keep one")
	} else if only != "" {
		g.messages = []string{only}
	}
	return g, errors.Join(headersErr, onlyErr, messagesErr, err)
}

// header works the headers out anew for each connection.
func (g greeting) header() (http.Header, error) {
	header := http.Header{}
	for name, field := range g.headers {
		value, err := field.TryString(service.NewMessage(nil))
		if err != nil {
			return nil, fmt.Errorf("cannot work out the header %s: %w", name, err)
		}
		header.Set(name, value)
	}
	return header, nil
}

func (g greeting) send(conn *websocket.Conn) error {
	for _, message := range g.messages {
		if err := conn.WriteMessage(g.messageType, []byte(message)); err != nil {
			return err
		}
	}
	return nil
}
