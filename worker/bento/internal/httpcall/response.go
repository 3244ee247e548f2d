package httpcall

import (
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

// Messages reads a response, and closes it. It makes a message of the body, or of each part of a multipart one.
// It gives up on all of them at one that is over the limit, with an error for which scanners.IsTooLarge holds.
func (c *Client) Messages(response *http.Response, limit int) (batch service.MessageBatch, err error) {
	defer response.Body.Close()
	kind, parameters, _ := mime.ParseMediaType(response.Header.Get("Content-Type")) // A body of no known type is one message.
	if strings.HasPrefix(kind, "multipart/") {
		parts := multipart.NewReader(response.Body, parameters["boundary"])
		batch, err = scanners.Gather(func() (io.Reader, error) { return parts.NextPart() }, limit)
	} else {
		var body []byte
		body, err = scanners.ReadWhole(response.Body, limit)
		if len(body) == 0 {
			body = nil // Bloblang tells no body from an empty one.
		}
		batch = service.MessageBatch{service.NewMessage(body)}
	}
	if err != nil {
		return nil, err
	}
	for _, msg := range batch {
		c.describe(msg, response)
	}
	return batch, nil
}

func (c *Client) describe(msg *service.Message, response *http.Response) {
	msg.MetaSetMut("http_status_code", response.StatusCode)
	for name, values := range response.Header {
		name = strings.ToLower(name)
		switch {
		case len(values) == 0 || c.extracted.IsEmpty() || !c.extracted.Match(name):
		case len(values) == 1:
			msg.MetaSetMut(name, values[0])
		default:
			list := make([]any, len(values))
			for i := range values {
				list[i] = values[i]
			}
			msg.MetaSetMut(name, list)
		}
	}
}

// Headers returns a message that has only the headers of a stream's response, for the next request to refer to if no record comes.
func Headers(response *http.Response) *service.Message {
	msg := service.NewMessage(nil)
	for name := range response.Header {
		msg.MetaSetMut(strings.ToLower(name), response.Header.Get(name))
	}
	return msg
}
