package command

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/link"
)

// Errors that end a plain command's Conn, and tell the supervisor more than that it broke.
var (
	// ErrReplace asks for a fresh process. Nothing is wrong with the messages that are left.
	ErrReplace = errors.New("the process has to be replaced")
	// ErrSurplus means that the command wrote more replies than it was sent requests.
	ErrSurplus = errors.New("surplus output: the command wrote more than one reply to a request\n" +
		"hint: print exactly one line for each input (jq needs -c), and all else on stderr")
	// ErrHung means that the timeout has passed with no reply.
	ErrHung = errors.New("no answer within timeout")
)

// Unworkable says that the command can never work, whatever it is given.
type Unworkable struct{ error }

var (
	errDeaf = Unworkable{errors.New("the command prints without reading its stdin\n" +
		"hint: make it print one line for each input; a command that only prints is a source, with no wire to it")}
	errMute = Unworkable{errors.New("the command has closed its stdout, so it cannot reply\n" +
		"hint: print one line for each input; a sink does so too, to confirm it (tee -a FILE)")}
	errBuffers       = Unworkable{errors.New("the command buffers: it waits for more input while it holds back a reply\n" + flushHint)}
	errNeverConfirms = Unworkable{errors.New("the command never confirms a message\n" + confirmHint)}
)

const (
	flushHint   = "hint: make it read a line at a time, and print and flush one whole line for each (mawk -W interactive; in Perl, $|=1)"
	confirmHint = "hint: a sink prints one line for each input, to confirm it (tee -a FILE)"
	filterHint  = "hint: print one line for each input; to filter, use a mapping with deleted() or a gear of type worker"
)

// CannotRun returns an Unworkable error if death is how a shell, env or stdbuf says that it could not run the program.
func CannotRun(name string, death link.Death) error {
	if code := death.Exit.Code; death.Read || (code != 126 && code != 127) {
		return nil
	}
	return Unworkable{fmt.Errorf("%s could not be run (%s): %s\nhint: check its #! line, and that it runs in a shell",
		name, death.Exit, strings.Join(death.Stderr, "; "))}
}

// NeverReads returns an Unworkable error if a command that had a message waiting has ended well without reading it.
func NeverReads(name string, death link.Death) error {
	if death.Read || !death.Exit.Clean() {
		return nil
	}
	return Unworkable{fmt.Errorf("%s exits without reading its stdin\n"+
		"hint: it has to loop over stdin and print one line for each input; to run a program once for each message, use a command processor", name)}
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

func noReply(what, hint string) failure {
	return failure{at: NoReply, reason: NoReply + ": " + what + "\n" + hint}
}

// unreadable returns the failure for an error in the framing of a reply.
func (c *Command) unreadable(err error) failure {
	if errors.As(err, new(*codec.TooLargeError)) && !strings.Contains(err.Error(), "\nhint: ") {
		return failure{at: "max_buffer", reason: fmt.Sprintf("%v\nhint: raise max_buffer, which is %d", err, c.MaxReply)}
	}
	return failure{at: "codec_recv", reason: err.Error()}
}
