package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/synadia-io/orbit.go/natsext"
)

// statusSubject is outside flux.>, all of which a Mixer stores.
const statusSubject = "gearbox.status"

// AnswerStatus has this supervisor answer every request for status on the outside server.
func (b *Bus) AnswerStatus(status func() any) error {
	_, err := micro.AddService(b.Conn(), micro.Config{
		Name: "gearbox", Version: "1.0.0", QueueGroupDisabled: true, // Every supervisor answers, not one of them.
		Endpoint: &micro.EndpointConfig{Subject: statusSubject, Handler: micro.HandlerFunc(func(request micro.Request) {
			_ = request.RespondJSON(status())
		})},
	})
	return err
}

// AskStatus returns the JSON that each supervisor on a server answers with.
func AskStatus(ctx context.Context, server Server) (answers [][]byte, err error) {
	conn, err := server.Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	replies, err := natsext.RequestMany(ctx, conn, statusSubject, nil, natsext.RequestManyStall(300*time.Millisecond))
	if err != nil {
		return nil, err
	}
	for reply, err := range replies {
		if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil {
			return nil, err
		}
		answers = append(answers, reply.Data)
	}
	return answers, nil
}
