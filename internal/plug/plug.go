// Package plug is what both ends of a go-plugin connection agree on. The
// connection carries one stream of the usual frames.
package plug

import (
	"net"
	"net/rpc"

	"github.com/hashicorp/go-plugin"

	"github.com/gearbox-project/gearbox/proto"
)

// Name is the one plugin that a gear's program serves.
const Name = "gear"

// Handshake tells a gear's program that it was started as a plugin, and for which protocol version.
var Handshake = plugin.HandshakeConfig{ProtocolVersion: proto.Version, MagicCookieKey: "GEARBOX_PLUGIN", MagicCookieValue: "gear"}

// streamID is far from the ids that go-plugin hands out for itself.
const streamID = 1 << 30

// Plugin opens the stream. The supervisor's end dispenses a net.Conn.
type Plugin struct {
	// Accepted is given the plugin's end.
	Accepted func(net.Conn, error)
}

// Server implements plugin.Plugin.
func (p *Plugin) Server(broker *plugin.MuxBroker) (any, error) {
	go func() { p.Accepted(broker.Accept(streamID)) }()
	return new(Service), nil
}

// Client implements plugin.Plugin.
func (*Plugin) Client(broker *plugin.MuxBroker, _ *rpc.Client) (any, error) {
	return broker.Dial(streamID)
}

// Service is there because net/rpc wants a method to serve.
type Service struct{}

// Version gives the protocol version.
func (*Service) Version(_ struct{}, version *int) error {
	*version = proto.Version
	return nil
}
