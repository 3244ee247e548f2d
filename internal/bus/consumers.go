package bus

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/hint"
)

const consumerPrefix = "gearbox_"

// The metadata of a consumer on an outside server. One that an older Gearbox made has none until it is next read.
const (
	scenarioKey = "gearbox_scenario"
	// foreignSourceKey is set where the scenario takes the subject's sender for a fluxrig Rack's gear.
	foreignSourceKey = "gearbox_foreign_source"
)

// ConsumerName returns the durable consumer of the wire from subject to a gear's port.
// Supervisors that run the same rack share it, and with it the wire's load.
func ConsumerName(subject, rack, gear, port string) string {
	sum := sha256.Sum256([]byte(strings.Join([]string{subject, rack, gear, port}, " ")))
	return fmt.Sprintf("%s%.60s_%.60s_%.60s_%x", consumerPrefix, rack, gear, port, sum[:4])
}

func hashIn(consumer string) string { return consumer[strings.LastIndex(consumer, "_")+1:] }

// isOnRack reports whether a consumer is that of a wire into rack. Names may have underscores, so only the hash can tell.
func isOnRack(consumer *jetstream.ConsumerInfo, rack string) bool {
	rest, _ := strings.CutPrefix(consumer.Name, fmt.Sprintf("%s%.60s_", consumerPrefix, rack))
	words := strings.Split(rest, "_")
	for i := 1; i < len(words)-1; i++ {
		gear, port := strings.Join(words[:i], "_"), strings.Join(words[i:len(words)-1], "_")
		if ConsumerName(consumer.Config.FilterSubject, rack, gear, port) == consumer.Name {
			return true
		}
	}
	return false
}

func ownerOf(consumer *jetstream.ConsumerInfo) label {
	return label(consumer.Config.Metadata[scenarioKey])
}

func hasForeignSource(consumer *jetstream.ConsumerInfo) bool {
	return consumer.Config.Metadata[foreignSourceKey] != ""
}

func backlogOf(consumer *jetstream.ConsumerInfo) uint64 {
	return consumer.NumPending + uint64(consumer.NumAckPending)
}

func listConsumers(ctx context.Context, stream jetstream.Stream) (consumers []*jetstream.ConsumerInfo, err error) {
	list := stream.ListConsumers(ctx)
	for info := range list.Info() {
		consumers = append(consumers, info)
	}
	return consumers, list.Err()
}

// waitingFor returns the stamps of the first and last messages that a consumer has not settled,
// leaving out any that was stored for other readers of its subject.
func waitingFor(ctx context.Context, stream jetstream.Stream, consumer *jetstream.ConsumerInfo) (stamps []stamp, err error) {
	subject := consumer.Config.FilterSubject
	last, err := lastOn(ctx, stream, subject)
	if last == nil || last.Sequence <= consumer.AckFloor.Stream {
		return nil, err
	}
	first, err := stream.GetMsg(ctx, consumer.AckFloor.Stream+1, jetstream.WithGetMsgSubject(subject))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return slices.DeleteFunc([]stamp{stampOn(first.Header), stampOn(last.Header)}, func(s stamp) bool {
		return !hasForeignSource(consumer) && !s.isFor(consumer.Name)
	}), nil
}

// lastOn returns a subject's last message, or nil.
func lastOn(ctx context.Context, stream jetstream.Stream, subject string) (*jetstream.RawStreamMsg, error) {
	last, err := stream.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return last, err
}

// SetRacks says which racks this supervisor reads for. No other's consumers are ever deleted.
func (b *Bus) SetRacks(racks []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.racks = racks
}

// sweep deletes the consumers that a renamed or removed gear has left on this rack, which would keep
// all later messages on an outside server. It spares one that is being read, or has messages of its own.
// It returns the consumers that remain.
func (b *Bus) sweep(ctx context.Context, stream jetstream.Stream, subjects map[string]Audience, consumers []*jetstream.ConsumerInfo) []*jetstream.ConsumerInfo {
	return slices.DeleteFunc(consumers, func(consumer *jetstream.ConsumerInfo) bool {
		if !b.isLeftOver(consumer, subjects) || consumer.NumWaiting > 0 {
			return false
		}
		if _, used := subjects[consumer.Config.FilterSubject]; !used && backlogOf(consumer) == 0 {
			// It holds nothing back, and if its wire returns, only it knows that the subject's messages are settled.
			if last, err := lastOn(ctx, stream, consumer.Config.FilterSubject); last != nil || err != nil {
				return false
			}
		}
		waiting, err := waitingFor(ctx, stream, consumer)
		if err == nil && len(waiting) > 0 {
			b.warnOnce(hint.Wrap(
				fmt.Errorf("messages on %s wait for a wire that has left the scenario, and no space behind them is freed", consumer.Config.FilterSubject),
				fmt.Sprintf("put the wire back to read them; or, if you have renamed their reader, which gets them too, give them up with: nats consumer rm %s %s", messageStream, consumer.Name)))
		}
		// After a failure, the next round tries again.
		return err == nil && len(waiting) == 0 && stream.DeleteConsumer(ctx, consumer.Name) == nil
	})
}

// isLeftOver reports whether a consumer is this rack's to delete, and belongs to none of its wires.
func (b *Bus) isLeftOver(consumer *jetstream.ConsumerInfo, subjects map[string]Audience) bool {
	audience, used := subjects[consumer.Config.FilterSubject]
	if slices.Contains(audience.Consumers, consumer.Name) {
		return false
	}
	// No other scenario uses a subject that a gear of ours sends on, unless it takes that gear for a foreign one.
	ours := ownerOf(consumer) == b.scenario || used && !audience.ForeignSource && !hasForeignSource(consumer)
	b.mu.Lock()
	defer b.mu.Unlock()
	return ours && slices.ContainsFunc(b.racks, func(rack string) bool { return isOnRack(consumer, rack) })
}
