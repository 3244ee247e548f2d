package benthos

import "github.com/redpanda-data/benthos/v4/public/service"

// MarkFinalAsBento gives the message that has ended a read_until Bento's metadata key, beside the engine's own.
func MarkFinalAsBento(first *service.Message) {
	if mark, isFinal := first.MetaGetMut("benthos_read_until"); isFinal {
		first.MetaSetMut("bento_read_until", mark)
	}
}
