package bento

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

func FuzzTidiedCSVKeepsItsDataHoweverItIsRead(f *testing.F) {
	for _, seed := range []string{"a,b\r1,2\r", "a\r\n  \r\n\" \n \n\"\n ", " \r \n", "a\n" + strings.Repeat(" ", 9000) + "b\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = "x" + text // Never a BOM.
		form := config.TextForm{Text: true, CSV: true}
		whole, wholeErr := io.ReadAll(tidied(strings.NewReader(text), form))
		split, splitErr := io.ReadAll(tidied(iotest.OneByteReader(strings.NewReader(text)), form))
		if wholeErr != nil || splitErr != nil {
			t.Fatal(wholeErr, splitErr)
		}
		if len(text) < longestBlank && !bytes.Equal(whole, split) {
			t.Errorf("read whole: %q; a byte at a time: %q", whole, split)
		}
		if data := strings.NewReplacer(" ", "", "\r", "", "\n", "").Replace; data(string(whole)) != data(text) {
			t.Errorf("%q became %q", text, whole)
		}
	})
}
