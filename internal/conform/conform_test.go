package conform

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// flawEnv makes the test binary a worker with the named flaw.
const flawEnv = "CONFORM_TEST_FLAW"

func TestMain(m *testing.M) {
	if name := os.Getenv(flawEnv); name != "" {
		flawed{flaw: name, out: bufio.NewWriter(os.Stdout)}.run()
		return
	}
	os.Exit(m.Run())
}

func TestEachFlawFailsItsCheck(t *testing.T) {
	var cases sync.WaitGroup
	for _, c := range []struct{ flaw, check, says string }{
		{"none", "", ""},
		{"none, but answers backwards", "", ""},
		{"source, sound", "", ""},
		{"source, exits when it has no more", "", ""},
		{"crashes at the start", "hello", "it ended (exit status 7) before hello\n"},
		{"echoes", "hello", "it sent a configure frame"},
		{"never flushes", "hello", "for hello\nhint: start with"},
		{"little-endian lengths", "hello", "4-byte big-endian length"},
		{"version 99", "hello", "protocol version 99, and this gearbox speaks 1"},
		{"no hello", "hello", `its first frame was "ready"`},
		{"no ready", "ready", "for ready"},
		{"wants settings", "ready", "it cannot work: no model\nhint: if it wants settings"},
		{"knows its cure", "ready", "it cannot work: no model\nhint: train one"},
		{"ready twice", "alone", "ready twice"},
		{"waits for more input", "alone", "1 of 1 ids are unanswered, from id 0"},
		{"prints between frames", "alone", `found "handling`},
		{"output map for an answer", "alone", "put outputs in an array"},
		{"counts from 1", "alone", "it answered id 1, which it was never given"},
		{"answers the first of a batch", "batches", "26 of 29 ids are unanswered, from id 1"},
		{"answers the last of a batch again", "batches", "it answered id 1 twice"},
		{"leaves out empty bodies", "bodies", "the answer to an empty body"},
		{"crashes on binary", "bodies", "before the answer to a body of all 256 byte values"},
		{"small buffer", "bodies", "before the answer to a body of 2 MiB"},
		{"needs a port", "forms", "before the answer to long and bare messages mixed"},
		{"32-bit ids", "ids", "it answered id 1, which it was never given"},
		{"reads a length once", "split", "a read may return less"},
		{"refuses unknown kinds", "kinds", "ignore a frame whose kind"},
		{"refuses unknown fields", "fields", "ignore map keys"},
		{"ignores finish", "finish", "still running"},
		{"fails at finish", "finish", "it ended with exit status 7"},
		{"ignores the end of stdin", "eof", "still running"},
		{"source, ignores credit", "credit", "it emitted id 0 with a credit of 0"},
		{"source, one over its credit", "credit", "it emitted id 1 with a credit of 1"},
		{"source, repeats ids", "credit", "it emitted id 0 where 1 was due"},
		{"source, ignores drain", "drain", "for end"},
	} {
		// They mostly wait, so all run at once, whatever -parallel says.
		cases.Go(func() {
			t.Run(c.flaw, func(t *testing.T) {
				failure := firstFailure(t, c.flaw)
				if failure.Name != c.check {
					t.Fatalf("the first check to fail was %q (%v), want %q", failure.Name, failure.Err, c.check)
				}
				if err := failure.Err; err != nil && (!strings.Contains(err.Error(), c.says) || strings.Count(err.Error(), "\nhint: ") != 1) {
					t.Errorf("got %q, want %q and one hint", err, c.says)
				}
			})
		})
	}
	cases.Wait()
}

func TestFailureShowsWhatTheWorkerPrinted(t *testing.T) {
	if printed := firstFailure(t, "crashes at the start").Printed; len(printed) != 1 || printed[0] != "giving up" {
		t.Errorf("got %q", printed)
	}
}

func firstFailure(t *testing.T, flaw string) Outcome {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for outcome := range Run(Options{Command: proc.Spec{Path: self, Env: []string{flawEnv + "=" + flaw}}, Timeout: 5 * time.Second}) {
		if outcome.Err != nil {
			return outcome
		}
	}
	return Outcome{}
}

// flawed is a worker written from the specification, with at most one thing wrong.
type flawed struct {
	flaw string
	out  *bufio.Writer
}

func (w flawed) crashIf(flaw string, condition bool) {
	if w.flaw == flaw && condition {
		fmt.Fprintln(os.Stderr, "giving up")
		os.Exit(7)
	}
}

