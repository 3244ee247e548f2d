package bento

// The connectors that are built in. Each registers itself.
import (
	_ "github.com/gearbox-project/gearbox/worker/bento/connectors/connector" // what they share
	_ "github.com/gearbox-project/gearbox/worker/bento/connectors/kafka"
	_ "github.com/gearbox-project/gearbox/worker/bento/connectors/nats"
	_ "github.com/gearbox-project/gearbox/worker/bento/connectors/redis"
	_ "github.com/gearbox-project/gearbox/worker/bento/connectors/s3"
	_ "github.com/gearbox-project/gearbox/worker/bento/connectors/sql"
)
