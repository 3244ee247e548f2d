package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// All wires share one stream. If the first of a chain could fill it, the next
// could store nothing, so nothing would be settled, and no space ever freed.
// A stream of ours therefore counts as full at three quarters. The rest is a
// reserve, which an empty wire may draw on: the last of a chain can always move.

// ErrFull means that a wire must wait for readers to free some space.
var ErrFull = errors.New("stream " + messageStream + " is full, until its readers catch up")

const (
	// A wire's draw on the reserve, and so the largest message, is at most this part of the stream.
	drawDivisor = 8
	// recordOverhead is about what the server stores beside a message's subject, id and data.
	recordOverhead = 160
	// After purging we rest so many times as long, within a limit.
	restFactor = 4
	maxRest    = 10 * time.Second
)

// usage is the message stream as last seen.
type usage struct {
	// counts holds the subjects that have messages.
	counts map[string]uint64
	last   uint64
	full   bool
	// allowance is how many bytes may be stored before we must look again.
	allowance int64
	// slowest is the consumer that is furthest behind, if any is.
	slowest string
}

// Audience is who reads a subject.
type Audience struct {
	// Consumers are those of Gearbox's wires, on any rack.
	Consumers []string
	// Foreign is set if a gear of a real fluxrig Rack reads it too, through a consumer of its own.
	Foreign bool
	// ForeignSource is set if a gear of a real fluxrig Rack is its sender.
	ForeignSource bool
	// Cyclic is set if its readers feed it. It cannot wait for them, so what feeds the cycle has to: see Crowds.
	Cyclic bool
}

// SetAudiences replaces the subjects that we claim, and that Tidy looks after.
func (b *Bus) SetAudiences(subjects map[string]Audience) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.subjects = subjects
	b.subjectsVersion++
}

func (b *Bus) audienceOf(subject string) Audience {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.subjects[subject]
}

// Crowds reports whether the stream was full when last seen, with some of subject's messages in it.
func (b *Bus) Crowds(subject string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.usage.full && b.usage.counts[subject] > 0
}

// sizeOf returns how much a stream holds, or 0 if that is not for us to manage.
func (b *Bus) sizeOf(config jetstream.StreamConfig) int64 {
	if config.Metadata[madeBy] == "" || config.MaxBytes <= 0 {
		return 0
	} else if b.IsEmbedded() {
		return min(config.MaxBytes, b.streamLimit)
	}
	return config.MaxBytes
}

// admit returns how many of the first messages there is room for. That is at least one, or an error.
func (b *Bus) admit(ctx context.Context, js jetstream.JetStream, size int64, subject string, messages []Outgoing) (n int, err error) {
	if size == 0 {
		return len(messages), nil
	}
	spend := func(budget *int64) bool {
		for ; n < len(messages) && *budget > 0; n++ {
			*budget -= int64(len(subject) + len(messages[n].DedupeID) + len(messages[n].Data) + recordOverhead)
		}
		return n > 0
	}
	spendAllowance := func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return spend(&b.usage.allowance)
	}
	if spendAllowance() {
		return n, nil
	}
	if err := b.tidy(ctx, js); err != nil || spendAllowance() {
		return n, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.usage.full && b.usage.counts[subject] > 0 && !b.subjects[subject].Cyclic {
		return 0, b.usage.fullError()
	}
	draw := 1 + size/drawDivisor/int64(max(1, len(b.subjects)))
	spend(&draw)
	return n, nil
}

func (u usage) fullError() error {
	if u.slowest == "" {
		return hint.Wrap(ErrFull, "start the racks that read it, or make it with a larger --stream-size")
	}
	return hint.Wrap(fmt.Errorf("%w; the slowest is %s", ErrFull, u.slowest),
		"start the racks that read it, delete the consumer of a wire that is gone, or make it with a larger --stream-size")
}

// slowestOf returns the name of the consumer with the oldest unsettled message, or "".
func slowestOf(consumers []*jetstream.ConsumerInfo) (name string) {
	floor := uint64(math.MaxUint64)
	for _, consumer := range consumers {
		if backlogOf(consumer) > 0 && consumer.AckFloor.Stream < floor {
			name, floor = consumer.Name, consumer.AckFloor.Stream
		}
	}
	return name
}

// look asks the server what the stream holds, and notes it.
func (b *Bus) look(ctx context.Context, stream jetstream.Stream) (*jetstream.StreamInfo, error) {
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(streamSubjects[messageStream]))
	if err != nil {
		return nil, err
	}
	size := b.sizeOf(info.Config)
	free := size/4*3 - int64(info.State.Bytes)
	b.mu.Lock()
	defer b.mu.Unlock()
	// Only a part of what is free: other wires and supervisors have messages on their way.
	b.usage = usage{
		counts: maps.Clone(info.State.Subjects), last: info.State.LastSeq, slowest: b.usage.slowest,
		full: size > 0 && free <= 0, allowance: free / int64(max(4, 2*len(b.subjects))),
	}
	return info, nil
}

