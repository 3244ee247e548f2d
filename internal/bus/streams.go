package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/hint"
)

// fluxrig's streams.
const (
	messageStream = "flux-msg"
	poisonStream  = "flux-dlq"
)

var streamSubjects = map[string]string{messageStream: "flux.msg.>", poisonStream: "flux.dlq.>"}

// clusterReplicas is how many servers of a cluster hold a stream that we create.
const clusterReplicas = 3

// madeBy is the metadata key that marks a stream as ours to tidy. Any other is used as it is.
const madeBy = "gearbox"

// Subject returns the subject of the wires that leave a port.
func Subject(rack, gear, port string) string { return "flux.msg." + rack + "." + gear + "." + port }

// stream returns a stream's config, and creates the stream if there is none.
func (b *Bus) stream(ctx context.Context, js jetstream.JetStream, name string) (jetstream.StreamConfig, error) {
	b.mu.Lock()
	config, known := b.streams[name]
	b.mu.Unlock()
	if known {
		return config, nil
	}
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = b.createStream(ctx, js, name)
	}
	// It only ever grows: a server makes room under a lower limit by dropping messages.
	if err == nil && b.IsEmbedded() && stream.CachedInfo().Config.MaxBytes < b.streamLimit {
		config = stream.CachedInfo().Config
		config.MaxBytes = b.streamLimit
		stream, err = js.UpdateStream(ctx, config)
	}
	if err != nil {
		return config, fmt.Errorf("stream %s: %w", name, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.streams[name] = stream.CachedInfo().Config
	return b.streams[name], nil
}

// createStream makes a stream that expires nothing, and refuses new messages when it is full.
//
// Interest retention would free space by itself, but it drops a message that is
// published while its consumer is missing, and pays a sync for each removal.
// Tidy frees the space instead.
func (b *Bus) createStream(ctx context.Context, js jetstream.JetStream, name string) (jetstream.Stream, error) {
	config := jetstream.StreamConfig{
		Name: name, Subjects: []string{streamSubjects[name]}, Storage: jetstream.FileStorage,
		MaxBytes: b.streamLimit, Discard: jetstream.DiscardNew, Duplicates: time.Minute,
		AllowAtomicPublish: !batchRelease.isAfter(js.Conn().ConnectedServerVersion()), Metadata: map[string]string{madeBy: "1"},
	}
	clustered := js.Conn().ConnectedClusterName() != ""
	if clustered {
		config.Replicas = clusterReplicas
	}
	// A server tells its limits, and a cluster its size, only by refusing.
	for {
		stream, err := js.CreateStream(ctx, config)
		switch {
		case err == nil:
			if clustered && config.Replicas < clusterReplicas {
				b.log.Warn().Msgf("the cluster took stream %s with only %d of %d replicas", name, config.Replicas, clusterReplicas)
			}
			if config.MaxBytes < b.streamLimit {
				b.log.Warn().Str(hint.Field, fmt.Sprintf("lower --stream-size, or raise %s and edit the stream", storageLimits)).
					Msgf("the NATS server has no room for a --stream-size of %d bytes, so stream %s holds %d", b.streamLimit, name, config.MaxBytes)
			}
			return stream, nil
		case lacksStorage(err) && config.MaxBytes > LeastStreamLimit:
			config.MaxBytes = max(config.MaxBytes/2, LeastStreamLimit)
		case lacksServers(err) && config.Replicas > len(js.Conn().Servers()):
			config.Replicas, config.MaxBytes = config.Replicas-1, b.streamLimit
		case embedded.IsRefusal(err, server.JSStreamInvalidConfigF) && config.Duplicates != 0:
			config.Duplicates = 0 // Left unset, it is the server's duplicate_window.
		default:
			return nil, err
		}
	}
}

// Stranded describes the messages in the embedded store that wait for wires which are gone, or returns "".
// It forgets such wires as have none waiting, which would otherwise keep all that comes after. Call it before publishing.
func (b *Bus) Stranded(ctx context.Context) (description string) {
	if b.store == nil || !b.store.Exists() {
		return ""
	}
	_ = b.store.Do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, messageStream)
		if err != nil {
			return err
		}
		info, err := b.look(ctx, stream)
		if err != nil {
			return err
		}
		b.mu.Lock()
		subjects := b.subjects
		b.mu.Unlock()
		var stranded []string
		for consumer := range stream.ListConsumers(ctx).Info() {
			audience, read := subjects[consumer.Config.FilterSubject]
			switch backlog := backlogOf(consumer); {
			case !read || slices.Contains(audience.Consumers, consumer.Name):
			case backlog == 0:
				_ = stream.DeleteConsumer(ctx, consumer.Name) // If it stays, the next run names it.
			default:
				stranded = append(stranded, fmt.Sprintf("%d on %s for %s, behind which no space is freed", backlog, consumer.Config.FilterSubject, consumer.Name))
			}
		}
		for _, subject := range slices.Sorted(maps.Keys(info.State.Subjects)) {
			if _, read := subjects[subject]; !read {
				stranded = append(stranded, fmt.Sprintf("%d on %s", info.State.Subjects[subject], subject))
			}
		}
		description = strings.Join(stranded, ", ")
		return nil
	})
	return description
}
