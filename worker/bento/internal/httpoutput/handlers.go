package httpoutput

import (
	"bytes"
	"context"
	"errors"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"time"

	"github.com/gorilla/websocket"
)

const (
	anyBytes = "application/octet-stream"
	// closePatience is how long a websocket client has to read what is left, and answer a close.
	closePatience = time.Second
)

// Get answers with one batch: a lone message as it is, and several as a multipart body.
func (o *Output) Get(w http.ResponseWriter, request *http.Request) {
	if !o.allows(w, request) {
		return
	}
	err := o.serveOne(request.Context(), time.After(o.timeout), func(bodies [][]byte) error {
		body, contentType := asOneBody(bodies)
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		return writeNow(w, body)
	})
	if errors.Is(err, errTimeout) {
		http.Error(w, err.Error(), http.StatusRequestTimeout)
	} else if errors.Is(err, errClosed) {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func asOneBody(bodies [][]byte) (body []byte, contentType string) {
	if len(bodies) == 1 {
		return bodies[0], anyBytes
	}
	var joined bytes.Buffer
	parts := multipart.NewWriter(&joined)
	for _, body := range bodies {
		part, _ := parts.CreatePart(textproto.MIMEHeader{"Content-Type": {anyBytes}}) // A buffer takes every write.
		_, _ = part.Write(body)
	}
	_ = parts.Close()
	return joined.Bytes(), parts.FormDataContentType()
}

// Stream answers with a line for each message, and a blank one after a batch of several.
func (o *Output) Stream(w http.ResponseWriter, request *http.Request) {
	if !o.allows(w, request) {
		return
	}
	o.serve(request.Context(), func(bodies [][]byte) error {
		lines := append(bytes.Join(bodies, []byte("\n")), '\n')
		if len(bodies) > 1 {
			lines = append(lines, '\n')
		}
		return writeNow(w, lines)
	})
}

func (o *Output) allows(w http.ResponseWriter, request *http.Request) bool {
	allowed := slices.Contains(o.verbs, request.Method)
	if !allowed {
		w.Header()["Allow"] = o.verbs
		http.Error(w, "the method is not among allowed_verbs", http.StatusMethodNotAllowed)
	}
	return allowed
}

// writeNow returns once body is with the operating system.
func writeNow(w http.ResponseWriter, body []byte) error {
	if _, err := w.Write(body); err != nil {
		return err
	}
	// A wrapper's Flush would swallow the error.
	for {
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return http.NewResponseController(w).Flush()
		}
		w = wrapper.Unwrap()
	}
}

// WebSocket sends each message as a binary one.
func (o *Output) WebSocket(w http.ResponseWriter, request *http.Request) {
	if !o.openSocket() {
		http.Error(w, errClosed.Error(), http.StatusServiceUnavailable)
		return
	}
	defer o.sockets.Done()
	conn, err := new(websocket.Upgrader).Upgrade(w, request, nil)
	if err != nil {
		return // Upgrade has answered.
	}
	defer conn.Close()
	// Only a read finds that the client has closed. It also answers the close, after which every write fails.
	caller, left := context.WithCancel(request.Context())
	go func() {
		defer left()
		for {
			if _, _, err := conn.NextReader(); err != nil {
				return
			}
		}
	}()
	o.serve(caller, func(bodies [][]byte) (err error) {
		for i := 0; i < len(bodies) && err == nil; i++ {
			err = conn.WriteMessage(websocket.BinaryMessage, bodies[i])
		}
		return err
	})
	_ = conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseGoingAway, ""), time.Now().Add(closePatience))
	select {
	case <-caller.Done():
	case <-time.After(closePatience):
	}
}
