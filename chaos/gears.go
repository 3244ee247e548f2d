package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"

	"github.com/gearbox-project/gearbox/worker"
)

// serveIfGear runs this program as a gear, if it was started as `chaos gear CONTRACT NAME`.
// The gear adds its name to each message, and dies of one that ends in "poison:NAME".
func serveIfGear() {
	if len(os.Args) != 4 || os.Args[1] != "gear" {
		return
	}
	name := os.Args[3]
	poison := []byte(" poison:" + name)
	var stamped []byte
	stamp := func(body []byte) []byte {
		if bytes.HasSuffix(body, poison) {
			panic("poisoned")
		}
		body, _, _ = bytes.Cut(body, []byte(" poison:"))
		stamped = append(append(append(stamped[:0], body...), ' '), name...)
		return stamped
	}
	if os.Args[2] == "frames" {
		worker.Serve(func(m *worker.Message) error {
			m.Send(stamp(m.Body))
			return nil
		})
	}
	in, out := bufio.NewReader(os.Stdin), bufio.NewWriter(os.Stdout)
	for {
		line, err := in.ReadSlice('\n')
		if err != nil {
			os.Exit(0)
		}
		fmt.Fprintf(out, "%s\n", stamp(line[:len(line)-1]))
		if in.Buffered() == 0 {
			_ = out.Flush()
		}
	}
}
