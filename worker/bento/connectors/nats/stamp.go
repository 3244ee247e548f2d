package nats

import (
	"strconv"
	"strings"
)

// A stamp is what JetStream says of a delivery, in the subject that it is to be answered on. Numbers that are only passed on stay text.
type stamp struct {
	sequence                                                                uint64
	domain, deliveries, streamSequence, consumerSequence, storedAt, pending string
}

// parseStamp reads $JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.consumer-sequence.time.pending[.more].
func parseStamp(reply string) (s stamp, ok bool) {
	rest, ok := strings.CutPrefix(reply, "$JS.ACK.")
	next := func() (token string) {
		token, rest, _ = strings.Cut(rest, ".")
		return token
	}
	switch tokens := strings.Count(rest, ".") + 1; {
	case !ok || tokens < 7 || tokens == 8:
		return stamp{}, false
	case tokens > 8:
		s.domain, _ = next(), next()
	}
	if s.domain == "_" {
		s.domain = ""
	}
	_, _ = next(), next()
	s.deliveries, s.streamSequence, s.consumerSequence, s.storedAt, s.pending = next(), next(), next(), next(), next()
	var err error
	s.sequence, err = strconv.ParseUint(s.streamSequence, 10, 64)
	return s, err == nil
}
