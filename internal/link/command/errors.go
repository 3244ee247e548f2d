package command

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/link"
)

// Errors that end a plain command's Conn, and tell the supervisor more than that it broke.
var (
	// ErrReplace asks for a fresh process. Nothing is wrong with the messages that are left.
	ErrReplace = errors.New("the process has to be replaced")
	// ErrSurplus means that the command wrote more replies than it was sent requests.
	ErrSurplus = hint.New("surplus output: the command wrote more than one reply to a request",
		"print exactly one line for each input (jq needs -c), and all else on stderr")
	// ErrHung means that the timeout has passed with no reply.
	ErrHung = errors.New("no answer within timeout")
)

// Unworkable says that the command can never work, whatever it is given.
type Unworkable struct{ error }

func (u Unworkable) Unwrap() error { return u.error }

var (
	errDeaf = Unworkable{hint.New("the command prints without reading its stdin",
		"make it print one line for each input; a command that only prints is a source, with no wire to it")}
	errMute = Unworkable{hint.New("the command has closed its stdout, so it cannot reply",
		"print one line for each input; a sink does so too, to confirm it (tee -a FILE)")}
	errBuffers       = Unworkable{hint.New("the command buffers: it waits for more input while it holds back a reply", flushHint)}
	errNeverConfirms = Unworkable{hint.New("the command never confirms a message", confirmHint)}
)

const (
	flushHint   = "make it read a line at a time, and print and flush one whole line for each (mawk -W interactive; in Perl, $|=1)"
	confirmHint = "a sink prints one line for each input, to confirm it (tee -a FILE)"
	filterHint  = "print one line for each input; to filter, use a mapping with deleted() or a gear of type worker"
)

// CannotRun returns an Unworkable error if death is how a shell, env or stdbuf says that it could not run the program.
func CannotRun(name string, death link.Death) error {
	if code := death.Exit.Code; death.Read || (code != 126 && code != 127) {
		return nil
	}
	return Unworkable{hint.Wrap(fmt.Errorf("%s could not be run (%s): %s", name, death.Exit, strings.Join(death.Stderr, "; ")),
		"check its #! line, and that it runs in a shell")}
}

// NeverReads returns an Unworkable error if a command that had a message waiting has ended well without reading it.
func NeverReads(name string, death link.Death) error {
	if death.Read || !death.Exit.Clean() {
		return nil
	}
	return Unworkable{hint.New(name+" exits without reading its stdin",
		"it has to loop over stdin and print one line for each input; to run a program once for each message, use a command processor")}
}

// NoReply is the At of the failure of a message that a finished command left unanswered.
const NoReply = "no reply"

// failure fails the one message of a burst. Its reason may quote the command, so Error, which is logged, leaves it out.
type failure struct {
	reason, at string
	// inStep is set if the process's later replies can still be trusted.
	inStep bool
}

func (f failure) Error() string { return "a reply was missing or could not be read (" + f.at + ")" }

func noReply(what, cure string) failure {
	return failure{at: NoReply, reason: hint.Join(NoReply+": "+what, cure)}
}

// unreadable returns the failure for an error in the framing of a reply.
func (c *Command) unreadable(err error) failure {
	if errors.As(err, new(*codec.TooLargeError)) && !errors.As(err, new(*hint.Error)) {
		return failure{at: "max_buffer", reason: hint.Join(err.Error(), c.maxBufferHint())}
	}
	return failure{at: "codec_recv", reason: err.Error()}
}

func (c *Command) maxBufferHint() string {
	return fmt.Sprintf("raise max_buffer, which is %d", c.MaxReply)
}

// overLimit returns the failure of a message whose lines have replies that are too large together.
func (c *Command) overLimit() failure {
	text := fmt.Sprintf("the replies to its lines come to more than the message limit of %d bytes", c.maxMessage())
	return failure{at: "max_buffer", reason: hint.Join(text, "raise --max-message, or split the message into its lines first")}
}
