package bus

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/hint"
)

// release is a server's major and minor version.
type release struct{ major, minor int }

var (
	// leastRelease is the first that keeps the metadata by which we know our streams and consumers.
	leastRelease = release{2, 10}
	// batchRelease is the first with atomic batches. A strict older server refuses a stream that asks for them.
	batchRelease = release{2, 12}
)

func (r release) String() string { return fmt.Sprintf("%d.%d", r.major, r.minor) }

// isAfter reports whether version is known to be older than r.
func (r release) isAfter(version string) bool {
	var other release
	_, err := fmt.Sscanf(version, "%d.%d", &other.major, &other.minor)
	return err == nil && (other.major < r.major || other.major == r.major && other.minor < r.minor)
}

func checkVersion(conn *nats.Conn) error {
	version := conn.ConnectedServerVersion()
	if !leastRelease.isAfter(version) {
		return nil
	}
	return &RefusedError{hint.New(
		fmt.Sprintf("the NATS server is version %q, and guaranteed wires need %s or later", version, leastRelease),
		"upgrade the server, or leave out --nats to use the embedded one",
	)}
}

// lacksStorage reports whether a stream was refused for its size.
func lacksStorage(err error) bool {
	return embedded.IsRefusal(err, server.JSStorageResourcesExceededErr, server.JSStreamMaxStreamBytesExceeded) ||
		// A cluster gives one code for all that keeps it from placing a stream.
		embedded.IsRefusal(err, server.JSClusterNoPeersErrF) && strings.Contains(err.Error(), "insufficient storage")
}

// lacksServers reports whether a stream was refused for its number of replicas.
func lacksServers(err error) bool {
	_, refused := errors.AsType[*jetstream.APIError](err)
	return refused && (strings.Contains(err.Error(), "peers") || strings.Contains(err.Error(), "replicas"))
}

// storageLimits are the settings that bound a stream's size.
const storageLimits = "the server's max_file_store, or the account's max_file or disk_max_stream_bytes"

// nameLimit adds the cure to an outside server's refusal, if one of its limits is the cause.
func nameLimit(err error) error {
	var cure string
	switch {
	case lacksStorage(err), embedded.IsRefusal(err, server.JSAccountResourcesExceededErr, server.JSInsufficientResourcesErr):
		cure = "raise " + storageLimits + ", or free space there: a stream needs its --stream-size on each replica"
	case embedded.IsRefusal(err, server.JSMaximumStreamsLimitErr):
		cure = "raise the account's max_streams: Gearbox needs " + messageStream + " and " + poisonStream
	case embedded.IsRefusal(err, server.JSMaximumConsumersLimitErr):
		cure = "raise max_consumers of the account or the stream: each guaranteed wire needs one"
	case embedded.IsRefusal(err, server.JSClusterNoPeersErrF):
		cure = "start the cluster's other servers, or raise its max_ha_assets"
	case embedded.IsRefusal(err, server.JSNotEnabledErr, server.JSNotEnabledForAccountErr, server.JSNoLimitsErr):
		cure = "turn JetStream on for the server and the account, or leave out --nats to use the embedded server"
	default:
		return err
	}
	return hint.Wrap(err, cure)
}
