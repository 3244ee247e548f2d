// Plugin masks card numbers. Nothing in it says whether it runs as a plugin or as a worker.
package main

import (
	"regexp"

	"github.com/gearbox-project/gearbox/worker"
)

var card = regexp.MustCompile(`\d{9,15}(\d{4})`)

func main() {
	worker.Serve(func(m *worker.Message) error {
		m.Send(card.ReplaceAll(m.Body, []byte("****$1")))
		return nil
	})
}
