package sockets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"

	"github.com/gorilla/websocket"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
)

func websocketSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(
		service.NewURLField("url"),
		service.NewURLField("proxy_url").Optional(),
		service.NewAutoRetryNacksToggleField(),
		service.NewTLSToggledField("tls"),
		service.NewObjectField("connection", service.NewIntField("max_retries").Optional()).Optional(),
	).Fields(service.NewHTTPRequestAuthSignerFields()...).Fields(greetingFields()...)
}

// websocketClient is the websocket input.
type websocketClient struct {
	*feed
	url      *url.URL
	dialer   websocket.Dialer
	sign     func(fs.FS, *http.Request) error
	greeting greeting
	// maxRetries is negative for no limit. failures counts those since the last connection.
	maxRetries, failures int
}

func newWebsocket(f *feed, conf *service.ParsedConfig) (opener, error) {
	w := &websocketClient{feed: f, dialer: *websocket.DefaultDialer, maxRetries: -1}
	var urlErr, proxyErr, tlsErr, signErr, greetingErr, retriesErr error
	w.url, urlErr = conf.FieldURL("url")
	if conf.Contains("proxy_url") {
		var proxy *url.URL
		proxy, proxyErr = conf.FieldURL("proxy_url")
		w.dialer.Proxy = http.ProxyURL(proxy)
	}
	w.dialer.TLSClientConfig, tlsErr = clientTLS(conf)
	w.sign, signErr = conf.HTTPRequestAuthSignerFromParsed()
	w.greeting, greetingErr = greetingOf(conf)
	if conf.Contains("connection", "max_retries") {
		w.maxRetries, retriesErr = conf.FieldInt("connection", "max_retries")
	}
	return w.dialOrGiveUp, errors.Join(urlErr, proxyErr, tlsErr, signErr, greetingErr, retriesErr)
}

func (w *websocketClient) dialOrGiveUp(ctx context.Context) (read func(), err error) {
	read, err = w.dial(ctx)
	if err == nil {
		w.failures = 0
		return read, nil
	}
	w.failures++
	if w.maxRetries >= 0 && w.failures > w.maxRetries {
		w.log.Errorf("the input ends, as it has used up connection.max_retries: %v", err)
		return nil, service.ErrEndOfInput
	}
	return nil, err
}

func (w *websocketClient) dial(ctx context.Context) (read func(), err error) {
	header, err := w.greeting.header()
	if err != nil {
		return nil, err
	}
	if err := w.sign(w.resources.FS(), &http.Request{URL: w.url, Header: header}); err != nil {
		return nil, err
	}
	// The handshake has deadlines of its own, so the intake comes in only after it.
	var wire *intakeConn
	unwatch := func() bool { return true }
	dialer := w.dialer
	dialer.NetDialContext = func(dialing context.Context, network, address string) (net.Conn, error) {
		raw, err := new(net.Dialer).DialContext(dialing, network, address)
		if err != nil {
			return nil, err
		}
		wire, unwatch = &intakeConn{raw, raw}, context.AfterFunc(ctx, func() { _ = raw.Close() })
		return wire, nil
	}
	conn, _, err := dialer.DialContext(ctx, w.url.String(), header) //nolint:bodyclose // The dialer's responses need no closing.
	if err == nil {
		err = w.greeting.send(conn)
	}
	unwatch()
	if err != nil {
		if conn != nil {
			_ = conn.Close()
		}
		return nil, err
	}
	return func() {
		in := w.watch(wire.Conn.(descriptor))
		defer in.close()
		wire.reader = in
		err := w.read(conn, in)
		if !errors.As(err, new(*websocket.CloseError)) {
			w.reportEnd(in, err)
		}
	}, nil
}

func (w *websocketClient) read(conn *websocket.Conn, in *intake) error {
	for count := 1; ; count++ {
		_, message, err := conn.NextReader() // It discards what is left of the last.
		if err != nil {
			return err
		}
		body, err := io.ReadAll(io.LimitReader(message, int64(w.maxMessage)+1))
		in.midRecord = err != nil
		if len(body) > w.maxMessage {
			w.passOver(hint.Wrap(fmt.Errorf("message %d was skipped: it is longer than the limit of %d bytes", count, w.maxMessage), "raise --max-message"))
		} else if err == nil {
			err = w.hand(service.MessageBatch{service.NewMessage(body)})
		}
		if err != nil {
			return err
		}
	}
}
