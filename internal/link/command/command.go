// Package command speaks frames on behalf of a plain command: a program that
// knows nothing of them, and answers each request on its stdin with one reply
// on its stdout.
//
// Only order ties a reply to its request. So the replies to a burst are
// released when exactly that many have come and the command has finished. For a
// command that cannot be seen to finish, pauses show a shift soon after it begins.
package command

import (
	"cmp"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// Command describes a plain command. One serves all the processes of a gear.
type Command struct {
	RequestCodec, ReplyCodec codec.Codec
	// MaxReply is the gear's max_buffer.
	MaxReply int
	// MaxMessage bounds the replies to a message of several lines, joined. Default: proto.LargestMaxMessage.
	MaxMessage int
	// Port is where replies go. Without one the command is a sink, and its replies only confirm.
	Port string
	// Source: it is sent nothing, and all that it prints is emitted.
	Source bool
	// Lockstep is the subprocess contract: one request at a time, and a line on stderr is a failed reply.
	Lockstep              bool
	Timeout, StartTimeout time.Duration
	// OnDoubt, if set, is called in place of sending a Doubt frame, for a user that does not listen between requests.
	OnDoubt func(Doubt)

	history history
}

// history is what earlier processes have shown of a command.
type history struct {
	// replied is set once a reply has been released: it neither buffers nor prints a banner.
	replied atomic.Bool
	// restless is the proc.Activity that it never gets past, because it keeps something at work
	// that has no bearing on its replies. It is proc.Unknown if there is none.
	restless atomic.Int64
	// doubted is set from a late surplus until a process has passed a long first count.
	doubted atomic.Bool
	// singles is how many more messages go one at a time, because some have been left unanswered.
	singles atomic.Int64
	// unconfirmed counts the messages that a sink has left unanswered before its first reply.
	unconfirmed atomic.Int64
	// ignored holds the blank requests that it took a wait and a new process to find unanswered.
	ignored sync.Map
	bursts  burstLimit
}

func (c *Command) maxMessage() int { return cmp.Or(c.MaxMessage, proto.LargestMaxMessage) }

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
