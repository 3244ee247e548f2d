// Package redis has the connectors for Redis: streams, lists and pub/sub, in and out, a cache and a processor.
package redis

import (
	"github.com/redis/go-redis/v9/logging"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// Register adds the Redis components to the engine.
func Register() {
	logging.Disable() // What it would say comes back as errors.

	connector.RegisterInput("redis_streams", streamsInputSpec(), connector.Traits{}, newStreamsReader)
	connector.RegisterInput("redis_list", listInputSpec(), connector.Traits{AtMostOnce: true}, newListReader)
	connector.RegisterInput("redis_pubsub", pubsubInputSpec(), connector.Traits{AtMostOnce: true}, newPubsubReader)

	coalesces := connector.Traits{Coalesces: true}
	connector.RegisterOutput("redis_streams", streamsOutputSpec(), coalesces, newStreamsWriter)
	connector.RegisterOutput("redis_list", listOutputSpec(), coalesces, newListWriter)
	connector.RegisterOutput("redis_pubsub", pubsubOutputSpec(), coalesces, newPubsubWriter)

	connector.RegisterCache("redis", cacheSpec(), connector.Traits{}, newCache)
	connector.RegisterProcessor("redis", processorSpec(), connector.Traits{Coalesces: true, Lacks: []string{"operator", "key"}}, newProcessor)
}

// specOf has the fields that say where the server is, and then the given ones.
func specOf(summary string, fields ...*service.ConfigField) *service.ConfigSpec {
	return service.NewConfigSpec().Summary(summary).Categories("Services").Fields(
		service.NewStringField("url").Description("The server, as redis://user:password@host:port/database. Commas part several."),
		service.NewStringEnumField("kind", "simple", "cluster", "failover").Default("simple").Advanced().
			Description("Whether `url` names one server, nodes of a cluster, or sentinels."),
		service.NewStringField("master").Default("").Advanced().Description("The name by which the sentinels know the server."),
		service.NewTLSToggledField("tls"),
	).Fields(fields...)
}

const noEffect = "Has no effect."

func replayField() *service.ConfigField {
	return service.NewBoolField("auto_replay_nacks").Default(true).Description(noEffect)
}
