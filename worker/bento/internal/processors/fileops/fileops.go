// Package fileops is the file processor, which reads, writes, moves and looks at the file that a message names.
package fileops

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/processors/convert"
)

var operations = []string{"read", "write", "delete", "move", "rename", "stat"}

// Register adds the processor. What it reads for one message may come to limit bytes.
func Register(env *service.Environment, limit int) error {
	spec := service.NewConfigSpec().Fields(
		service.NewStringEnumField("operation", operations...),
		service.NewInterpolatedStringField("path"),
		service.NewInterpolatedStringField("destination_path").Optional(),
		service.NewScannerField("scanner").Optional(),
	)
	return env.RegisterBatchProcessor("file", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
		return newProcessor(conf, limit)
	})
}

type processor struct {
	operation         string
	path, destination *service.InterpolatedString
	scanner           *service.OwnedScannerCreator
	limit             int
}

func newProcessor(conf *service.ParsedConfig, limit int) (*processor, error) {
	operation, operationErr := convert.Choice(conf, "operation", operations...)
	path, pathErr := conf.FieldInterpolatedString("path")
	p := &processor{operation: operation, path: path, limit: limit}
	var err error
	switch moves := operation == "move" || operation == "rename"; {
	case moves && !conf.Contains("destination_path"):
		err = fmt.Errorf("the operation %s needs a destination_path", operation)
	case moves:
		p.destination, err = conf.FieldInterpolatedString("destination_path")
	case operation == "read" && !conf.Contains("scanner"):
		err = errors.New("the operation read needs a scanner, as in scanner: {to_the_end: {}}")
	case operation == "read":
		p.scanner, err = conf.FieldScanner("scanner")
	}
	return p, errors.Join(operationErr, pathErr, err)
}

func (p *processor) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	var results service.MessageBatch
	for i, msg := range batch {
		records, err := p.operate(ctx, batch, i)
		if err != nil {
			msg.SetError(err)
		}
		if len(records) == 0 {
			records = service.MessageBatch{msg}
		}
		results = append(results, records...)
	}
	return []service.MessageBatch{results}, nil
}

// operate returns the messages that take the place of the i-th, if any do.
func (p *processor) operate(ctx context.Context, batch service.MessageBatch, i int) (service.MessageBatch, error) {
	path, err := pathOf(batch, i, "path", p.path)
	if err != nil {
		return nil, err
	}
	switch p.operation {
	case "read":
		return p.read(ctx, batch[i], path)
	case "stat":
		return nil, stat(batch[i], path)
	case "write":
		return nil, write(batch[i], path)
	case "delete":
		return nil, os.Remove(path)
	}
	destination, err := pathOf(batch, i, "destination_path", p.destination)
	if err != nil {
		return nil, err
	}
	if p.operation == "rename" {
		return nil, os.Rename(path, destination)
	}
	return nil, move(path, destination)
}

func pathOf(batch service.MessageBatch, i int, name string, field *service.InterpolatedString) (string, error) {
	path, err := batch.TryInterpolatedString(i, field)
	if err != nil {
		return "", fmt.Errorf("cannot work out the %s: %w", name, err)
	} else if path == "" {
		return "", fmt.Errorf("the %s is empty", name)
	}
	return filepath.Clean(path), nil
}

func (p *processor) Close(ctx context.Context) error {
	if p.scanner == nil {
		return nil
	}
	return p.scanner.Close(ctx)
}
