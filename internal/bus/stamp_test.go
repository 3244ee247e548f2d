package bus

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func FuzzStampKeepsAnyScenarioName(f *testing.F) {
	for _, name := range []string{"", "orders", "two words", "a\r\nNats-Rollup: all", "\xff\u00a0", strings.Repeat("é", 500)} {
		f.Add(name, uint8(3))
	}
	f.Add("orders", uint8(200))
	f.Fuzz(func(t *testing.T, name string, readers uint8) {
		var consumers []string
		for i := range int(readers) + 1 {
			consumers = append(consumers, ConsumerName("subject", "rack", "gear", strings.Repeat("p", i+1)))
		}
		text := stampFor(labelOf(name), consumers).String()
		if len(text) > headerRoom/2 || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Fatalf("%q is not fit for a header", text)
		}
		header := nats.Header{stampHeader: {text}}
		read := stampOn(header)
		if read.scenario != labelOf(name) || scenarioOn(header) != read.scenario || !read.scenario.isOther(labelOf(name+"x")) {
			t.Errorf("%q names the scenario %q", text, read.scenario)
		}
		for _, consumer := range consumers {
			if !read.isFor(consumer) {
				t.Errorf("%q is not for %s", text, consumer)
			}
		}
	})
}
