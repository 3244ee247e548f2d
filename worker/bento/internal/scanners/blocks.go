package scanners

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"math"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// whole makes one record of a source. It stops reading at the limit, as the source may have no end.
func whole(limit int) format {
	return func(source io.Reader, _ string) (records, error) {
		done := false
		return func(context.Context) (service.MessageBatch, error) {
			if done {
				return nil, io.EOF
			}
			done = true
			body, err := readAtMost(source, math.MaxInt64, limit)
			if err != nil {
				return nil, err
			}
			return one(body), nil
		}, nil
	}
}

// readAtMost reads size bytes or to the source's end. If that is more than limit, it fails after limit+1.
func readAtMost(source io.Reader, size int64, limit int) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(source, min(size, int64(limit)+1)))
	if err == nil && len(body) > limit {
		return nil, skipped(limit)
	}
	return body, err
}

func chunkerSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Field(service.NewIntField("size"))
}

func newChunkerScanner(conf *service.ParsedConfig, maxMessage int) (service.BatchScannerCreator, error) {
	size, err := conf.FieldInt("size")
	if err != nil {
		return nil, err
	}
	return chunks(int64(size), maxMessage)
}

func chunks(size int64, limit int) (format, error) {
	if size < 1 {
		return nil, errors.New("the size of a chunk is less than 1")
	}
	return func(source io.Reader, _ string) (records, error) {
		var unwanted int64
		return func(context.Context) (service.MessageBatch, error) {
			if _, err := io.CopyN(io.Discard, source, unwanted); err != nil {
				return nil, err
			}
			unwanted = 0
			body, err := readAtMost(source, size, limit)
			switch {
			case err == nil && len(body) > 0:
				return one(body), nil
			case err == nil:
				err = io.EOF
			case IsSkipped(err):
				unwanted = size - int64(limit) - 1
			}
			return nil, err
		}, nil
	}, nil
}

// tarFiles goes by the size in a header, as a sparse file is larger than what is read for it.
func tarFiles(limit int, named bool) format {
	return func(source io.Reader, _ string) (records, error) {
		archive := tar.NewReader(source)
		return func(context.Context) (service.MessageBatch, error) {
			header, err := archive.Next()
			if err != nil {
				return nil, err
			}
			if header.Size > int64(limit) {
				return nil, skipped(limit)
			}
			body, err := io.ReadAll(archive)
			if err != nil {
				return nil, err
			}
			batch := one(body)
			if named {
				batch[0].MetaSetMut("tar_name", header.Name)
			}
			return batch, nil
		}, nil
	}
}
