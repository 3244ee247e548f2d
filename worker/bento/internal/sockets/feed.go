package sockets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

// reopenPause keeps a source that ends at once from being opened in a tight loop.
const reopenPause = 100 * time.Millisecond

// openGrace is how long an opening may go on after the stop. The other end may have accepted it already, and be sending.
const openGrace = 500 * time.Millisecond

// An opener connects to a source, and returns what reads it to its end. Its context ends soon after the stop.
type opener func(context.Context) (read func(), err error)

// A feed is an input that passes on what its goroutines read, and opens its source again when that ends.
type feed struct {
	settings
	resources *service.Resources
	log       *service.Logger
	open      opener
	// passOver is told of what has been received and is left out.
	passOver func(error)
	// terminator ends each record. It is empty if nothing is known to.
	terminator string
	// wants, if set, picks the scanned batches that are handed over.
	wants func(service.MessageBatch) bool
	// once is set for a source that is not opened again.
	once bool

	batches chan service.MessageBatch
	// ended is closed when all of the source that was opened last has been handed over.
	ended   chan struct{}
	closed  context.Context
	close   context.CancelFunc
	reading sync.WaitGroup
}

func newFeed(shared settings, resources *service.Resources) *feed {
	f := &feed{settings: shared, resources: resources, log: resources.Logger(), batches: make(chan service.MessageBatch)}
	f.closed, f.close = context.WithCancel(context.Background())
	return f
}

func (f *feed) Connect(ctx context.Context) error {
	if f.stop.Err() != nil {
		return service.ErrEndOfInput
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.stop, func() { time.AfterFunc(openGrace, cancel) })()
	read, err := f.open(ctx)
	if err != nil && f.stop.Err() != nil {
		return service.ErrEndOfInput
	} else if err != nil {
		return err
	}
	ended := make(chan struct{})
	f.ended = ended
	f.reading.Go(func() {
		defer close(ended)
		read()
	})
	return nil
}

func (f *feed) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	select {
	case batch := <-f.batches:
		return batch, ignoreAck, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	case <-f.ended:
	}
	if f.once || !f.pause() {
		return nil, nil, service.ErrEndOfInput
	}
	return nil, nil, service.ErrNotConnected
}

func (f *feed) Close(context.Context) error {
	f.close()
	f.reading.Wait()
	return nil
}

func ignoreAck(context.Context, error) error { return nil }

// pause waits a little, and reports whether the input is still to read.
func (f *feed) pause() bool {
	select {
	case <-time.After(reopenPause):
	case <-f.stop.Done():
	case <-f.closed.Done():
	}
	return f.stop.Err() == nil && f.closed.Err() == nil
}

// hand waits until batch is taken, or the input is closed.
func (f *feed) hand(batch service.MessageBatch) error {
	if f.stop.Err() != nil {
		for i, msg := range batch {
			batch[i] = msg.WithContext(context.WithValue(msg.Context(), drainedKey{}, true))
		}
	}
	select {
	case f.batches <- batch:
		return nil
	case <-f.closed.Done():
		return f.closed.Err()
	}
}

// scan hands over the records of text, which is in itself or is read from it, and reports and returns what ends them.
func (f *feed) scan(codec enginecodec.DeprecatedFallbackCodec, in *intake, text io.Reader) error {
	stream, err := codec.Create(io.NopCloser(lineWatcher{text, in}), ignoreAck, service.NewScannerSourceDetails())
	if err != nil {
		f.reportEnd(in, err)
		return err
	}
	defer func() { _ = stream.Close(f.closed) }()
	for err == nil {
		var batch service.MessageBatch
		batch, _, err = stream.NextBatch(f.closed)
		in.recordEnded()
		if f.terminator == "" && (err == nil || scanners.IsSkipped(err)) {
			in.midRecord = false // What the scanner has read ahead may or may not begin another.
		}
		if scanners.IsSkipped(err) {
			f.passOver(err)
			err = nil
		} else if err == nil && (f.wants == nil || f.wants(batch)) {
			err = f.hand(batch)
		}
	}
	f.reportEnd(in, err)
	return err
}

func (f *feed) reportEnd(in *intake, err error) {
	switch {
	case f.closed.Err() != nil || errors.Is(err, io.EOF):
	case scanners.IsTooLarge(err):
		f.passOver(fmt.Errorf("gave up reading a stream: %w", err))
	case !errors.Is(err, errCut) && in.midRecord:
		f.passOver(fmt.Errorf("a stream broke inside a record, which is left out: %w", err))
	case !errors.Is(err, errCut):
		f.log.Errorf("gave up reading a stream: %v", err)
	case in.neverPaused:
		f.passOver(errors.New("stopped while a sender was still sending, and what it sent last is lost"))
	case in.midRecord:
		f.passOver(errors.New("stopped inside a record, which is left out"))
	case in.midLine && f.terminator == "":
		f.log.Warn("stopped while a stream was open, and left out any last record that had no end")
	}
}

// lineWatcher tells an intake whether its text stops inside a line or a record. Beneath TLS it could not see that.
type lineWatcher struct {
	text io.Reader
	in   *intake
}

func (w lineWatcher) Read(p []byte) (int, error) {
	n, err := w.text.Read(p)
	if n == 0 {
		return n, err
	}
	in := w.in
	in.midLine = p[n-1] != '\n'
	if end := in.feed.terminator; end != "" {
		in.midRecord = p[n-1] != end[len(end)-1]
	} else if len(bytes.TrimSpace(p[:n])) > 0 {
		in.midRecord = true
	}
	return n, err
}
