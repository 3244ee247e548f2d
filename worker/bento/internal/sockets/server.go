package sockets

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

// longestQueue is twice the connections that Linux keeps for a listener by default.
const longestQueue = 8192

func serverSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(
		service.NewStringEnumField("network", "unix", "tcp", "udp", "tls"),
		service.NewStringField("address"),
		service.NewStringField("address_cache").Optional(),
		serverTLSField(),
		service.NewAutoRetryNacksToggleField(),
	).Fields(enginecodec.DeprecatedCodecFields("lines")...)
}

// server is the socket_server input.
type server struct {
	*feed
	network, address, addressCache string
	tls                            serverTLS
	codec                          enginecodec.DeprecatedFallbackCodec
}

// listener is a TCP or Unix one.
type listener interface {
	net.Listener
	syscall.Conn
	SetDeadline(time.Time) error
}

func newServer(f *feed, conf *service.ParsedConfig) (opener, error) {
	s := &server{feed: f}
	var networkErr, addressErr, tlsErr, codecErr error
	s.network, networkErr = conf.FieldString("network")
	s.address, addressErr = conf.FieldString("address")
	s.addressCache, _ = conf.FieldString("address_cache") // It is optional.
	s.tls, tlsErr = parseServerTLS(conf.Namespace("tls"))
	s.codec, codecErr = scanners.FromParsed(conf, f.maxMessage)
	f.terminator = scanners.Terminator(conf)
	return s.listen, errors.Join(networkErr, addressErr, tlsErr, codecErr)
}

func (s *server) listen(ctx context.Context) (read func(), err error) {
	var secure *tls.Config
	network := s.network
	switch network {
	case "tcp":
	case "udp":
		return s.listenForDatagrams(ctx)
	case "unix":
		removeAbandoned(s.address)
	case "tls":
		network = "tcp"
		secure, err = s.tls.config()
	default:
		err = fmt.Errorf("the network %q is unknown", network)
	}
	if err != nil {
		return nil, err
	}
	l, err := net.Listen(network, s.address)
	if err != nil {
		return nil, err
	}
	s.announce(ctx, l.Addr())
	return func() { s.serve(l.(listener), secure) }, nil
}

// removeAbandoned removes the socket of a worker that was killed, which would keep out all that follow.
func removeAbandoned(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

func (s *server) announce(ctx context.Context, address net.Addr) {
	s.log.Infof("listening on %s for %s messages", address, s.network)
	if s.addressCache == "" {
		return
	}
	var setErr error
	err := s.resources.AccessCache(ctx, s.addressCache, func(cache service.Cache) {
		setErr = cache.Set(ctx, cmp.Or(s.resources.Label(), "socket_server")+"_address", []byte(address.String()), nil)
	})
	if err := errors.Join(err, setErr); err != nil {
		s.log.Errorf("cannot put the address in its cache: %v", err)
	}
}

func (s *server) listenForDatagrams(ctx context.Context) (read func(), err error) {
	conn, err := net.ListenPacket("udp", s.address)
	if err != nil {
		return nil, err
	}
	s.announce(ctx, conn.LocalAddr())
	return func() {
		in := s.watch(conn.(descriptor))
		defer in.close()
		datagrams := bufio.NewReaderSize(in, largestDatagram) // A smaller read would drop the rest of one.
		// All senders share the stream, so one's bad record must not end it.
		for in.ended == nil || in.taken.Len() > 0 {
			_ = s.scan(s.codec, in, datagrams)
			datagrams.Reset(in)
			if s.closed.Err() != nil {
				return
			}
		}
	}, nil
}

func (s *server) serve(l listener, secure *tls.Config) {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer func() { _ = l.Close() }()
	defer context.AfterFunc(s.closed, func() { _ = l.Close() })()
	woken := make(chan struct{})
	defer context.AfterFunc(s.stop, func() {
		_ = l.SetDeadline(time.Now())
		close(woken)
	})()
	accept := func() error {
		conn, err := l.Accept()
		if err == nil {
			connections.Go(func() { s.read(conn, secure) })
		}
		return err
	}
	for s.stop.Err() == nil {
		err := accept()
		if s.closed.Err() != nil {
			return
		}
		if err != nil && s.stop.Err() == nil {
			s.log.Errorf("cannot accept a connection: %v", err)
			s.pause()
		}
	}
	<-woken
	// A TLS sender in the queue has sent no message, and a handshake would only lead it to.
	for i := 0; secure == nil && i < longestQueue && readable(l); i++ {
		_ = l.SetDeadline(time.Now().Add(quiet))
		_ = accept()
	}
}

func (s *server) read(conn net.Conn, secure *tls.Config) {
	in := s.watch(conn.(descriptor))
	defer in.close()
	if secure == nil {
		_ = s.scan(s.codec, in, in)
		return
	}
	text := tls.Server(&intakeConn{conn, in}, secure)
	defer func() { _ = text.Close() }()
	_ = s.scan(s.codec, in, text)
}
