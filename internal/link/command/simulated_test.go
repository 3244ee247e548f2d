package command

import (
	"bytes"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// A deed is what a simulated command does with one request.
type deed struct {
	work time.Duration
	// stray is a line before the work. silent leaves out the reply after it, and crashes exits in its place.
	stray, silent, crashes bool
	// padding lengthens the reply by so many bytes.
	padding int
}

// simulated is a command that works through its requests in turn, on the clock of a synctest bubble.
type simulated struct {
	deeds map[string]deed
	// working and resting are how it looks.
	working, resting proc.Activity
	buffers          bool
	// loadedAt is when it starts to read.
	loadedAt time.Time

	// output is in the order of its times.
	output           []printed
	read             int64
	sends            int
	busyUntil        time.Time
	deadline, exitAt time.Time
	exit             proc.Exit
	words            *complaint
}

type printed struct {
	at   time.Time
	text string
}

// paddedEnd is the longest padding, and the LF after it.
var paddedEnd = strings.Repeat(".", proto.DefaultMaxMessage) + "\n"

func replyTo(request string) string { return "reply to " + request }

func (s *simulated) send(wire []byte) {
	s.read += int64(len(wire))
	s.sends++
	for line := range bytes.Lines(wire) {
		request := strings.TrimSuffix(string(line), "\n")
		deed := s.deeds[request]
		if !s.exitAt.IsZero() {
			return
		}
		s.busyUntil = later(later(s.busyUntil, s.loadedAt), time.Now())
		if deed.stray {
			s.output = append(s.output, printed{s.busyUntil, "stray\n"})
		}
		s.busyUntil = s.busyUntil.Add(deed.work)
		if deed.crashes {
			s.exitAt, s.exit = s.busyUntil, proc.Exit{Code: 1}
		} else if !deed.silent {
			s.output = append(s.output, printed{s.busyUntil, replyTo(request)}, printed{s.busyUntil, paddedEnd[len(paddedEnd)-1-deed.padding:]})
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (s *simulated) Read(p []byte) (int, error) {
	for s.pending() == 0 {
		if exit, gone := s.exited(); gone && exit.Clean() {
			return 0, io.EOF
		} else if gone {
			return 0, errDied
		}
		if !s.deadline.IsZero() && !time.Now().Before(s.deadline) {
			return 0, os.ErrDeadlineExceeded
		}
		time.Sleep(500 * time.Microsecond)
	}
	n := copy(p, s.output[0].text)
	if s.output[0].text = s.output[0].text[n:]; s.output[0].text == "" {
		s.output = s.output[1:]
	}
	return n, nil
}

func (s *simulated) pending() int {
	if s.buffers || len(s.output) == 0 || time.Now().Before(s.output[0].at) {
		return 0
	}
	return len(s.output[0].text)
}

func (s *simulated) closeInput() {
	s.buffers = false
	if s.exitAt.IsZero() {
		s.exitAt = later(s.busyUntil, time.Now())
	}
}

func (s *simulated) exited() (proc.Exit, bool) {
	return s.exit, !s.exitAt.IsZero() && !time.Now().Before(s.exitAt)
}

func (s *simulated) consumed() int64 {
	if time.Now().Before(s.loadedAt) {
		return 0
	}
	return s.read
}

func (s *simulated) Look() proc.Activity {
	if _, gone := s.exited(); gone {
		return proc.Working
	} else if time.Now().Before(s.busyUntil) {
		return s.working
	}
	return s.resting
}

func (s *simulated) setDeadline(t time.Time) { s.deadline = t }
func (s *simulated) complaint() *complaint   { return s.words }
func (s *simulated) probe() probe            { return s }
func (s *simulated) Glance() proc.Activity   { return s.Look() }
func (s *simulated) Stuck() bool             { return s.Look() == proc.Finished }
func (*simulated) untouched() bool           { return false }
func (*simulated) Running() bool             { return false }
func (*simulated) catchUp()                  {}
func (*simulated) Yield()                    {}
