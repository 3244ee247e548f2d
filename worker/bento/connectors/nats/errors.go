package nats

import (
	"context"
	"errors"
	"net/http"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// Codes of the server that the client has no names for.
const (
	codeAccountFull     jetstream.ErrorCode = 10002
	codeWrongStream     jetstream.ErrorCode = 10060
	codeWrongLastID     jetstream.ErrorCode = 10070
	codeHeadersTooLarge jetstream.ErrorCode = 10097
	codeStreamSealed    jetstream.ErrorCode = 10109
	codeBadRollup       jetstream.ErrorCode = 10111
	codeBadTTL          jetstream.ErrorCode = 10165
	codeTTLDisabled     jetstream.ErrorCode = 10166
)

// sorted marks the error of a write as Final if the message is at fault, and as an Outage if the server is.
// A bad request with a code that is not known here gets neither mark.
func sorted(err error) error {
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return connector.Final(hint.Wrap(err, "raise max_payload on the server"))
	case errors.Is(err, nats.ErrBadSubject), errors.Is(err, nats.ErrBadHeaderMsg), errors.Is(err, jetstream.ErrInvalidKey):
		return connector.Final(err)
	}
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	if !ok {
		return connector.Outage(worded(err))
	}
	switch refusal.ErrorCode {
	case jetstream.JSErrCodeStreamMessageExceedsMaximum, jetstream.JSErrCodeStreamWrongLastSequence,
		codeWrongStream, codeWrongLastID, codeHeadersTooLarge, codeBadRollup, codeBadTTL, codeTTLDisabled:
		return connector.Final(err)
	case codeAccountFull, codeStreamSealed:
		return connector.Outage(err)
	}
	if refusal.Code == http.StatusBadRequest {
		return err
	}
	return connector.Outage(err)
}

var errNoAnswer = errors.New("the server does not answer")

// worded replaces the errors whose text would mislead.
func worded(err error) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return errNoAnswer
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		return nats.ErrDisconnected
	}
	return err
}

// explained gives the likely reason why a request was not answered: the server says that it is forbidden, but not in reply.
func explained(err error, conn *nats.Conn) error {
	err = worded(err)
	if errors.Is(err, errNoAnswer) {
		if last := conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) {
			return errors.Join(err, denied(last))
		}
	}
	return err
}
