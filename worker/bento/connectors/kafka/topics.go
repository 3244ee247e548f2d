package kafka

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// A place names a partition.
type place struct {
	topic  string
	number int32
}

func (p place) String() string { return fmt.Sprintf("partition %d of topic %s", p.number, p.topic) }

// byTopic is how the client takes and gives a value for each of some partitions.
type byTopic[T any] = map[string]map[int32]T

func put[T any](all byTopic[T], at place, value T) {
	if all[at.topic] == nil {
		all[at.topic] = map[int32]T{}
	}
	all[at.topic][at.number] = value
}

const (
	noOffset = -1
	// mostPartitions keeps a slip in a range from filling the memory.
	mostPartitions = 100_000
)

// A selection is what the field topics names.
type selection struct {
	whole []string
	// listed has the offset that each partition starts at, or noOffset.
	listed byTopic[int64]
}

// parseTopics reads items such as orders, orders:2, orders:0-5 and orders:2:1000.
func parseTopics(items []string) (selection, error) {
	s := selection{listed: byTopic[int64]{}}
	for _, item := range items {
		topic, rest, hasPartitions := strings.Cut(item, ":")
		if err := checkTopic(topic); err != nil {
			return s, fmt.Errorf("topics has %q: %w", item, err)
		}
		if !hasPartitions {
			s.whole = append(s.whole, topic)
			continue
		}
		first, last, offset, ok := parsePartitions(rest)
		if !ok {
			return s, hint.New(fmt.Sprintf("topics has %q, which names no partitions", item), "write TOPIC, TOPIC:2, TOPIC:0-5 or TOPIC:2:OFFSET")
		}
		for number := first; number <= last; number++ {
			if _, has := s.listed[topic][number]; !has || offset != noOffset {
				put(s.listed, place{topic, number}, offset)
			}
		}
	}
	for _, topic := range s.whole {
		if s.listed[topic] != nil {
			return s, hint.New("topics has both all of "+topic+" and some of its partitions", "remove one of the two")
		}
	}
	return s, nil
}

func parsePartitions(text string) (first, last int32, offset int64, ok bool) {
	numbers, start, hasOffset := strings.Cut(text, ":")
	from, to, isRange := strings.Cut(numbers, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(from, 10, 31)
	high, highErr := strconv.ParseUint(to, 10, 31)
	offset, ok = noOffset, lowErr == nil && highErr == nil && low <= high && high < mostPartitions
	if hasOffset {
		at, err := strconv.ParseUint(start, 10, 63)
		offset, ok = int64(at), ok && err == nil
	}
	return int32(low), int32(high), offset, ok
}

// checkTopic applies Kafka's rule for names. Its error does not quote the name, which may come from a payload.
func checkTopic(name string) error {
	isForeign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	if name == "" || name == "." || name == ".." || len(name) > 249 || strings.ContainsFunc(name, isForeign) {
		return errTopicName
	}
	return nil
}
