package checkpoint

import (
	"testing"

	"github.com/gearbox-project/gearbox/internal/flow"
)

func TestStoredInputKeepsItsNote(t *testing.T) {
	const note = "\xffnote"
	data, err := encoding.Marshal(messageOf(&flow.Leftover{Note: note}, nil))
	check(t, err)
	var read message
	check(t, decoding.Unmarshal(data, &read))
	if got := read.leftover().Note; got != note {
		t.Errorf("the note is %q", got)
	}
}
