package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"strings"
)

// inputFiles make the files that the configs suite reads, for a run of n messages of about 200 bytes.
var inputFiles = map[string]func(n int) []byte{
	"orders.jsonl": func(n int) []byte { return records(0, n, jsonOrder) },
	"first.jsonl":  func(n int) []byte { return records(0, n/2, jsonOrder) },
	"second.jsonl": func(n int) []byte { return records(n/2, n, jsonOrder) },
	"access.log":   func(n int) []byte { return records(0, n, accessLine) },
	"orders.csv": func(n int) []byte {
		return append([]byte("id,amount,card,region,name,email,address,note\n"), records(0, n, csvOrder)...)
	},
	// Every fifth order is the one before it again.
	"repeats.jsonl": func(n int) []byte {
		return records(0, n, func(id int) string { return jsonOrder(id - id/5) })
	},
	"orders.gz": func(n int) []byte {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		must(packer.Write(records(0, n, jsonOrder)))
		check(packer.Close())
		return packed.Bytes()
	},
}

// writeInputsOf writes the files that a config's text names.
func (b *bench) writeInputsOf(config string, messages int) {
	for name, content := range inputFiles {
		if strings.Contains(config, name) {
			b.write(name, content(messages))
		}
	}
}

func records(from, to int, record func(id int) string) (lines []byte) {
	for i := from; i < to; i++ {
		lines = append(append(lines, record(i+1)...), '\n')
	}
	return lines
}

var regions = []string{"north", "south", "east", "west"}

// randomFor makes a record depend on its id alone.
func randomFor(id int) *rand.Rand { return rand.New(rand.NewPCG(1, uint64(id))) }

func jsonOrder(id int) string {
	r := randomFor(id)
	item := func() string {
		return fmt.Sprintf(`{"sku":"sku-%05d","qty":%d,"price":%.2f}`, r.IntN(1e5), 1+r.IntN(3), r.Float64()*100)
	}
	return fmt.Sprintf(`{"id":%d,"amount":%.2f,"card":"4%015d","region":%q,"user":{"name":"user-%d"},"items":[%s,%s]}`,
		id, r.Float64()*1000, r.Int64N(1e15), regions[r.IntN(len(regions))], r.IntN(1e6), item(), item())
}

func csvOrder(id int) string {
	r := randomFor(id)
	return fmt.Sprintf(`%d,%.2f,4%015d,%s,user-%d,user-%[5]d@example.com,"%d Harbour Street, Flat %d, Old Town",%s`,
		id, r.Float64()*1000, r.Int64N(1e15), regions[r.IntN(len(regions))], r.IntN(1e6), r.IntN(900), r.IntN(40),
		"leave the parcel with the neighbour on the ground floor if nobody answers the door")
}

func accessLine(id int) string {
	r := randomFor(id)
	return fmt.Sprintf(`10.%d.%d.%d user-%d [04/Mar/2025:%02d:%02d:%02d +0000] "GET /shop/%s/orders/%d?view=full" %d %d "%s"`,
		r.IntN(256), r.IntN(256), r.IntN(256), r.IntN(1e6), r.IntN(24), r.IntN(60), r.IntN(60), regions[r.IntN(len(regions))], id,
		200+100*r.IntN(4), r.IntN(1e5), "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0 storefront/4.12")
}
