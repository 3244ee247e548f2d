package kafka

import (
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A sender writes the records at some indexes, in order, and returns an error or nil for each.
// Once one has failed, it stores no later one in the same partition, unless it never sent the first.
type sender func(indexes []int) []error

// deliver sends records, and sets errs for those that are not written. A broker refuses all that came with a
// bad record, so those go again, half after half, until it is alone. It returns the first outage, and sends nothing after that.
func deliver(send sender, indexes []int, errs []error) (outage error) {
	var suspects []int
	for i, err := range send(indexes) {
		index := indexes[i]
		switch {
		case err == nil:
			errs[index] = nil
		case isOfData(err):
			errs[index], suspects = connector.Final(err), append(suspects, index)
		default:
			errs[index] = connector.Outage(err)
			if outage == nil {
				outage = errs[index]
			}
		}
	}
	if len(suspects) < 2 {
		return outage
	}
	for _, half := range [][]int{suspects[:len(suspects)/2], suspects[len(suspects)/2:]} {
		if outage == nil {
			outage = deliver(send, half, errs)
			continue
		}
		for _, index := range half {
			errs[index] = outage
		}
	}
	return outage
}
