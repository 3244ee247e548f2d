package sockets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/httpcall"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

// errNothingYet makes the engine back off and read again, with no line in the log.
var errNothingYet = context.Canceled

func httpSpec() *service.ConfigSpec {
	stream := append(enginecodec.DeprecatedCodecFields("lines"), service.NewBoolField("enabled").Default(false), service.NewBoolField("reconnect").Default(true))
	return service.NewConfigSpec().Fields(httpcall.Fields()...).Fields(
		service.NewBoolField("drop_empty_bodies").Default(true),
		service.NewObjectField("stream", stream...).Optional(),
		service.NewAutoRetryNacksToggleField(),
	)
}

// httpClient is what the two sorts of http_client input share.
type httpClient struct {
	*feed
	client     *httpcall.Client
	dropsEmpty bool
	// last is what the next request's fields refer to.
	last service.MessageBatch
}

func newHTTPClient(f *feed, conf *service.ParsedConfig) (service.BatchInput, error) {
	streams, streamsErr := conf.FieldBool("stream", "enabled")
	dropsEmpty, dropsErr := conf.FieldBool("drop_empty_bodies")
	client, clientErr := httpcall.New(f.closed, conf, f.resources, streams)
	if err := errors.Join(streamsErr, dropsErr, clientErr); err != nil {
		return nil, err
	}
	h := &httpClient{feed: f, client: client, dropsEmpty: dropsEmpty}
	if !streams {
		return service.AutoRetryNacksBatchedToggled(conf, &httpPoller{httpClient: h})
	}
	s, fields := &httpStream{httpClient: h}, conf.Namespace("stream")
	var codecErr, reconnectErr error
	s.codec, codecErr = scanners.FromParsed(fields, f.maxMessage)
	s.reconnects, reconnectErr = fields.FieldBool("reconnect")
	if err := errors.Join(codecErr, reconnectErr); err != nil {
		return nil, err
	}
	f.open, f.wants, f.terminator = s.request, h.keep, scanners.Terminator(fields)
	return service.AutoRetryNacksBatchedToggled(conf, s)
}

// keep reports whether a batch is to be handed over, and if so makes it the last.
func (h *httpClient) keep(batch service.MessageBatch) bool {
	if len(batch) == 0 {
		return false
	}
	if len(batch) == 1 && h.dropsEmpty {
		if body, _ := batch[0].AsBytes(); len(body) == 0 {
			return false
		}
	}
	h.last = batch.Copy()
	return true
}

func (h *httpClient) Close(ctx context.Context) error {
	defer h.client.Close()
	return h.feed.Close(ctx)
}

// httpPoller makes a request for each batch, and only when that is asked for.
type httpPoller struct {
	*httpClient
	// tooLarge counts the responses in a row that were.
	responses, tooLarge int
}

// mostTooLarge of those end an input that pages, which would ask for the same for ever.
const mostTooLarge = 3

func (*httpPoller) Connect(context.Context) error { return nil }

func (p *httpPoller) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	if p.stop.Err() != nil || (p.client.Pages() && p.tooLarge == mostTooLarge) {
		return nil, nil, service.ErrEndOfInput
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.stop, cancel)()
	var batch service.MessageBatch
	response, err := p.client.Do(ctx, p.last) //nolint:bodyclose // Messages closes it.
	if err == nil {
		p.responses++
		batch, err = p.client.Messages(response, p.maxMessage)
	}
	if err == nil {
		p.tooLarge = 0
	}
	switch {
	case scanners.IsTooLarge(err):
		p.tooLarge++
		text, cure := hint.Split(err)
		p.passOver(hint.Wrap(fmt.Errorf("response %d was skipped: %s", p.responses, text), cure))
	case err != nil && p.stop.Err() != nil:
		return nil, nil, service.ErrEndOfInput
	case err != nil && !httpcall.IsUnanswered(err):
		return nil, nil, err
	case p.keep(batch):
		return batch, ignoreAck, nil
	}
	return nil, nil, errNothingYet
}

// httpStream cuts the body of one response after another into records.
type httpStream struct {
	*httpClient
	codec      enginecodec.DeprecatedFallbackCodec
	reconnects bool
	// rested is set once the engine has backed off after a response's end.
	rested bool
}

func (s *httpStream) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	select {
	case batch := <-s.batches:
		return batch, ignoreAck, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	case <-s.ended:
	}
	switch {
	case s.once || s.stop.Err() != nil:
		return nil, nil, service.ErrEndOfInput
	case s.rested:
		return nil, nil, service.ErrNotConnected
	}
	s.rested = true
	return nil, nil, errNothingYet
}

func (s *httpStream) request(opening context.Context) (read func(), err error) {
	wanted, hangUp := context.WithCancel(s.closed)
	defer context.AfterFunc(opening, hangUp)()
	response, err := s.client.Do(wanted, s.last) //nolint:bodyclose // The copy closes it.
	if err != nil {
		hangUp()
		return nil, err
	}
	// An intake needs a descriptor, and the connection will not do: it may be compressed, or shared by HTTP/2.
	out, into, err := os.Pipe()
	if err != nil {
		hangUp()
		return nil, errors.Join(err, response.Body.Close())
	}
	s.last, s.rested = service.MessageBatch{httpcall.Headers(response)}, false
	return func() {
		defer hangUp()
		body := &pipedBody{in: s.watch(out), copied: make(chan struct{})}
		defer body.in.close()
		body.in.allowance = pipeBuffer + largestReceiveBuffer + sendBuffer
		s.reading.Go(func() { body.copy(into, response) })
		err := s.scan(s.codec, body.in, body)
		s.once = !s.reconnects && errors.Is(err, io.EOF) // A response that breaks off is asked for again in any case.
	}, nil
}

// A pipedBody is a response's body as it comes out of a pipe, with the end that it had going in.
type pipedBody struct {
	in *intake
	// broken is set before copied is closed.
	broken error
	copied chan struct{}
}

func (b *pipedBody) copy(into *os.File, response *http.Response) {
	_, b.broken = io.Copy(into, response.Body)
	close(b.copied)
	_, _ = into.Close(), response.Body.Close()
}

func (b *pipedBody) Read(p []byte) (int, error) {
	n, err := b.in.Read(p)
	if errors.Is(err, io.EOF) {
		<-b.copied
		if b.broken != nil {
			err = b.broken
		}
	}
	return n, err
}
