package bento

import (
	"github.com/gearbox-project/gearbox/worker/bento/connectors/kafka"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/nats"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/redis"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/s3"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/sql"
)

// registerConnectors adds those that are built in. It runs after every init function, so a custom build's plugins keep their names.
func registerConnectors() {
	kafka.Register()
	nats.Register()
	redis.Register()
	s3.Register()
	sql.Register()
}
