package checkpoint

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"math"
	"os"
	"path/filepath"

	"github.com/fxamacker/cbor/v2"

	"github.com/gearbox-project/gearbox/internal/seal"
)

// A file is one of these lines, and then CBOR items that are sealed one by one, each after its length in four bytes.
const (
	plainStart     = "gearbox resume 1 checksum\n"
	encryptedStart = "gearbox resume 1 aes-gcm.\n"
	draftName      = "draft"
)

var errMalformed = errors.New("it is cut short, or is not of this format")

// Strings are stored as bytes, because metadata and paths need not be UTF-8. Whatever was written must be readable, hence no limits.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	decoding, _ = cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
	}.DecMode()
)

// replaceFile puts items at path in one step, and returns once they are on disk.
func replaceFile[T any](path string, sealer seal.Sealer, items iter.Seq[T]) error {
	draft := filepath.Join(filepath.Dir(path), draftName)
	file, err := os.OpenFile(draft, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	err = writeItems(file, sealer, items)
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
		return err
	}
	return syncDir(filepath.Dir(path))
}

func writeItems[T any](to io.Writer, sealer seal.Sealer, items iter.Seq[T]) error {
	out := bufio.NewWriter(to)
	start := plainStart
	if sealer.Encrypts() {
		start = encryptedStart
	}
	_, _ = out.WriteString(start) // Flush returns any error of a write.
	var sealed []byte
	for item := range items {
		plain, err := encoding.Marshal(item)
		if err != nil {
			return err
		}
		sealed = sealer.Append(sealed[:0], plain)
		_, _ = out.Write(binary.LittleEndian.AppendUint32(nil, uint32(len(sealed))))
		_, _ = out.Write(sealed)
	}
	return out.Flush()
}

func readFile[T any](path string, sealer seal.Sealer, take func(*T)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return readItems(bufio.NewReader(file), info.Size(), sealer, take)
}

func readItems[T any](from io.Reader, size int64, sealer seal.Sealer, take func(*T)) error {
	next := func(count int64) ([]byte, error) {
		if count > size {
			return nil, errMalformed
		}
		size -= count
		data := make([]byte, count)
		_, err := io.ReadFull(from, data)
		return data, err
	}
	start, err := next(int64(len(plainStart)))
	if err == nil && string(start) != plainStart && string(start) != encryptedStart {
		err = errMalformed
	}
	for err == nil && size > 0 {
		var data []byte
		var item T
		data, err = next(4)
		if err == nil {
			data, err = next(int64(binary.LittleEndian.Uint32(data)))
		}
		if err == nil {
			data, err = sealer.Open(data, string(start) == encryptedStart)
		}
		if err == nil {
			err = decoding.Unmarshal(data, &item)
		}
		if err == nil {
			take(&item)
		}
	}
	return err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
