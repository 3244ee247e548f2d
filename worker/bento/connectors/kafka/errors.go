package kafka

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

var (
	errTopicName    = errors.New("a topic's name has to be 1 to 249 letters, digits, dots, hyphens and underscores")
	errNewPartition = errors.New("the topic has gained partitions")
	errNoPartition  = errors.New("the topic has no such partition")
)

// dataErrors are those that a record's own content causes. A broker gives one to all the records that came with it.
var dataErrors = []error{
	kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTopicException,
	kerr.CorruptMessage, // Before Kafka 2.4, that is the answer to a record with no key in a compacted topic.
	errNoPartition,
}

// isOfData reports whether a write failed for what was in it. Any other failure is an outage.
func isOfData(err error) bool {
	return slices.ContainsFunc(dataErrors, func(known error) bool { return errors.Is(err, known) })
}

// isOfLayout reports whether a write may have failed for what its client remembers of a topic.
// A client never takes a topic for the successor of one that it has known.
func isOfLayout(err error) bool {
	return errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, errNewPartition)
}

// isOfRebalance reports whether a commit failed only because the group has moved on.
func isOfRebalance(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.UnknownMemberID)
}
