package link

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// Command describes a plain command: one that knows nothing of frames, and
// answers each request on its stdin with one reply on its stdout.
type Command struct {
	RequestCodec, ReplyCodec codec.Codec
	// MaxReply is the gear's max_buffer.
	MaxReply int
	// Port is where replies go. Without one the command is a sink, and its replies only confirm.
	Port string
	// Source: it is sent nothing, and all that it prints is emitted.
	Source bool
	// Lockstep is the subprocess contract: one request at a time, and a line on stderr is a failed reply.
	Lockstep              bool
	Timeout, StartTimeout time.Duration

	// vetted is set once a first reply has been followed by silence, so the command prints no banner.
	vetted atomic.Bool
	// ignored holds the blank requests that it took a wait and a new process to find unanswered.
	ignored sync.Map
}

// Unbuffered returns spec changed so that C and Python programs flush each reply without being asked.
func (c *Command) Unbuffered(spec proc.Spec) proc.Spec {
	spec.Env = append([]string{"PYTHONUNBUFFERED=1"}, spec.Env...)
	stdbuf, err := exec.LookPath("stdbuf")
	if err != nil {
		return spec
	}
	mode := "-o0"
	if c.ReplyCodec == codec.Lines {
		mode = "-oL"
	}
	spec.Path, spec.Args = stdbuf, append([]string{mode, spec.Path}, spec.Args...)
	return spec
}

// Errors that end a plain command's Conn, and tell the supervisor more than that it broke.
var (
	// ErrReplace asks for a fresh process. Nothing is wrong with the messages that are left.
	ErrReplace = errors.New("the process has to be replaced")
	// ErrSurplus means that the command wrote more replies than it was sent requests.
	ErrSurplus = errors.New("surplus output: the command wrote more than one reply to a request\n" +
		"hint: print exactly one line for each input (jq needs -c), and all else on stderr")
)

// CannotRun returns an Unfit error if death is how a shell, env or stdbuf says that it could not run the command.
func CannotRun(name string, death Death) error {
	if code := death.Exit.Code; death.Read || (code != 126 && code != 127) {
		return nil
	}
	return Unfit{fmt.Errorf("%s could not be run (%s): %s\nhint: check its #! line, and that it runs in a shell",
		name, death.Exit, strings.Join(death.Stderr, "; "))}
}

// Doubt reports replies that were passed on before a surplus showed, and may be on the wrong messages.
type Doubt struct {
	Count       int
	First, Last proto.UUID
}

// Kind implements proto.Frame. A Doubt never travels.
func (*Doubt) Kind() string { return "doubt" }

// Transport returns the transport that speaks frames on the command's behalf.
func (c *Command) Transport() Transport {
	return func(start func(...string) (Child, error)) (Conn, error) {
		child, err := start()
		if err != nil {
			return nil, err
		}
		a := &adapter{
			Command: c, child: child, out: make(chan proto.Frame, 2), in: make(chan proto.Frame, 1),
			closed: make(chan struct{}), credited: make(chan struct{}, 1),
		}
		a.replies = codec.NewReader(wholeOutput{a}, c.ReplyCodec, c.MaxReply)
		a.running.Go(a.run)
		return a, nil
	}
}

// adapter is the Conn to a plain command.
type adapter struct {
	*Command
	child   Child
	replies *codec.Reader
	// inputClosed is set once it is sent no more, and may take its time to exit.
	inputClosed bool

	in, out chan proto.Frame
	// err is why out was closed.
	err     error
	closed  chan struct{}
	running sync.WaitGroup

	credit   atomic.Uint64
	credited chan struct{}
	stopping atomic.Bool
}

func (a *adapter) run() {
	defer close(a.out)
	a.post(&proto.Hello{Protocol: proto.Version})
	a.post(&proto.Ready{Source: a.Source, Lines: a.ReplyCodec == codec.Lines})
	if a.Source {
		a.err = a.emitAll()
	} else {
		a.err = newPairing(a).answerAll()
	}
}

func (a *adapter) closeInput() {
	_ = a.child.Stdin.Close()
	a.inputClosed = true
}

func (a *adapter) post(frame proto.Frame) {
	select {
	case a.out <- frame:
	case <-a.closed:
	}
}

func (a *adapter) Recv() (proto.Frame, error) {
	if frame, open := <-a.out; open {
		return frame, nil
	}
	return nil, a.err
}

func (a *adapter) Send(frames ...proto.Frame) error {
	for _, frame := range frames {
		switch f := frame.(type) {
		case *proto.Settle:
			a.credit.Store(f.Credit)
			select {
			case a.credited <- struct{}{}:
			default:
			}
		case *proto.Drain:
			a.stopping.Store(true)
			a.running.Go(func() { a.child.Terminate(Grace) })
		case *proto.Deliver, *proto.Finish:
			select {
			case a.in <- frame:
			case <-a.child.Done():
				return io.ErrClosedPipe
			}
		}
	}
	return nil
}

// Close is called once the process has gone.
func (a *adapter) Close() {
	close(a.closed)
	a.running.Wait()
}

// The ends of a command's output, other than io.EOF, at which half a reply does not count.
var (
	errDied         = fmt.Errorf("the command died: %w", io.ErrUnexpectedEOF)
	errOutputClosed = fmt.Errorf("the command closed its stdout: %w", io.ErrClosedPipe)
)

// isOver reports whether a read of replies met the end, and not a fault in their framing.
func isOver(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, errDied) || errors.Is(err, errOutputClosed)
}

// wholeOutput is a command's stdout, which ends in io.EOF only if the command exited well.
type wholeOutput struct{ *adapter }

func (o wholeOutput) Read(p []byte) (int, error) {
	n, err := o.child.Output().Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if o.inputClosed {
		<-o.child.Done()
	} else if killAfter(o.child.Process, Grace/2) {
		return n, errOutputClosed
	}
	if !o.child.Exit().Clean() {
		return n, errDied
	}
	return n, err
}
