package hint

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/rs/zerolog"
)

func TestEveryFormOfAnError(t *testing.T) {
	full := New("it is full", "make room")
	for _, c := range []struct {
		err                        error
		whole, text, cure, oneLine string
	}{
		{io.EOF, "EOF", "EOF", "", "EOF"},
		{full, "it is full\nhint: make room", "it is full", "make room", "it is full; hint: make room"},
		{fmt.Errorf("a: %w", full), "a: it is full\nhint: make room", "a: it is full", "make room", "a: it is full; hint: make room"},
		{errors.Join(full, io.EOF), "it is full\nhint: make room\nEOF", "it is full\nEOF", "make room", "it is full; hint: make room; EOF"},
		{Wrap(full, "wait"), "it is full\nhint: make room\nhint: wait", "it is full\nhint: make room", "wait", "it is full; hint: make room; hint: wait"},
		{errors.New("a user's\nhint: text"), "a user's\nhint: text", "a user's\nhint: text", "", "a user's; hint: text"},
	} {
		text, cure := Split(c.err)
		if c.err.Error() != c.whole || text != c.text || cure != c.cure || OneLine(c.err) != c.oneLine {
			t.Errorf("%q splits into %q and %q, and is the line %q; want %+v", c.err, text, cure, OneLine(c.err), c)
		}
	}
}

func TestWrapKeepsTheCauseAndAddsNothingEmpty(t *testing.T) {
	if !errors.Is(Wrap(io.EOF, "wait"), io.EOF) {
		t.Error("the cause is lost")
	}
	if Wrap(nil, "wait") != nil || errors.As(Wrap(io.EOF, ""), new(*Error)) {
		t.Error("no error, or no cure, was wrapped")
	}
}

func TestLogHasTheCureAsAField(t *testing.T) {
	var out strings.Builder
	log := zerolog.New(&out).Level(zerolog.WarnLevel)
	Log(log.Warn(), New("100% full", "make room"))
	Log(log.Warn(), io.EOF)
	Log(log.Debug(), New("unseen", "unseen"))
	want := `{"level":"warn","hint":"make room","message":"100% full"}` + "\n" + `{"level":"warn","message":"EOF"}` + "\n"
	if out.String() != want {
		t.Errorf("got %s", &out)
	}
}
