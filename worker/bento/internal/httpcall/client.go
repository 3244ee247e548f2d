package httpcall

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// quotedBytes is how much of a refusal's body its error has.
const quotedBytes = 4 << 10

// A Client makes one request at a time.
type Client struct {
	resources *service.Resources
	template  template
	http      *http.Client
	transport *http.Transport
	// extracted picks the headers that become metadata.
	extracted *service.MetadataFilter

	follows                         bool
	rateLimit                       string
	retries                         int
	pause                           pause
	backoffOn, dropOn, successfulOn []int

	trace   func(line string)
	latency *service.MetricTimer
	// answers counts responses by the first digit of their status. Each is made when it is first needed.
	answers [6]*service.MetricCounter
}

// Pages reports whether a request's address may depend on the last response.
func (c *Client) Pages() bool {
	return c.template.pages
}

// Close hangs up the connections that are not in use.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Do returns a successful response, whose body lasts until ctx ends. last is the batch that the fields refer to, or nil.
func (c *Client) Do(ctx context.Context, last service.MessageBatch) (*http.Response, error) {
	last = slices.Clone(last)
	for i, msg := range last {
		within, span := c.resources.OtelTracer().Tracer("benthos").Start(msg.Context(), "http_request")
		defer span.End()
		last[i] = msg.WithContext(within)
	}
	for left := c.retries; ; left-- {
		request, err := c.template.fill(ctx, last)
		if err == nil {
			err = c.awaitTurn(ctx)
		}
		if err != nil {
			return nil, err
		}
		response, status, err := c.try(request)
		if err == nil {
			c.pause.current = 0
			return response, nil
		}
		if left <= 0 || slices.Contains(c.dropOn, status) {
			return nil, fmt.Errorf("%s: %w", request.URL.Redacted(), err)
		}
		err = sleep(ctx, c.pause.next(slices.Contains(c.backoffOn, status)))
		if err != nil {
			return nil, err
		}
	}
}

// IsUnanswered reports whether an error of Do is the timeout of a response that had not begun, as a long poll's may well be.
func IsUnanswered(err error) bool {
	return strings.Contains(err.Error(), "Client.Timeout exceeded while awaiting headers")
}

// try returns a status of 0 if there was no response.
func (c *Client) try(request *http.Request) (_ *http.Response, status int, _ error) {
	began := time.Now()
	response, err := c.http.Do(request)
	c.latency.Timing(time.Since(began).Nanoseconds())
	if err != nil {
		c.trace("a request got no response")
		return nil, 0, err
	}
	status = response.StatusCode
	c.trace(fmt.Sprintf("a request got a response of status %d", status))
	c.count(status / 100)
	if c.succeeds(status) {
		return response, status, nil
	}
	defer response.Body.Close()
	reason, _ := io.ReadAll(io.LimitReader(response.Body, quotedBytes)) // The status says enough without it.
	return nil, status, fmt.Errorf("unexpected response code (%d): %s", status, strings.Join(strings.Fields(string(reason)), " "))
}

func (c *Client) count(class int) {
	if class >= len(c.answers) {
		return
	}
	if c.answers[class] == nil {
		c.answers[class] = c.resources.Metrics().NewCounter(fmt.Sprintf("http_request_code_%dxx", class))
	}
	c.answers[class].Incr(1)
}

func (c *Client) succeeds(status int) bool {
	if slices.Contains(c.dropOn, status) || slices.Contains(c.backoffOn, status) {
		return false
	}
	return status/100 == 2 || (status/100 == 3 && !c.follows) || slices.Contains(c.successfulOn, status)
}

// awaitTurn waits for the rate limit, if there is one.
func (c *Client) awaitTurn(ctx context.Context) error {
	for c.rateLimit != "" && ctx.Err() == nil {
		var wait time.Duration
		var limitErr error
		accessErr := c.resources.AccessRateLimit(ctx, c.rateLimit, func(limit service.RateLimit) { wait, limitErr = limit.Access(ctx) })
		if err := errors.Join(accessErr, limitErr); err != nil && ctx.Err() == nil {
			c.resources.Logger().Errorf("the rate limit has failed: %v", err)
			wait = time.Second
		}
		if wait <= 0 {
			break
		}
		_ = sleep(ctx, wait)
	}
	return ctx.Err()
}

// A pause is the wait before a retry. It lasts from one request to the next, until one succeeds.
type pause struct{ first, longest, current time.Duration }

func (p *pause) next(backsOff bool) time.Duration {
	switch {
	case p.current == 0:
		p.current = p.first
	case backsOff && p.current < p.longest:
		p.current = min(2*p.current, p.longest)
	}
	return p.current
}

func sleep(ctx context.Context, period time.Duration) error {
	select {
	case <-time.After(period):
	case <-ctx.Done():
	}
	return ctx.Err()
}
