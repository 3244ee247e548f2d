package sockets

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

// killDelay is how long a command has to end after SIGTERM.
const killDelay = time.Second

func commandSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(
		service.NewStringField("name"),
		service.NewStringListField("args").Default([]any{}),
		service.NewStringEnumField("codec", "lines").Default("lines"),
		service.NewBoolField("restart_on_exit").Default(false),
		service.NewIntField("max_buffer").Default(0), // The message limit takes its place.
	)
}

// command is the subprocess input.
type command struct {
	*feed
	name string
	args []string
}

func newCommand(f *feed, conf *service.ParsedConfig) (opener, error) {
	name, nameErr := conf.FieldString("name")
	args, argsErr := conf.FieldStringList("args")
	restart, restartErr := conf.FieldBool("restart_on_exit")
	f.once, f.terminator = !restart, "\n"
	return (&command{feed: f, name: name, args: args}).start, errors.Join(nameErr, argsErr, restartErr)
}

func (c *command) start(context.Context) (read func(), err error) {
	stdout, theirStdout, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirStdout.Close() }()
	stderr, theirStderr, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, stdout.Close())
	}
	defer func() { _ = theirStderr.Close() }()

	wanted, dismiss := context.WithCancel(c.closed)
	var signalled atomic.Bool
	cmd := exec.CommandContext(wanted, c.name, c.args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = theirStdout, theirStderr, killDelay
	cmd.Cancel = func() error {
		signalled.Store(true)
		return cmd.Process.Signal(syscall.SIGTERM)
	}
	if err := cmd.Start(); err != nil {
		dismiss()
		return nil, errors.Join(err, stdout.Close(), stderr.Close())
	}
	return func() {
		defer dismiss()
		defer context.AfterFunc(c.stop, dismiss)()
		exited, logged := make(chan error, 1), make(chan struct{})
		go func() { exited <- cmd.Wait() }()
		go func() {
			defer close(logged)
			c.logStderr(stderr)
		}()
		in := c.watch(stdout)
		in.allowance = pipeBuffer
		_ = c.scan(scanners.AsCodec(scanners.Lines(c.maxMessage)), in, cutIfSignalled{in, &signalled})
		in.close()
		if err := <-exited; err != nil && !signalled.Load() {
			c.log.Warnf("the command ended with %v", err)
		}
		_ = stderr.SetReadDeadline(time.Now().Add(quiet)) // A child of the command may keep it open.
		<-logged
		_ = stderr.Close()
	}, nil
}

// logStderr logs each line, or as much of it as one read holds.
func (c *command) logStderr(stderr io.Reader) {
	chunk := make([]byte, 16<<10)
	for {
		n, err := stderr.Read(chunk)
		for line := range strings.Lines(string(chunk[:n])) {
			c.log.Errorf("the command wrote to stderr: %s", strings.TrimSpace(line))
		}
		if err != nil {
			return
		}
	}
}

// cutIfSignalled keeps the end of a command that we have stopped from ending a line for it.
type cutIfSignalled struct {
	stdout    io.Reader
	signalled *atomic.Bool
}

func (r cutIfSignalled) Read(p []byte) (int, error) {
	n, err := r.stdout.Read(p)
	if errors.Is(err, io.EOF) && r.signalled.Load() {
		err = errCut
	}
	return n, err
}
