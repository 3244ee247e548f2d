package deadletter

import "testing"

func TestALetterKeepsItsNote(t *testing.T) {
	const note = "\xffnote"
	written := sectionsOf(&Letter{Note: note}, 0)
	var read sections
	if err := decoding.Unmarshal(must(encoding.Marshal(&written.body)), &read.body); err != nil {
		t.Fatal(err)
	}
	if got := read.letter(false).Note; got != note {
		t.Errorf("the note is %q", got)
	}
}
