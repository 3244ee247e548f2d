package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// serveIfNATS runs this program as a NATS server, if it was started as `chaos nats DIR CLIENT_ADDRESS ROUTE_ADDRESS ROUTES`.
func serveIfNATS() {
	if len(os.Args) != 6 || os.Args[1] != "nats" {
		return
	}
	client, route := netip.MustParseAddrPort(os.Args[3]), netip.MustParseAddrPort(os.Args[4])
	s, err := server.NewServer(&server.Options{
		ServerName: filepath.Base(os.Args[2]), Host: client.Addr().String(), Port: int(client.Port()),
		JetStream: true, StoreDir: os.Args[2], LogFile: os.Args[2] + ".log", Logtime: true, NoSigs: true,
		Cluster: server.ClusterOpts{Name: "chaos", Host: route.Addr().String(), Port: int(route.Port())},
		Routes:  server.RoutesFromStr(os.Args[5]),
	})
	if err != nil {
		log.Fatal(err)
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	os.Exit(0)
}

// A member is a process that is killed and started again.
type member struct {
	name string
	// start returns what waits for the process, which the end of ctx kills.
	start    func(ctx context.Context) (wait func(), err error)
	isServer bool
	kill     func()
}

func (m *member) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	wait, err := m.start(ctx)
	if err != nil {
		cancel()
		return fmt.Errorf("%s: %w", m.name, err)
	}
	m.kill = func() {
		cancel()
		wait()
		m.kill = nil
	}
	return nil
}

// newServers returns a cluster that has yet to be started, with one server for each pair of addresses.
func newServers(dir string, clients, routes []string) (servers []*member) {
	for i := range clients {
		name := fmt.Sprintf("nats-%d", i+1)
		servers = append(servers, &member{name: name, isServer: true, start: func(ctx context.Context) (func(), error) {
			self, err := os.Executable()
			if err != nil {
				return nil, err
			}
			cmd := exec.CommandContext(ctx, self, "nats", filepath.Join(dir, name), clients[i], routes[i], natsURLs(routes))
			return func() { _ = cmd.Wait() }, cmd.Start()
		}})
	}
	return servers
}

func natsURLs(addresses []string) string { return "nats://" + strings.Join(addresses, ",nats://") }

// freeAddresses returns loopback addresses beneath the ports that the system gives to
// outgoing connections, one of which could otherwise take a port while its server is down.
func freeAddresses(count int) (addresses []string, err error) {
	const first, last = 20_000, 30_000
	for port := first + os.Getpid()%900*10; len(addresses) < count; port++ {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
		if err == nil {
			addresses = append(addresses, listener.Addr().String())
			_ = listener.Close()
		} else if port > last {
			return nil, err
		}
	}
	return addresses, nil
}
