package nats

import (
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func outputSpec(summary string, maxInFlight int) *service.ConfigSpec {
	return specOf(summary,
		service.NewInterpolatedStringField("subject"),
		service.NewInterpolatedStringMapField("headers").Default(map[string]any{}),
		service.NewMetadataFilterField("metadata").Optional(),
		service.NewOutputMaxInFlightField().Default(maxInFlight),
	)
}

// A composer makes what an output publishes.
type composer struct {
	subject *service.InterpolatedString
	// fixedSubject is set if subject is the same for all.
	fixedSubject string
	headers      map[string]*service.InterpolatedString
	// metadata is nil if none is sent.
	metadata *service.MetadataFilter
	log      *service.Logger
	warned   sync.Once
}

func newComposer(f *connector.Fields, host *connector.Host) *composer {
	c := &composer{
		subject:  connector.Get(f, f.FieldInterpolatedString, "subject"),
		headers:  connector.Get(f, f.FieldInterpolatedStringMap, "headers"),
		metadata: connector.Optional(f, f.FieldMetadataFilter, "metadata"),
		log:      host.Logger(),
	}
	if c.metadata != nil && c.metadata.IsEmpty() {
		c.metadata = nil
	}
	if c.subject != nil {
		if subject, fixed := c.subject.Static(); fixed {
			c.fixedSubject, f.Err = subject, errors.Join(f.Err, checkSubject(subject))
		}
	}
	for name := range c.headers {
		if !isHeaderName(name) {
			f.Fail(fmt.Errorf("%q cannot be the name of a header", name))
		}
	}
	return c
}

// compose returns a Final error for a message that cannot be published.
func (c *composer) compose(msg *service.Message) (out nats.Msg, err error) {
	out.Subject, err = c.subjectOf(msg)
	if err == nil {
		out.Header, err = c.headersOf(msg)
	}
	if err == nil {
		out.Data, err = msg.AsBytes()
	}
	return out, connector.Final(err)
}

func (c *composer) subjectOf(msg *service.Message) (string, error) {
	if c.fixedSubject != "" {
		return c.fixedSubject, nil
	}
	subject, err := c.subject.TryString(msg)
	if err != nil {
		return "", fmt.Errorf("subject: %w", err)
	}
	return subject, checkSubject(subject)
}

func (c *composer) headersOf(msg *service.Message) (nats.Header, error) {
	if len(c.headers) == 0 && c.metadata == nil {
		return nil, nil
	}
	headers := make(nats.Header, len(c.headers))
	for name, template := range c.headers {
		value, err := template.TryString(msg)
		if err != nil {
			return nil, fmt.Errorf("header %s: %w", name, err)
		}
		headers.Add(name, value)
	}
	if c.metadata == nil {
		return headers, nil
	}
	return headers, c.metadata.Walk(msg, func(key, value string) error {
		if isHeaderName(key) {
			headers.Add(key, value)
		} else {
			c.warned.Do(func() {
				c.log.Warnf("Metadata whose key cannot be the name of a header is left out, such as %.80q", key)
			})
		}
		return nil
	})
}

// results has an error for each message of a write.
type results []error

// failRest gives err to those that have no error yet.
func (r results) failRest(err error) {
	for i := range r {
		if r[i] == nil {
			r[i] = err
		}
	}
}
