package link

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/plug"
	"github.com/gearbox-project/gearbox/proto"
)

// Plugin describes a Go program that is reached through hashicorp/go-plugin.
type Plugin struct {
	Path string
	// SHA256, if set, is checked before every start.
	SHA256 string
	// SocketDir is where the plugin's socket stands for a moment, until it is connected.
	SocketDir  string
	MaxMessage int
}

// Verify checks the program against its checksum.
func (p Plugin) Verify() error {
	if p.SHA256 == "" {
		return nil
	}
	file, err := os.Open(p.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); sum != p.SHA256 {
		return hint.Wrap(fmt.Errorf("the checksum of %s is %s, not the sha256 given", p.Path, sum), "if you trust this build, put its checksum in sha256")
	}
	return nil
}

// Transport returns the transport. It returns as soon as the process exists;
// the handshake goes on beneath the first Send and Recv.
func (p Plugin) Transport() Transport {
	return func(start func(...string) (Child, error)) (Conn, error) {
		if err := p.Verify(); err != nil {
			return nil, err
		}
		c := &pluginConn{Plugin: p, start: start, started: make(chan struct{}), connected: make(chan struct{})}
		go func() {
			defer close(c.connected)
			c.err = c.connect()
		}()
		select {
		case <-c.started:
		case <-c.connected:
		}
		if c.child.Process == nil {
			return nil, c.err
		}
		return c, nil
	}
}

// pluginConn is the Conn to a plugin, and the runner.Runner by which go-plugin
// has us start it, so that it gets a process group and a log like any worker.
type pluginConn struct {
	Plugin
	start func(...string) (Child, error)
	env   []string
	child Child

	started, connected chan struct{}
	client             *plugin.Client
	frames             *proto.Conn
	err                error
	// version is the protocol version in its handshake line, if it printed one.
	version   string
	handshake io.ReadCloser
	relaying  sync.WaitGroup
}

// maxSocketDir leaves room in a socket's address for the names that go-plugin adds.
const maxSocketDir = 60

func (c *pluginConn) connect() error {
	var sockets plugin.UnixSocketConfig
	for _, dir := range []string{c.SocketDir, os.TempDir(), "/tmp"} {
		if sockets.TempDir = dir; filepath.IsAbs(dir) && len(dir) <= maxSocketDir {
			break
		}
	}
	var socketDir string
	defer func() { _ = os.RemoveAll(socketDir) }()
	c.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: plug.Handshake, Plugins: plugin.PluginSet{plug.Name: new(plug.Plugin)},
		Logger: hclog.NewNullLogger(), SkipHostEnv: true, UnixSocketConfig: &sockets,
		StartTimeout: 365 * 24 * time.Hour, // The supervisor keeps that time.
		RunnerFunc: func(_ hclog.Logger, cmd *exec.Cmd, dir string) (runner.Runner, error) {
			c.env, socketDir = cmd.Env, dir
			return c, nil
		},
	})
	protocol, err := c.client.Client()
	var stream any
	if err == nil {
		stream, err = protocol.Dispense(plug.Name)
	}
	if err != nil {
		return c.explain(err)
	}
	c.frames = proto.NewConn(endsQuietly{stream.(net.Conn)}, stream.(net.Conn), proto.MaxFrame(c.MaxMessage))
	return nil
}

func (c *pluginConn) explain(err error) error {
	if c.child.Process == nil {
		return err
	}
	c.child.KillAfter(0)
	c.relaying.Wait()
	switch {
	case c.version != "" && c.version != strconv.Itoa(proto.Version):
		return Unfit{VersionError(c.Path, c.version)}
	case c.version == "" && c.child.Exit().Clean():
		return Unfit{hint.Wrap(fmt.Errorf("%s ended without a plugin's handshake", c.Path), "a plugin calls worker.Serve; a plain command needs type exec")}
	}
	return io.EOF // It died in starting, which its exit status and stderr tell best.
}

// VersionError says that a program speaks another version of the protocol.
func VersionError(program string, version any) error {
	return hint.Wrap(fmt.Errorf("%s speaks protocol version %v, and this gearbox speaks %d", program, version, proto.Version),
		"build it with the SDK of this release")
}

func (c *pluginConn) Send(frames ...proto.Frame) error {
	if <-c.connected; c.err != nil {
		return c.err
	}
	return c.frames.Send(frames...)
}

func (c *pluginConn) Recv() (proto.Frame, error) {
	if <-c.connected; c.err != nil {
		return nil, c.err
	}
	return c.frames.Recv()
}

func (c *pluginConn) Borrow() (proto.Frame, error) {
	<-c.connected
	if c.err != nil {
		return nil, c.err
	}
	return c.frames.Borrow()
}

// endsQuietly ends a stream as a pipe would. A connection has many errors for
// the death of its peer, and the exit status says more than any of them.
type endsQuietly struct{ stream io.Reader }

func (r endsQuietly) Read(p []byte) (int, error) {
	n, err := r.stream.Read(p)
	if n > 0 || err == nil {
		return n, nil // With data, the error is that of a window update, and more data may follow.
	}
	return 0, io.EOF
}

// BypassesStdin marks a Conn of which the stdin pipe tells nothing.
func (*pluginConn) BypassesStdin() {}

// Close is called once the process has gone.
func (c *pluginConn) Close() {
	<-c.connected
	c.client.Kill()
	c.relaying.Wait()
}

// handshakeLine may follow text that the plugin printed with no line break.
var handshakeLine = regexp.MustCompile(fmt.Sprintf(`(.*?)(%d\|(\d+)\|unix\|.*)`, plugin.CoreProtocolVersion))

func (c *pluginConn) Start(context.Context) (err error) {
	if c.child, err = c.start(c.env...); err != nil {
		return err
	}
	defer close(c.started)
	_ = c.child.Stdin.Close()
	handshake, forward := io.Pipe()
	c.handshake = handshake
	// go-plugin takes the first line for the handshake, so it gets that line alone. The rest is the plugin's log.
	c.relaying.Go(func() {
		defer forward.Close()
		for lines := bufio.NewReaderSize(c.child.Output(), maxLine); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			text := string(line)
			if match := handshakeLine.FindStringSubmatch(text); match != nil && c.version == "" {
				text, c.version = match[1], match[3]
				fmt.Fprintln(forward, match[2])
			}
			if text != "" {
				c.child.Stderr.Log(text)
			}
		}
	})
	return nil
}

func (c *pluginConn) Stdout() io.ReadCloser         { return c.handshake }
func (*pluginConn) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (c *pluginConn) Name() string                  { return c.Path }
func (c *pluginConn) ID() string                    { return strconv.Itoa(c.child.PID) }
func (*pluginConn) Diagnose(context.Context) string { return "" }

func (c *pluginConn) Wait(context.Context) error {
	<-c.child.Done()
	return nil
}

func (c *pluginConn) Kill(context.Context) error {
	c.child.KillAfter(100 * time.Millisecond) // If it is already on its way out, its own status says more.
	return nil
}

func (*pluginConn) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (*pluginConn) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
