package bus

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// commitTime is ample for a cluster with a quorum to store what its leader has taken.
const commitTime = 2 * time.Second

// id returns the message's Nats-Msg-Id.
func (m *Outgoing) id() string {
	if m.renewals == 0 {
		return m.DedupeID
	}
	return m.DedupeID + "+" + strconv.Itoa(m.renewals)
}

// noteUnconfirmed records that the cluster knows the message's id, and has not stored it.
//
// Without a quorum the first copy may yet be stored, so the id stays. With one, that copy is
// soon known to be lost, and its id would be turned away until the duplicate window has passed.
func (m *Outgoing) noteUnconfirmed(quorum bool, now time.Time) {
	switch {
	case !quorum:
		m.unconfirmedSince = time.Time{}
	case m.unconfirmedSince.IsZero():
		m.unconfirmedSince = now
	case now.Sub(m.unconfirmedSince) > commitTime:
		m.unconfirmedSince = time.Time{}
		m.renewals++
	}
}

// hasQuorum reports whether the message stream's leader has just heard from enough of its replicas.
func hasQuorum(ctx context.Context, js jetstream.JetStream) bool {
	stream, err := js.Stream(ctx, messageStream)
	if err != nil {
		return false
	}
	info := stream.CachedInfo()
	if info.Cluster == nil || info.Cluster.Leader == "" {
		return false
	}
	heard := 1
	for _, peer := range info.Cluster.Replicas {
		if peer.Current && !peer.Offline && peer.Active < commitTime {
			heard++
		}
	}
	return heard > info.Config.Replicas/2
}