func (w flawed) send(kind string, content fields) {
	frame := encode(kind, content)
	if w.flaw == "little-endian lengths" {
		binary.LittleEndian.PutUint32(frame, uint32(len(frame)-4))
	}
	_, _ = w.out.Write(frame)
	if w.flaw != "never flushes" && (w.flaw != "waits for more input" || kind != "result") {
		_ = w.out.Flush()
	}
}

type incoming struct {
	_      struct{} `cbor:",toarray"`
	Kind   string
	Fields cbor.RawMessage
}

func (w flawed) receive() (frame incoming, ok bool) {
	var length [4]byte
	n, _ := os.Stdin.Read(length[:])
	w.crashIf("reads a length once", n > 0 && n < len(length))
	if _, err := io.ReadFull(os.Stdin, length[n:]); err != nil {
		return frame, false
	}
	item := make([]byte, binary.BigEndian.Uint32(length[:]))
	w.crashIf("small buffer", len(item) > 64<<10)
	_, err := io.ReadFull(os.Stdin, item)
	return frame, err == nil && cbor.Unmarshal(item, &frame) == nil
}

func (w flawed) run() {
	w.crashIf("crashes at the start", true)
	switch w.flaw {
	case "echoes":
		_, _ = io.Copy(os.Stdout, os.Stdin)
	case "version 99":
		w.send("hello", fields{"protocol": 99})
	case "no hello":
	default:
		w.send("hello", fields{"protocol": proto.Version})
	}
	var emitted uint64
	drained := false
	for frame, ok := w.receive(); ok; frame, ok = w.receive() {
		var content struct {
			ID, Credit uint64
			Messages   []any
			Later      any
		}
		_ = cbor.Unmarshal(frame.Fields, &content)
		switch frame.Kind {
		case "configure":
			w.crashIf("refuses unknown fields", content.Later != nil)
			w.getReady()
		case "deliver":
			w.answer(content.ID, content.Messages)
		case "settle":
			if strings.HasPrefix(w.flaw, "source") && !drained {
				emitted = w.emit(emitted, content.Credit)
			}
		case "drain":
			if drained = true; w.flaw != "source, ignores drain" {
				w.send("end", fields{})
			}
		case "finish":
			if w.crashIf("fails at finish", true); w.flaw != "ignores finish" {
				return
			}
		default:
			w.crashIf("refuses unknown kinds", true)
		}
	}
	if w.flaw == "ignores the end of stdin" {
		time.Sleep(time.Hour)
	}
}

func (w flawed) getReady() {
	switch w.flaw {
	case "no ready":
		return
	case "wants settings":
		w.send("fault", fields{"text": "no model", "fatal": true})
	case "knows its cure":
		w.send("fault", fields{"text": "no model", "hint": "train one", "fatal": true})
	case "ready twice":
		w.send("ready", fields{})
	}
	w.send("ready", fields{"source": strings.HasPrefix(w.flaw, "source")})
	if w.flaw == "source, ignores credit" {
		w.emit(0, 1)
	}
}

func (w flawed) emit(next, credit uint64) uint64 {
	if w.flaw == "source, one over its credit" {
		credit++
	}
	for ; next < min(credit, 10); next++ {
		id := next
		if w.flaw == "source, repeats ids" {
			id = 0
		}
		w.send("emit", fields{"id": id, "messages": []string{"tick"}})
	}
	if next == 10 && w.flaw == "source, exits when it has no more" {
		os.Exit(0)
	}
	return next
}

func (w flawed) answer(first uint64, messages []any) {
	var answer any
	switch w.flaw {
	case "prints between frames":
		fmt.Println("handling a batch")
	case "output map for an answer":
		answer = fields{"body": "x"}
	case "counts from 1":
		first++
	case "32-bit ids":
		first = uint64(uint32(first))
	case "answers the first of a batch":
		messages = messages[:1]
	}
	for i := range messages {
		if w.flaw == "none, but answers backwards" {
			i = len(messages) - 1 - i
		}
		body := messages[i]
		if long, ok := body.(map[any]any); ok {
			w.crashIf("needs a port", long["port"] == nil)
			body = long["body"]
		}
		w.crashIf("crashes on binary", strings.Contains(string(body.([]byte)), "\xff"))
		if w.flaw != "leaves out empty bodies" || len(body.([]byte)) > 0 {
			w.send("result", fields{"id": first + uint64(i), "answers": []any{answer}})
		}
	}
	if w.flaw == "answers the last of a batch again" && len(messages) > 1 {
		w.send("result", fields{"id": first + uint64(len(messages)) - 1, "answers": []any{nil}})
	}
}
