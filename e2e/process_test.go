package e2e

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

// transcript is what a process has printed so far.
type transcript struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.text.String()
}

// process is a command that ends with its test. Its stdin is empty unless feed or openStdin comes before start.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr transcript
	childEnds      []*os.File
	exited         chan struct{}
}

func newProcess(t *testing.T, cmd *exec.Cmd) *process {
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.stdout, &p.stderr, patience
	return p
}

// feed makes text the whole of stdin.
func (p *process) feed(text string) *process {
	p.cmd.Stdin = strings.NewReader(text)
	return p
}

// openStdin returns a pipe to stdin, which stays open until the caller closes it.
func (p *process) openStdin() *os.File {
	theirs, ours := p.pipe()
	p.cmd.Stdin, p.childEnds = theirs, append(p.childEnds, theirs)
	return ours
}

// takeStdout returns a pipe from stdout in place of the transcript. Not reading it holds the process back.
func (p *process) takeStdout() *os.File {
	ours, theirs := p.pipe()
	p.cmd.Stdout, p.childEnds = theirs, append(p.childEnds, theirs)
	return ours
}

func (p *process) pipe() (from, to *os.File) {
	from, to, err := os.Pipe()
	must(p.t, err)
	// A pipe has no patience of its own: closing it ends a read or a write that would hang.
	closeBoth := func() { _, _ = from.Close(), to.Close() }
	timer := time.AfterFunc(3*patience, closeBoth)
	p.t.Cleanup(func() {
		timer.Stop()
		closeBoth()
	})
	return from, to
}

func (p *process) start() *process {
	p.t.Helper()
	must(p.t, p.cmd.Start())
	for _, end := range p.childEnds {
		must(p.t, end.Close())
	}
	go func() {
		_ = p.cmd.Wait() // The outcome is in ProcessState.
		close(p.exited)
	}()
	p.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.exited
		if log := p.stderr.String(); p.t.Failed() && log != "" {
			p.t.Logf("the end of the stderr of %q:\n%s", p.cmd.Args, log[max(0, len(log)-4000):])
		}
	})
	return p
}

// wait ends the test unless the process exits with the given code.
func (p *process) wait(code int) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%q did not exit", p.cmd.Args)
	}
	if p.cmd.ProcessState.ExitCode() != code {
		p.t.Fatalf("%q ended with %s, want exit status %d", p.cmd.Args, p.cmd.ProcessState, code)
	}
	return p
}

func (p *process) run(code int) *process {
	p.t.Helper()
	return p.start().wait(code)
}

func (p *process) signal(signal os.Signal) *process {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(signal))
	return p
}

func (p *process) wantStdout(want string) *process {
	p.t.Helper()
	wantText(p.t, "stdout", p.stdout.String(), want)
	return p
}

func (p *process) wantStderr(parts ...string) *process {
	p.t.Helper()
	wantContains(p.t, "stderr", p.stderr.String(), parts...)
	return p
}

func (p *process) awaitStdout(part string) {
	p.t.Helper()
	eventually(p.t, "stdout to have "+part, func() bool { return strings.Contains(p.stdout.String(), part) })
}

func (p *process) awaitStderr(part string) {
	p.t.Helper()
	eventually(p.t, "stderr to have "+part, func() bool { return strings.Contains(p.stderr.String(), part) })
}

func send(t *testing.T, to io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(to, text)
	must(t, err)
}

func readAll(t *testing.T, from io.Reader) string {
	t.Helper()
	text, err := io.ReadAll(from)
	must(t, err)
	return string(text)
}