// Tidy removes the messages that all of their readers have settled, if the stream is one that we made.
func (b *Bus) Tidy(ctx context.Context) error {
	b.mu.Lock()
	idle := len(b.subjects) == 0
	b.mu.Unlock()
	if idle {
		return nil
	}
	return b.do(ctx, b.tidy)
}

// TidyAtLast is Tidy for the end of a run. It does not rest, and goes twice to get what the first round spared.
func (b *Bus) TidyAtLast(ctx context.Context) {
	for range 2 {
		b.purges.Lock()
		b.purges.restUntil = time.Time{}
		b.purges.Unlock()
		if b.Tidy(ctx) != nil {
			return // The next run will.
		}
	}
}

func (b *Bus) tidy(ctx context.Context, js jetstream.JetStream) error {
	stream, err := js.Stream(ctx, messageStream)
	if err != nil {
		return err
	}
	before := stream.CachedInfo()
	b.mu.Lock()
	b.streams[messageStream] = before.Config // A Mixer rewrites it at each start.
	subjects := b.subjects
	b.mu.Unlock()
	if before.Config.Metadata[madeBy] == "" {
		return nil
	}
	consumers, err := listConsumers(ctx, stream)
	if err != nil {
		return err
	}
	if !b.IsEmbedded() {
		consumers = b.sweep(ctx, stream, subjects, consumers)
	}
	b.mu.Lock()
	b.usage.slowest = slowestOf(consumers)
	b.mu.Unlock()
	info, err := b.look(ctx, stream)
	if err != nil || !info.Created.Equal(before.Created) {
		return err
	}
	// In a cluster, a consumer can be ahead of the server that told of the stream. Past
	// what that server had, there may be messages of subjects that it did not name.
	floors, common := map[string]uint64{}, info.State.LastSeq
	for subject := range info.State.Subjects {
		if audience, ours := subjects[subject]; ours {
			floors[subject] = min(b.settledUpTo(subject, audience, consumers), info.State.LastSeq)
		}
		common = min(common, floors[subject])
	}
	if len(floors) == 0 {
		return nil
	}
	// A purge by subject spares the stream's last message. Were that gone, a later purge without a subject could
	// empty the last file in a way that makes nats-server 2.15 miscount it, and then drop unread messages from it.
	upTo := map[string]uint64{everySubject: common}
	for subject, floor := range floors {
		upTo[subject] = min(floor, info.State.LastSeq-1)
	}
	err = b.purge(ctx, stream, info, upTo)
	b.mu.Lock()
	defer b.mu.Unlock()
	for subject, floor := range floors {
		if b.usage.counts[subject] == 1 && floor >= b.usage.last {
			delete(b.usage.counts, subject) // What was spared does not keep its wire from being empty.
		}
	}
	return err
}

// everySubject purges without a filter, which lets whole files go at once.
const everySubject = ""

// purges is what we have removed from a stream. Its lock also keeps wires from purging at once.
type purges struct {
	sync.Mutex
	stream time.Time
	floors map[string]uint64
	// restUntil keeps purging to a small part of the server's time: to purge one subject, it reads all of that subject's backlog.
	restUntil time.Time
}

// purge removes each subject's messages up to its floor.
func (b *Bus) purge(ctx context.Context, stream jetstream.Stream, info *jetstream.StreamInfo, floors map[string]uint64) error {
	done := &b.purges
	if !done.TryLock() {
		return nil
	}
	defer done.Unlock()
	if !done.stream.Equal(info.Created) {
		done.stream, done.floors = info.Created, map[string]uint64{}
	}
	began, purged := time.Now(), false
	if began.Before(done.restUntil) {
		return nil
	}
	for _, subject := range slices.Sorted(maps.Keys(floors)) {
		floor := floors[subject]
		if floor < info.State.FirstSeq || floor <= max(done.floors[subject], done.floors[everySubject]) {
			continue
		}
		if err := stream.Purge(ctx, jetstream.WithPurgeSequence(floor+1), jetstream.WithPurgeSubject(subject)); err != nil {
			return err
		}
		done.floors[subject], purged = floor, true
	}
	if !purged {
		return nil
	}
	done.restUntil = time.Now().Add(min(restFactor*time.Since(began), maxRest))
	_, err := b.look(ctx, stream)
	return err
}

// settledUpTo returns the last sequence that no reader of subject still needs. A reader that has yet to appear needs them all.
func (b *Bus) settledUpTo(subject string, audience Audience, consumers []*jetstream.ConsumerInfo) uint64 {
	floor, expected, others := uint64(math.MaxUint64), 0, 0
	for _, consumer := range consumers {
		switch {
		case slices.Contains(audience.Consumers, consumer.Name):
			expected++
		case !reads(consumer.Config, subject):
			continue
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
