// Two-racks runs a NATS server, and a supervisor for each rack of scenario.yaml,
// until it is interrupted. The racks share nothing but that server.
//
//	go run ./examples/two-racks
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento"
)

//go:embed scenario.yaml
var scenarioText []byte

func main() {
	engine := bento.Init()
	address := netip.MustParseAddrPort("127.0.0.1:4322")
	flag.TextVar(&address, "nats", address, "the `address` that the NATS server listens on")
	flag.Parse()
	if err := run(engine, address); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(engine *supervisor.Engine, address netip.AddrPort) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "two-racks")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	nats, err := server.NewServer(&server.Options{Host: address.Addr().String(), Port: int(address.Port()), JetStream: true, StoreDir: dir, NoSigs: true})
	if err != nil {
		return err
	}
	defer nats.Shutdown()
	if nats.Start(); !nats.ReadyForConnections(5 * time.Second) {
		return fmt.Errorf("cannot listen on %s\nhint: choose another address with -nats", address)
	}
	fmt.Fprintf(os.Stderr, "See both racks with: go run ./cmd/gearbox status --nats %s\n", nats.ClientURL())

	ended := make(chan error)
	for _, rack := range []string{"shop", "warehouse"} {
		go func() {
			defer stop() // If one rack fails, the other drains.
			ended <- runRack(interrupted, supervisor.Options{
				Engine: engine, Rack: rack, NATS: supervisor.NATS{URL: nats.ClientURL()}, StateDir: filepath.Join(dir, rack),
				Log: zerolog.New(zerolog.NewConsoleWriter(func(w *zerolog.ConsoleWriter) { w.Out = os.Stderr })).Level(zerolog.WarnLevel),
			})
		}()
	}
	return errors.Join(<-ended, <-ended)
}

// runRack is what gearbox run --rack NAME --nats URL does.
func runRack(interrupted context.Context, options supervisor.Options) error {
	scenario, err := supervisor.Parse("scenario.yaml", scenarioText)
	if err != nil {
		return err
	}
	rack, err := supervisor.New(scenario, options)
	if err != nil {
		return err
	}
	defer rack.Close()
	defer context.AfterFunc(interrupted, rack.Drain)()
	return rack.Run(context.Background())
}
