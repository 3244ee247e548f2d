package source

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/proto"
)

// benchmark reads b.N messages, and decodes their frames. They go to a port, as nothing here would deliver them back.
func benchmark(b *testing.B, text string) {
	r := newRig(b, text, proto.Configure{})
	r.items, r.env.Direct = make([]proto.Item, 0, b.N), func(string) string { return proto.PortOut }
	b.ReportAllocs()
	b.ResetTimer()
	r.run(plenty).awaitEnd()
}

func BenchmarkCSV(b *testing.B) {
	row := "12345,Ada Lovelace,ada@example.com,2024-01-02T03:04:05Z,199.99,EUR,shipped," + strings.Repeat("word ", 12) + "\n"
	inDir(b, "a", "id,name,email,time,amount,currency,status,comment\n"+strings.Repeat(row, b.N))
	benchmark(b, `input: {csv: {paths: [a]}}`)
}

func BenchmarkGenerate(b *testing.B) {
	benchmark(b, fmt.Sprintf(`input: {generate: {count: %d, interval: "", mapping: 'root = {"id": counter(), "name": "Ada", "tags": [1, 2]}'}}`, b.N))
}
