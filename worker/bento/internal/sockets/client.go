package sockets

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

func clientSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(
		service.NewStringEnumField("network", "unix", "tcp"),
		service.NewStringField("address"),
		service.NewAutoRetryNacksToggleField(),
		service.NewBloblangField("open_message_mapping").Optional(),
		service.NewTLSToggledField("tls"),
	).Fields(enginecodec.DeprecatedCodecFields("lines")...)
}

// client is the socket input.
type client struct {
	*feed
	network, address string
	// tls and greeting may be nil.
	tls      *tls.Config
	greeting *bloblang.Executor
	codec    enginecodec.DeprecatedFallbackCodec
}

func newClient(f *feed, conf *service.ParsedConfig) (opener, error) {
	c := &client{feed: f}
	var networkErr, addressErr, tlsErr, greetingErr, codecErr error
	c.network, networkErr = conf.FieldString("network")
	c.address, addressErr = conf.FieldString("address")
	c.tls, tlsErr = clientTLS(conf)
	if c.tls != nil && c.tls.ServerName == "" {
		c.tls.ServerName, _, _ = net.SplitHostPort(c.address)
	}
	if conf.Contains("open_message_mapping") {
		c.greeting, greetingErr = conf.FieldBloblang("open_message_mapping")
	}
	c.codec, codecErr = scanners.FromParsed(conf, f.maxMessage)
	f.terminator = scanners.Terminator(conf)
	return c.dial, errors.Join(networkErr, addressErr, tlsErr, greetingErr, codecErr)
}

// clientTLS returns nil unless TLS is enabled.
func clientTLS(conf *service.ParsedConfig) (*tls.Config, error) {
	config, enabled, err := conf.FieldTLSToggled("tls")
	if enabled && config == nil {
		return &tls.Config{}, err
	} else if !enabled {
		return nil, err
	}
	return config, err
}

func (c *client) dial(ctx context.Context) (read func(), err error) {
	raw, err := new(net.Dialer).DialContext(ctx, c.network, c.address)
	if err != nil {
		return nil, err
	}
	in := c.watch(raw.(descriptor))
	var conn net.Conn = &intakeConn{raw, in}
	if c.tls != nil {
		secure := tls.Client(conn, c.tls)
		conn, err = secure, secure.HandshakeContext(ctx)
	}
	if err == nil {
		err = c.greet(conn)
	}
	if err != nil {
		in.close()
		return nil, err
	}
	return func() {
		defer in.close()
		_ = c.scan(c.codec, in, conn)
	}, nil
}

func (c *client) greet(conn io.Writer) error {
	if c.greeting == nil {
		return nil
	}
	value, err := c.greeting.Query(nil)
	if err != nil {
		return fmt.Errorf("open_message_mapping: %w", err)
	}
	text, _ := value.(string)
	if text == "" {
		return errors.New("open_message_mapping gives an empty string, or no string")
	}
	_, err = io.WriteString(conn, text)
	return err
}
