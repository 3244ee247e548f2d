// Package programs has the commands and workers that generated scenarios run as gears.
package programs

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/worker"
)

// Script is a plain command for sh, which takes the same arguments as the steps here.
//
//go:embed command.sh
var Script []byte

// ServeIfAsked runs this process as a gear, and does not return, if it was started as one of
//
//	PROGRAM part worker MARK MASKS POISON IDS
//	PROGRAM part command MARK MASKS POISON IDS
//	PROGRAM part source FILE
//	PROGRAM part sink FILE
func ServeIfAsked() {
	if len(os.Args) < 4 || os.Args[1] != "part" {
		return
	}
	serve := map[string]func([]string){"worker": serveWorker, "command": serveCommand, "source": serveSource, "sink": serveSink}
	serve[os.Args[2]](os.Args[3:])
	os.Exit(0)
}

func step(args []string, body []byte) ([]byte, error) {
	mark, masks, poison, ids := args[0], args[1] == "true", args[2], strings.Split(args[3], ",")
	var record promise.Record
	if err := json.Unmarshal(body, &record); err != nil {
		return nil, errors.New("not a record")
	}
	if slices.Contains(ids, record.ID) {
		if poison == "crash" {
			panic("poison")
		}
		return nil, errors.New("poison")
	}
	if masks {
		record.Secret = "****"
	}
	record.Trail += "." + mark
	return json.Marshal(record)
}

func serveWorker(args []string) {
	worker.Serve(func(m *worker.Message) error {
		reply, err := step(args, m.Body)
		m.Send(reply)
		return err
	})
}

func serveCommand(args []string) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		reply, err := step(args, lines.Bytes())
		if err != nil {
			panic(err)
		}
		fmt.Printf("%s\n", reply)
	}
}

func serveSource(args []string) {
	gear := worker.Connect()
	gear.Source(func(ctx context.Context) error {
		text, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		for line := range strings.FieldsSeq(string(text)) {
			if err := gear.Emit(ctx, worker.Emission{Body: []byte(line)}); err != nil {
				return err
			}
		}
		return nil
	})
}

func serveSink(args []string) {
	gear := worker.Connect()
	file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		gear.Fail(err)
	}
	gear.Serve(func(m *worker.Message) error {
		_, err := fmt.Fprintf(file, "%s\n", m.Body)
		return err
	})
}
