package scanners

import (
	"bufio"
	"bytes"
	"compress/flate"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// By the Avro specification, a container file begins with avroMagic, and its header and each block end in a marker.
const (
	avroMagic      = "Obj\x01"
	avroMarkerSize = 16
)

var errNotAvro = errors.New("it is not an Avro container file, or is damaged")

// avroBlocks leaves the decoding to the engine, but gives it only blocks that fit, one at a time.
// The engine would make room for whatever size a block claims, and then unpack all of it.
func avroBlocks(step string, limit int) (format, error) {
	engines, err := enginesCodec(step)
	return func(source io.Reader, _ string) (records, error) {
		c := &avroContainer{source: bufio.NewReader(source), limit: batchLimits * limit}
		if err := c.admitHeader(); err != nil {
			return nil, err
		}
		stream, err := engines.Create(io.NopCloser(&c.admitted), ignoreAck, service.NewScannerSourceDetails())
		return func(ctx context.Context) (service.MessageBatch, error) {
			if c.undecoded == 0 {
				if err := c.admitBlock(); err != nil {
					return nil, err
				}
			}
			c.undecoded--
			batch, _, err := stream.NextBatch(ctx)
			return batch, err
		}, err
	}, err
}

// An avroContainer reads the framing of a container file.
type avroContainer struct {
	source *bufio.Reader
	// limit bounds the header and each block, packed or not.
	limit int
	// admitted is what the engine has yet to read, and undecoded the records of its block that it has yet to give.
	admitted  bytes.Buffer
	undecoded int64

	compression, marker string
	blocks              int
	// unwanted is the size of a block that was refused unread.
	unwanted int64
}

// number passes on one of Avro's longs.
func (c *avroContainer) number() (int64, error) {
	n, err := binary.ReadVarint(c.source)
	c.admitted.Write(binary.AppendVarint(nil, n))
	return n, unfinished(err)
}

// take passes on size bytes, and returns them until the next call.
func (c *avroContainer) take(size int64) ([]byte, error) {
	start := c.admitted.Len()
	c.admitted.Grow(int(size) + avroMarkerSize + bytes.MinRead)
	_, err := io.CopyN(&c.admitted, c.source, size)
	return c.admitted.Bytes()[start:], unfinished(err)
}

func (c *avroContainer) headerText() (string, error) {
	size, err := c.number()
	switch {
	case err != nil:
		return "", err
	case size < 0:
		return "", errNotAvro
	case size > int64(c.limit-c.admitted.Len()):
		return "", &tooLargeError{what: "the header", limit: c.limit}
	}
	text, err := c.take(size)
	return string(text), err
}

func (c *avroContainer) admitHeader() error {
	magic, err := c.take(int64(len(avroMagic)))
	if err == nil && string(magic) != avroMagic {
		return errNotAvro
	}
	for more := true; more && err == nil; {
		var pairs int64
		pairs, err = c.number()
		more = pairs != 0
		if pairs < 0 && err == nil { // Their size in bytes follows.
			pairs = -pairs
			_, err = c.number()
		}
		for ; pairs > 0 && err == nil; pairs-- {
			err = c.admitPair()
		}
	}
	if err != nil {
		return err
	}
	marker, err := c.take(avroMarkerSize)
	c.marker = string(marker)
	return err
}

func (c *avroContainer) admitPair() error {
	key, err := c.headerText()
	if err != nil {
		return err
	}
	value, err := c.headerText()
	if key == "avro.codec" {
		c.compression = value
	}
	return err
}

// admitBlock admits nothing at the source's end, which the engine then meets too.
func (c *avroContainer) admitBlock() error {
	c.admitted.Reset()
	if err := c.passUnwanted(); err != nil {
		return err
	}
	if _, err := c.source.Peek(1); errors.Is(err, io.EOF) {
		c.undecoded = 1
		return nil
	} else if err != nil {
		return err
	}
	c.blocks++
	count, err := c.number()
	if err != nil {
		return err
	}
	size, err := c.number()
	refusal := &tooLargeError{what: fmt.Sprintf("block %d, of %d records,", c.blocks, count), limit: c.limit, skipped: true}
	switch {
	case err != nil:
		return err
	case count <= 0 || size <= 0:
		return errNotAvro
	case size > int64(c.limit):
		c.unwanted = size
		return refusal
	}
	block, err := c.take(size + avroMarkerSize)
	switch {
	case err != nil:
		return err
	case string(block[size:]) != c.marker:
		return errNotAvro
	case c.unpackedSize(block[:size]) > uint64(c.limit):
		return refusal
	}
	c.undecoded = count
	return nil
}

func (c *avroContainer) passUnwanted() error {
	if c.unwanted == 0 {
		return nil
	}
	marker := make([]byte, avroMarkerSize)
	_, err := io.CopyN(io.Discard, c.source, c.unwanted)
	c.unwanted = 0
	if err == nil {
		_, err = io.ReadFull(c.source, marker)
	}
	if err == nil && string(marker) != c.marker {
		return errNotAvro
	}
	return unfinished(err)
}

// unpackedSize counts no further than just past the limit. The engine reports a block that cannot be unpacked.
func (c *avroContainer) unpackedSize(block []byte) uint64 {
	// bestDeflate is the most bytes that deflate can make of one.
	const bestDeflate = 1032
	switch {
	case c.compression == "snappy":
		size, _ := binary.Uvarint(block)
		return size
	case c.compression == "deflate" && len(block) > c.limit/bestDeflate:
		size, _ := io.CopyN(io.Discard, flate.NewReader(bytes.NewReader(block)), int64(c.limit)+1)
		return uint64(size)
	}
	return 0
}
