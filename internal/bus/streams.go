package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

// fluxrig's streams.
const (
	messageStream = "flux-msg"
	poisonStream  = "flux-dlq"
)

var streamSubjects = map[string]string{messageStream: "flux.msg.>", poisonStream: "flux.dlq.>"}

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
		stream, err = js.CreateStream(ctx, b.newStream(js, name))
	}
	if err != nil {
		return config, fmt.Errorf("stream %s: %w", name, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.streams[name] = stream.CachedInfo().Config
	return b.streams[name], nil
}

// newStream expires nothing, and refuses new messages when it is full.
//
// Interest retention would free space by itself, but it drops a message that is
// published while its consumer is missing, and pays a sync for each removal.
// Tidy frees the space instead.
func (b *Bus) newStream(js jetstream.JetStream, name string) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: name, Subjects: []string{streamSubjects[name]}, Storage: jetstream.FileStorage,
		MaxBytes: b.streamLimit, Discard: jetstream.DiscardNew, Duplicates: time.Minute,
		AllowAtomicPublish: true, Metadata: map[string]string{madeBy: "1"},
	}
	if conn := js.Conn(); conn.ConnectedClusterName() != "" {
		config.Replicas = min(3, len(conn.Servers()))
	}
	return config
}

// Audience is who reads a subject.
type Audience struct {
	// Consumers are those of Gearbox's wires, on any rack.
	Consumers []string
	// Foreign is set if a gear of a real fluxrig Rack reads it too, through a consumer of its own.
	Foreign bool
}

// SetAudiences replaces the subjects that Tidy looks after.
func (b *Bus) SetAudiences(subjects map[string]Audience) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.subjects = subjects
}

// Tidy removes the messages that all of their readers have settled, if the stream is one that we made.
func (b *Bus) Tidy(ctx context.Context) error {
	b.mu.Lock()
	subjects := b.subjects
	b.mu.Unlock()
	if len(subjects) == 0 {
		return nil
	}
	return b.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, messageStream)
		if err != nil || stream.CachedInfo().Config.Metadata[madeBy] == "" || stream.CachedInfo().State.Msgs == 0 {
			return err
		}
		created := stream.CachedInfo().Created
		var consumers []*jetstream.ConsumerInfo
		list := stream.ListConsumers(ctx)
		for info := range list.Info() {
			consumers = append(consumers, info)
		}
		// Asked after the consumers, so it counts every subject that has a message beneath their floors.
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(streamSubjects[messageStream]))
		if err = errors.Join(err, list.Err()); err != nil || !info.Created.Equal(created) {
			return err
		}
		for subject := range info.State.Subjects {
			audience, ours := subjects[subject]
			floor := b.settledUpTo(subject, audience, consumers)
			if !ours || floor < info.State.FirstSeq {
				continue
			}
			options := []jetstream.StreamPurgeOpt{jetstream.WithPurgeSequence(floor + 1)}
			if len(info.State.Subjects) > 1 {
				options = append(options, jetstream.WithPurgeSubject(subject)) // Without it, whole files go at once.
			}
			err = errors.Join(err, stream.Purge(ctx, options...))
		}
		return err
	})
}

// settledUpTo returns the last sequence that no reader of subject still needs. A reader that has yet to appear needs them all.
func (b *Bus) settledUpTo(subject string, audience Audience, consumers []*jetstream.ConsumerInfo) uint64 {
	floor, expected, others := uint64(math.MaxUint64), 0, 0
	for _, consumer := range consumers {
		switch {
		case slices.Contains(audience.Consumers, consumer.Name):
			expected++
		case b.store != nil || !reads(consumer.Config, subject):
			continue // On the embedded server it can only be left from a wire that is gone.
		default:
			others++
		}
		floor = min(floor, consumer.AckFloor.Stream)
	}
	if expected < len(audience.Consumers) || (audience.Foreign && others == 0) || expected+others == 0 {
		return 0
	}
	return floor
}

func reads(consumer jetstream.ConsumerConfig, subject string) bool {
	filters := consumer.FilterSubjects
	if len(filters) == 0 {
		filters = []string{consumer.FilterSubject}
	}
	return slices.ContainsFunc(filters, func(filter string) bool { return filter == "" || server.SubjectsCollide(filter, subject) })
}

// Stranded describes the messages in the embedded store on subjects that no wire reads, or returns "".
func (b *Bus) Stranded(ctx context.Context) (description string) {
	if b.store == nil || !b.store.Exists() {
		return ""
	}
	_ = b.store.Do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, messageStream)
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(streamSubjects[messageStream]))
		if err != nil {
			return err
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		var stranded []string
		for _, subject := range slices.Sorted(maps.Keys(info.State.Subjects)) {
			if _, read := b.subjects[subject]; !read {
				stranded = append(stranded, fmt.Sprintf("%d on %s", info.State.Subjects[subject], subject))
			}
		}
		description = strings.Join(stranded, ", ")
		return nil
	})
	return description
}
