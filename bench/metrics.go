package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// scrapePeriod is a sixtieth of Prometheus's default. The first scrape comes as soon as the run listens.
const scrapePeriod = time.Second

// metricsCost compares a run whose metrics are collected and scraped with one that collects none.
func (b *bench) metricsCost() {
	mask := object{"mapping": mappings[0].text}
	for _, load := range []struct {
		name       string
		processors []any
		count      int
	}{
		{"a mapping", []any{mask}, 800_000},
		// The engine counts and times each of these for every message, and they do little else.
		{"a mapping and three light processors", []any{mask, object{"bounds_check": object{}}, object{"select_parts": object{"parts": []int{0}}}, object{"bounds_check": object{}}}, 200_000},
	} {
		messages := orders(sizes[0].bytes, b.count(load.count))
		plain := b.fileConfig(b.writeLines("in", messages), object{"processors": load.processors})
		scenario := b.writeConfig("scenario.yaml", threeGears(plain, object{"type": "bento", "config": object{"bento": object{"pipeline": plain["pipeline"]}}}))
		b.compare("metrics, three gears, "+load.name+", "+sizes[0].name, len(messages),
			contender{name: "--no-metrics", peer: true, run: b.program("", b.gearboxRun(scenario, "--no-metrics")...)},
			contender{name: "collected, and scraped every " + scrapePeriod.String(), run: func() trial { return b.scraped(scenario) }},
		)
	}
}

func (b *bench) scraped(scenario string) trial {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().String()
	check(listener.Close())
	running, stop := context.WithCancel(context.Background())
	bytesRead := make(chan int64)
	go func() {
		var total int64
		for running.Err() == nil {
			pause := 10 * time.Millisecond // It does not listen yet.
			if response, err := http.Get("http://" + address + "/metrics"); err == nil {
				n, _ := io.Copy(io.Discard, response.Body) // The run may end in mid-answer.
				total, pause = total+n, scrapePeriod
				check(response.Body.Close())
			}
			time.Sleep(pause)
		}
		bytesRead <- total
	}()
	result := b.program("", b.gearboxRun(scenario, "--http", address)...)()
	if stop(); <-bytesRead == 0 {
		log.Panic("the run was never scraped")
	}
	return result
}
