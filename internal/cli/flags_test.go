package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/hint"
)

func TestConsoleShowsACureOnALineOfItsOwn(t *testing.T) {
	var out strings.Builder
	console := consoleWriter(os.Stderr)
	console.Out, console.NoColor = &out, true
	log := zerolog.New(console)
	hint.Log(log.Warn().Str("gear", "a"), hint.New("it is full", "remove \"\x1b\""))
	if want := "WRN it is full gear=a\nhint: remove \"\\x1b\"\n"; !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %q, want %q", &out, want)
	}
}
