package servers

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// natsConfigEnv names a config file. With it set, a program that has this package is a NATS server, so a test needs no other binary.
const natsConfigEnv = "GEARBOX_TEST_NATS_CONFIG"

func init() {
	if path := os.Getenv(natsConfigEnv); path != "" {
		log.Fatal(serveNATS(path))
	}
}

func serveNATS(path string) error {
	parent := os.Getppid()
	options, err := server.ProcessConfigFile(path)
	if err != nil {
		return err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	for os.Getppid() == parent {
		time.Sleep(time.Second)
	}
	return errors.New("the program that started this server has gone")
}

// NATSOptions say how a server is set up. The zero value has JetStream on disk, and lets anyone in.
type NATSOptions struct {
	// Config is added to its config file, and Login is what its own client then needs.
	Config string
	Login  []nats.Option
	// Program is a nats-server to run in place of the release in go.mod.
	Program string
}

// NATS is a server, and a client of it that is new after each start. A stream has written what it acknowledges, so a kill loses none.
type NATS struct {
	*Process
	Conn      *nats.Conn
	JetStream jetstream.JetStream
	URL       string
}

// StartNATS returns a server that answers. The caller has to Close it.
func StartNATS(options NATSOptions) (*NATS, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	process, err := New()
	if err != nil {
		return nil, err
	}
	n := &NATS{Process: process, URL: "nats://" + process.Address}
	n.Command = func() *exec.Cmd {
		if options.Program != "" {
			return exec.Command(options.Program, "-c", n.configPath())
		}
		cmd := exec.Command(self)
		cmd.Env = append(os.Environ(), natsConfigEnv+"="+n.configPath())
		return cmd
	}
	n.Ready = func() (err error) {
		n.Conn.Close()
		if n.Conn, err = nats.Connect(n.URL, append([]nats.Option{nats.NoReconnect(), nats.Timeout(startTime)}, options.Login...)...); err != nil {
			return err
		}
		n.JetStream, err = jetstream.New(n.Conn, jetstream.WithDefaultTimeout(startTime))
		return err
	}
	if err = n.Configure(options.Config); err == nil {
		err = n.Start()
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *NATS) configPath() string { return filepath.Join(n.Dir, "nats.conf") }

// Configure replaces NATSOptions.Config, from the next start or SIGHUP on.
func (n *NATS) Configure(config string) error {
	return os.WriteFile(n.configPath(), fmt.Appendf(nil, "listen: %q\njetstream {store_dir: %q}\n%s\n", n.Address, n.Dir, config), 0o600)
}

// Close kills the server and removes its data.
func (n *NATS) Close() {
	n.Conn.Close()
	n.Process.Close()
}

// CreateStream makes one that takes the subject name, and all under it.
func (n *NATS) CreateStream(name string) error {
	_, err := n.JetStream.CreateStream(context.Background(), jetstream.StreamConfig{Name: name, Subjects: []string{name, name + ".>"}})
	return err
}

// Fill stores each of bodies under a subject.
func (n *NATS) Fill(subject string, bodies [][]byte) error {
	var acks []jetstream.PubAckFuture
	for i, body := range bodies {
		ack, err := n.JetStream.PublishAsync(subject, body)
		if err != nil {
			return err
		}
		acks = append(acks, ack)
		if len(acks)*max(len(body), 1<<10) < 1<<20 && i < len(bodies)-1 {
			continue
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				return err
			case <-time.After(startTime):
				return nats.ErrTimeout
			}
		}
		acks = nil
	}
	return nil
}

// Stored returns all that a stream has.
func (n *NATS) Stored(name string) (stored []jetstream.Msg, err error) {
	ctx := context.Background()
	consumer, err := n.JetStream.CreateConsumer(ctx, name, jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, InactiveThreshold: startTime})
	if err != nil {
		return nil, err
	}
	for total := int(consumer.CachedInfo().NumPending); len(stored) < total; {
		batch, err := consumer.Fetch(min(total-len(stored), 2000), jetstream.FetchMaxWait(startTime))
		if err != nil {
			return nil, err
		}
		for msg := range batch.Messages() {
			stored = append(stored, msg)
		}
		if batch.Error() != nil {
			return nil, batch.Error()
		}
	}
	return stored, n.JetStream.DeleteConsumer(ctx, name, consumer.CachedInfo().Name)
}
