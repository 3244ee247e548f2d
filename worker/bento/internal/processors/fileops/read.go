package fileops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// recordOverhead is about what a message takes beside its body.
const recordOverhead = 64

// read returns a copy of msg for each record of the file. If there is none, msg itself describes the file.
func (p *processor) read(ctx context.Context, msg *service.Message, path string) (records service.MessageBatch, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	bodies, err := p.scan(ctx, file)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	describe(msg, path, info)
	for _, body := range bodies {
		record := msg.Copy()
		record.SetBytes(body)
		records = append(records, record)
	}
	return records, nil
}

// scan gives all of a file's records or none, since they answer one message.
func (p *processor) scan(ctx context.Context, file *os.File) (bodies [][]byte, _ error) {
	details := service.NewScannerSourceDetails()
	details.SetName(file.Name())
	scanner, err := p.scanner.Create(file, func(context.Context, error) error { return nil }, details)
	if err != nil {
		return nil, err
	}
	defer func() { _ = scanner.Close(ctx) }()
	for total := 0; total <= p.limit; {
		batch, _, err := scanner.NextBatch(ctx)
		if errors.Is(err, io.EOF) {
			return bodies, nil
		} else if err != nil {
			return nil, err
		}
		for _, record := range batch {
			body, err := record.AsBytes()
			if err := errors.Join(err, record.GetError()); err != nil {
				return nil, errors.New(err.Error()) // It is about the file, and must not pass for a bad row of the gear's input.
			}
			bodies, total = append(bodies, body), total+len(body)+recordOverhead
		}
	}
	return nil, fmt.Errorf("its records come to more than the limit of %d bytes for one message; a file input has no such limit", p.limit)
}

func stat(msg *service.Message, path string) error {
	info, err := os.Stat(path)
	if err == nil {
		describe(msg, path, info)
	}
	return err
}

func describe(msg *service.Message, path string, info fs.FileInfo) {
	msg.MetaSetMut("file_path", path)
	msg.MetaSetMut("file_name", info.Name())
	msg.MetaSetMut("file_size", info.Size())
	msg.MetaSetMut("file_mod_time_unix", info.ModTime().Unix())
	msg.MetaSetMut("file_mod_time", info.ModTime().Format(time.RFC3339))
	msg.MetaSetMut("file_is_dir", info.IsDir())
	msg.MetaSetMut("file_mode", info.Mode().String())
}
