package httpcall

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// A template is a request whose fields may refer to the batch that was read last.
type template struct {
	verb string
	// pages is set if url reads the last response.
	pages    bool
	url      *service.InterpolatedString
	headers  map[string]*service.InterpolatedString
	metadata *service.MetadataFilter
	// payload may be nil.
	payload *service.InterpolatedString
	sign    func(*http.Request) error
}

func (t *template) fill(ctx context.Context, last service.MessageBatch) (*http.Request, error) {
	address, err := last.TryInterpolatedString(0, t.url)
	if err != nil {
		return nil, fmt.Errorf("the url cannot be made: %w", err)
	}
	var body []byte
	if t.payload != nil {
		body, err = last.TryInterpolatedBytes(0, t.payload)
	}
	if err != nil {
		return nil, fmt.Errorf("the payload cannot be made: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, t.verb, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	for name, field := range t.headers {
		value, err := last.TryInterpolatedString(0, field)
		switch {
		case err != nil:
			return nil, fmt.Errorf("the header %s cannot be made: %w", name, err)
		case strings.EqualFold(name, "Host"):
			request.Host = value
		default:
			request.Header.Add(name, value)
		}
	}
	if len(last) > 0 {
		_ = t.metadata.Walk(last[0], func(name, value string) error {
			request.Header.Add(name, value)
			return nil
		})
	}
	if t.headers["Content-Type"] == nil { // As in the engine, no other spelling counts.
		request.Header.Set("Content-Type", "application/octet-stream")
	}
	return request, t.sign(request)
}
