package nats

import (
	"fmt"
	"time"
)

// A place is how far a temporary consumer has come. A gear keeps it for its next worker, whose consumer goes on from there.
type place struct {
	// streamCreated tells a stream from its successor. It is zero if there is no place yet.
	streamCreated time.Time
	// settled is a sequence up to which nothing is left to read.
	settled uint64
}

func (p place) encode() []byte {
	return fmt.Appendf(nil, "%d %d", p.streamCreated.UnixNano(), p.settled)
}

func decodePlace(kept []byte) place {
	var created int64
	var settled uint64
	if _, err := fmt.Sscanf(string(kept), "%d %d", &created, &settled); err != nil {
		return place{}
	}
	return place{streamCreated: time.Unix(0, created), settled: settled}
}

// place is as of when the server last told of c.
func (c *consumer) place() place {
	settled := c.AckFloor.Stream
	if c.NumAckPending == 0 {
		settled = c.Delivered.Stream
	}
	return place{streamCreated: c.streamCreated, settled: max(settled, max(c.Config.OptStartSeq, 1)-1)}
}
