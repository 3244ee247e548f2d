package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker"
)

// sdkGear does what the first word of each message says, or with a count in its
// settings is a source. testdata/sdk_gear.py is its twin.
var sdkGear = program("sdk-gear", func() {
	fmt.Println("printed before the SDK")
	fmt.Print("buffered before the SDK, with no line break: 50")
	gear := worker.Connect()
	if reason, ok := gear.Settings["refuse"].(string); ok {
		gear.Fail(errors.New(reason))
	}
	if _, ok := gear.Settings["count"]; ok {
		gear.Source(func(ctx context.Context) error { return emitCount(ctx, gear) })
	}
	retried := map[proto.UUID]bool{}
	gear.Serve(func(m *worker.Message) error { return obeyMessage(m, retried) })
})

func obeyMessage(m *worker.Message, retried map[proto.UUID]bool) error {
	verb, rest, _ := strings.Cut(string(m.Body), " ")
	number, _ := strconv.Atoi(rest)
	gear, reply := m.Gear(), m.Body
	switch verb {
	case "split":
		for word := range strings.FieldsSeq(rest) {
			if word == "fail" {
				return errors.New("bad order 4111")
			}
			m.Send([]byte(word))
		}
		return nil
	case "route":
		for word := range strings.FieldsSeq(rest) {
			m.SendTo(word, []byte(word))
		}
		return nil
	case "tag":
		m.Send([]byte("untagged"))
		m.SetMeta("seen", m.Meta("tier")+"@"+m.Port)
		m.SetMeta("secret", "")
	case "id":
		reply = []byte(m.ID.String())
	case "retry":
		if reply = []byte("second try"); !retried[m.ID] {
			retried[m.ID] = true
			return fmt.Errorf("calling: %w", worker.Retry(errors.New("the server is down")))
		}
	case "setting":
		reply = fmt.Append(nil, gear.Settings[rest])
	case "where":
		dir, _ := os.Getwd()
		reply = []byte(os.Getenv("PLACE") + " " + filepath.Base(dir))
	case "log":
		gear.Log.Debug("too fine")
		gear.Log.Warn("running low", "left", 3)
		gear.Log.Error("ran out")
	case "measure":
		gear.Counter("orders", "tier", "gold").Add(2)
		gear.Gauge("depth").Set(float64(number))
		gear.Timer("call").Observe(250 * time.Millisecond)
	case "print":
		stdin, _ := io.ReadAll(os.Stdin)
		fmt.Printf("printed by the handler%s\n\x00\x00\x00\x01 written to descriptor 1\n", stdin)
		child := exec.Command("echo", "printed by a child")
		child.Stdout = os.Stdout
		_ = child.Run()
	case "panic":
		panic("out of range")
	case "exit":
		os.Exit(9)
	case "sleep":
		time.Sleep(time.Duration(number) * time.Millisecond)
	case "touch":
		_ = os.WriteFile(rest, nil, 0o600)
	case "await":
		for _, err := os.Stat(rest); err != nil; _, err = os.Stat(rest) {
			time.Sleep(5 * time.Millisecond)
		}
	case "repeat":
		reply = bytes.Repeat([]byte("x"), number)
	}
	m.Send(reply)
	return nil
}

func emitCount(ctx context.Context, gear *worker.Gear) error {
	notes, err := os.OpenFile("settled", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	for number := range gear.Settings["count"].(uint64) {
		settled := func(refused bool) {
			fmt.Fprintln(notes, number, map[bool]string{false: "done", true: "refused"}[refused])
		}
		err := gear.Emit(ctx, worker.Emission{Body: fmt.Append(nil, number), Meta: map[string]string{"tier": "gold"}, Settled: settled})
		if err != nil {
			return err
		}
	}
	switch gear.Settings["then"] {
	case "wait":
		<-ctx.Done()
	case "fail":
		return errors.New("the feed broke")
	}
	return nil
}
