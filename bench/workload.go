package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// The mappings. The first is the headline; the others keep it from being tuned to.
var mappings = []struct{ name, text string }{
	{"mask", `root = this
root.card = "****" + this.card.slice(-4)
root.large = this.amount > 500`},
	{"reshape", `root.order = this.id
root.customer = this.user.name.uppercase()
root.total = this.items.map_each(item -> item.price * item.qty).sum()
root.skus = this.items.filter(item -> item.qty > 1).map_each(item -> item.sku)`},
	{"route", `meta tier = match { this.amount > 800 => "gold", this.amount > 300 => "silver", _ => "plain" }
root = if this.id % 10 == 0 { deleted() }`},
	{"hash", `root.sum = content().hash("sha256").encode("hex")
root.bytes = content().length()`},
}

// sizes are the message sizes, with how many messages make a trial of a second or two.
var sizes = []struct {
	name         string
	bytes, count int
}{
	{"100 B", 100, 400_000},
	{"1 KiB", 1 << 10, 60_000},
	{"100 KiB", 100 << 10, 800},
	{"1 MiB", 1 << 20, 80},
}

// orders returns seeded JSON orders of about size bytes, filled out with line items.
func orders(size, count int) [][]byte {
	random := rand.New(rand.NewPCG(1, uint64(size)))
	distinct := make([][]byte, min(count, max(8, (4<<20)/size)))
	for i := range distinct {
		order := fmt.Appendf(nil, `{"id":%d,"amount":%.2f,"card":"4%015d","user":{"name":"user-%d"},"items":[`,
			i+1, random.Float64()*1000, random.Int64N(1e15), random.IntN(1e6))
		for len(order) < size-40 {
			order = fmt.Appendf(order, `{"sku":"sku-%05d","qty":%d,"price":%.2f},`, random.IntN(1e5), 1+random.IntN(3), random.Float64()*100)
		}
		distinct[i] = append(bytes.TrimSuffix(order, []byte(",")), "]}"...)
	}
	all := make([][]byte, count)
	for i := range all {
		all[i] = distinct[i%len(distinct)]
	}
	return all
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) write(name string, content []byte) string {
	check(os.WriteFile(b.path(name), content, 0o600))
	return b.path(name)
}

func (b *bench) writeLines(name string, lines [][]byte) string {
	return b.write(name, append(bytes.Join(lines, []byte("\n")), '\n'))
}

// object is a piece of config. Configs are written as JSON, which is YAML.
type object = map[string]any

func (b *bench) writeConfig(name string, config object) string {
	return b.write(name, must(json.Marshal(config)))
}

func pipelineOf(processor string, config any) object {
	return object{"processors": []any{object{processor: config}}}
}

func digestOfLines(path string) string {
	file := must(os.Open(path))
	defer file.Close()
	var d digest
	lines := bufio.NewScanner(file)
	for lines.Buffer(nil, 8<<20); lines.Scan(); {
		d.add(lines.Bytes())
	}
	check(lines.Err())
	return d.String()
}
