package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// systems has a function for each system that has connectors. It starts a server, and calls b.compareConnector.
var systems = map[string]func(*bench){}

// connectors runs those that -configs names, or all.
func (b *bench) connectors() {
	for _, name := range slices.Sorted(maps.Keys(systems)) {
		if b.configNames == "" || slices.Contains(strings.Split(b.configNames, ","), name) {
			systems[name](b)
		}
	}
}

// A connectorCase is one plain config, with a mapping between its input and its output.
type connectorCase struct {
	name     string
	messages int
	config   object
	// run makes the server as it was, and times one command on the config. Its trial's output sums up what was written.
	run func(argv []string) trial
	// bare does the same reads and writes in a loop on the client library, with no mapping.
	bare func() trial
}

// compareConnector runs a config on Bento, if there is one that has connectors, and as a gear. The server's CPU time is not counted.
func (b *bench) compareConnector(c connectorCase) {
	path := b.writeConfig("plain.yaml", c.config)
	var contenders []contender
	if peer := os.Getenv(peerEnv); peer != "" {
		contenders = append(contenders, contender{name: "Bento's command", peer: true, run: func() trial { return c.run([]string{peer, "-c", path}) }})
	}
	b.compare(c.name, c.messages, append(contenders, contender{name: "gearbox run", run: func() trial { return c.run(b.gearboxRun(path)) }})...)
	if c.bare != nil {
		fmt.Printf("  a bare loop on the client library: %.0f /s\n", float64(c.messages)/c.bare().wall.Seconds())
	}
}
