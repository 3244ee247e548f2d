package source

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/proto"
)

func TestDrainTakesWhatASocketHasReceived(t *testing.T) {
	const lines = 2000
	for name, shape := range map[string]string{
		"alone":                   `%s`,
		"wrapped":                 `{read_until: {check: "false", input: %s}}`,
		"held in a batch":         `{read_until: {check: "false", input: {batched: {policy: {count: 7, period: 100ms}, child: %s}}}}`,
		"beside one that goes on": `{read_until: {check: "false", input: {broker: {inputs: [%s, {generate: {interval: 1ms, mapping: 'root = "g"'}}]}}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sender, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = sender.Close() }()
			r := newRig(t, "input: "+fmt.Sprintf(shape, fmt.Sprintf(`{socket: {network: tcp, address: %q}}`, sender.Addr())), proto.Configure{})
			r.run(20)
			conn, err := sender.Accept()
			r.must(err)
			defer func() { _ = conn.Close() }()
			_, err = io.WriteString(conn, strings.Repeat("x\n", lines))
			r.must(err)
			r.awaitItems(2).send(&proto.Drain{})
			r.send(&proto.Settle{Credit: plenty, SelfCredit: plenty})
			if got := strings.Count(r.awaitEnd().bodies(), "x"); got != lines {
				t.Errorf("got %d lines", got)
			}
		})
	}
}
