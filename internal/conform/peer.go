package conform

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// keptLines is how much of what a worker prints is shown with a failure.
const keptLines = 8

// peer is the supervisor's end of the conversation with one process. Sending never
// blocks: a worker that does not read shows as one that does not answer.
type peer struct {
	Options
	worker *link.Worker
	child  link.Child
	// writes is done in order by one goroutine, and frames is filled by another, which leaves readErr.
	writes  chan func()
	frames  chan proto.Frame
	readErr error
	running sync.WaitGroup

	printing sync.Mutex
	printed  []string

	ledger
}

func start(keeper *proc.Keeper, options Options) (*peer, error) {
	p := &peer{Options: options, writes: make(chan func(), 4096), frames: make(chan proto.Frame)}
	p.open = map[uint64]bool{}
	transport := func(start func(...string) (link.Child, error)) (link.Conn, error) {
		return link.Frames(proto.DefaultMaxMessage)(func(env ...string) (_ link.Child, err error) {
			p.child, err = start(env...)
			return p.child, err
		})
	}
	var err error
	if p.worker, err = link.Start(keeper, options.Command, transport, p.keepLine); err != nil {
		return nil, err
	}
	p.running.Go(func() {
		for write := range p.writes {
			write()
		}
	})
	p.running.Go(func() {
		defer close(p.frames)
		for {
			var frame proto.Frame
			if frame, p.readErr = p.worker.Recv(); p.readErr != nil {
				return
			}
			p.frames <- frame
		}
	})
	return p, nil
}

func (p *peer) keepLine(line string) {
	p.printing.Lock()
	defer p.printing.Unlock()
	p.printed = append(p.printed[max(0, len(p.printed)-keptLines+1):], line)
}

// close ends the process, and returns the last that it printed.
func (p *peer) close() []string {
	p.worker.KillAfter(0)
	_ = p.child.Stdin.Close()
	close(p.writes)
	for open := true; open; {
		_, open = <-p.frames
	}
	p.running.Wait()
	p.worker.Wait()
	return p.printed
}

// fields is the map of a frame. Frames are spelt out with it, since proto only writes the usual forms.
type fields = map[string]any

func encode(kind string, content any) []byte {
	item, err := cbor.Marshal([]any{kind, content})
	if err != nil {
		panic(err) // The checks and the JSON of settings hold nothing that CBOR cannot.
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(item))), item...)
}

// write sends the frames in one write.
func (p *peer) write(frames ...[]byte) {
	p.writes <- func() { _, _ = p.child.Input.Write(slices.Concat(frames...)) }
}

// trickle sends data in pieces of a size, each once the worker has read the one before.
func (p *peer) trickle(data []byte, size int) {
	p.writes <- func() {
		for piece := range slices.Chunk(data, size) {
			if _, err := p.child.Input.Write(piece); err != nil {
				return
			}
			for p.child.UnreadInput() > 0 {
				time.Sleep(100 * time.Microsecond)
			}
		}
	}
}

func (p *peer) closeInput() { p.writes <- func() { _ = p.child.Stdin.Close() } }

func (p *peer) configure() fields {
	settings := p.Settings
	if settings == nil {
		settings = fields{}
	}
	return fields{
		"protocol": proto.Version, "gear": "conform", "inputs": []string{proto.PortIn}, "outputs": []string{proto.PortOut},
		"settings": settings, "max_message": proto.DefaultMaxMessage, "timeout_ms": p.Timeout.Milliseconds(), "log_level": "info",
	}
}

func (p *peer) shakeHands() error {
	p.write(encode("configure", p.configure()))
	return p.awaitReady()
}

func (p *peer) awaitReady() error { return p.await("ready", func() bool { return p.ready != nil }) }

var (
	errLate = errors.New("the time is up")
	errGone = errors.New("its stdout has ended")
)

// watch judges the worker's frames until done holds, or for so long.
func (p *peer) watch(limit time.Duration, done func() bool) error {
	for deadline := time.After(limit); !done(); {
		select {
		case <-deadline:
			return errLate
		case frame, open := <-p.frames:
			if !open && link.IsEnd(p.readErr) {
				return errGone
			} else if !open {
				text, _ := hint.Split(p.readErr)
				return hint.New("it sent what is no frame: "+text, framing)
			}
			if err := p.judge(frame); err != nil {
				return err
			}
			// The other half of the queue is the checks' own, whether or not the worker reads.
			if p.settleIsDue() && len(p.writes) < cap(p.writes)/2 {
				p.write(encode("settle", p.settle(p.emitted+window)))
			}
		}
	}
	return nil
}

const framing = "a frame is a 4-byte big-endian length and a CBOR array of a kind and a map; write nothing else to stdout"

// await is watch for something that must come in time.
func (p *peer) await(what string, done func() bool) error {
	limit := p.Timeout
	if p.ready != nil {
		limit += time.Duration(p.ready.HoldMS) * time.Millisecond
	}
	switch err := p.watch(limit, done); {
	case errors.Is(err, errLate):
		return fmt.Errorf("waited %s for %s", limit, what)
	case !errors.Is(err, errGone):
		return err
	case !p.exits():
		return fmt.Errorf("it closed its stdout before %s", what)
	case p.ready != nil && p.ready.Source && p.child.Exit().Clean() && len(p.open) == 0:
		p.ended = true // A clean exit is a source's other way to end.
		return nil
	}
	return fmt.Errorf("it ended (%s) before %s", p.child.Exit(), what)
}

func (p *peer) exits() bool {
	select {
	case <-p.worker.Done():
		return true
	case <-time.After(p.Timeout):
		return false
	}
}

// awaitExit judges the worker's last frames too.
func (p *peer) awaitExit() error {
	switch err := p.watch(p.Timeout, func() bool { return false }); {
	case errors.Is(err, errGone) && p.exits():
		return nil
	case errors.Is(err, errGone), errors.Is(err, errLate):
		return fmt.Errorf("it was still running after %s", p.Timeout)
	default:
		return err
	}
}

func (p *peer) awaitAnswers(to string) error {
	err := p.await("the answer to "+to, func() bool { return len(p.open) == 0 })
	if err != nil && !hasCure(err) {
		return fmt.Errorf("%w; %s", err, p.owed())
	}
	return err
}

// ask delivers messages in one frame, and waits for their answers.
func (p *peer) ask(what string, messages ...any) error {
	p.write(encode("deliver", p.deliver(messages...)))
	return p.awaitAnswers(what)
}
