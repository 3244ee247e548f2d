package worker

import (
	"net"
	"os"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/plug"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// open shakes hands, by whichever transport the supervisor has chosen.
var open = sync.OnceValues(func() (*session.Session, error) {
	switch {
	case os.Getenv(proto.WorkerEnv) != "":
		return session.OpenStdio()
	case os.Getenv(plug.Handshake.MagicCookieKey) != "":
		return openPlugin()
	}
	return nil, hint.New("this program is a gear for Gearbox, and does nothing by itself",
		"try it with gearbox pipe --type worker -- "+os.Args[0])
})

func openPlugin() (*session.Session, error) {
	stdout, stderr := os.Stdout, os.Stderr
	type accepted struct {
		stream net.Conn
		err    error
	}
	connection := make(chan accepted, 1)
	go func() {
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: plug.Handshake,
			Plugins:         plugin.PluginSet{plug.Name: &plug.Plugin{Accepted: func(c net.Conn, err error) { connection <- accepted{c, err} }}},
			Logger:          hclog.NewNullLogger(),
		})
		os.Exit(1) // The supervisor has gone.
	}()
	got := <-connection
	if got.err != nil {
		return nil, got.err
	}
	// go-plugin has put these behind its connection, where a crash would lose their last lines.
	os.Stdout, os.Stderr = stdout, stderr
	_ = os.Unsetenv(plug.Handshake.MagicCookieKey)
	return session.Open(got.stream, got.stream)
}
