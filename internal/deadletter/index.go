package deadletter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"

	"github.com/gearbox-project/gearbox/internal/seal"
)

// An index file is a line that names its format, and then its entries, sealed as one.
const (
	indexStart  = "gearbox dead letter index, format 1\n"
	indexSuffix = ".index"
	// groupSize is how many file numbers share an index file.
	groupSize = 64
)

// group numbers an index file, and the files of letters that it describes.
type group uint64

func (f *file) group() group { return group(f.number / groupSize) }

// byGroup cuts files, which are in order, into their groups.
func byGroup(files []*file) iter.Seq2[group, []*file] { return runs(files, (*file).group) }

// index keeps on disk what scanning each file has shown. It is never synced and never needed:
// an entry counts only while its file has the same stamp, and a file without one is scanned again.
type index struct {
	dir  string
	seal seal.Sealer
	// buffer holds the index file that was read last.
	buffer bytes.Buffer
}

type indexEntry struct {
	number uint64
	stamp  stamp
	// summary is left encoded, as a search for ids has no use for it.
	summary []byte
	hashes  idHashes
}

// entryWords is how many 64-bit numbers come before an entry's summary and hashes.
const entryWords = 5

func (e *indexEntry) appendTo(data []byte) []byte {
	for _, word := range [entryWords]uint64{e.number, uint64(e.stamp.size), uint64(e.stamp.modified), uint64(len(e.summary)), uint64(len(e.hashes))} {
		data = binary.LittleEndian.AppendUint64(data, word)
	}
	return append(append(data, e.summary...), e.hashes...)
}

// indexEntries are those of one group, by the numbers of their files.
type indexEntries map[uint64]indexEntry

// parseEntries returns none if any is cut short.
func parseEntries(data []byte) indexEntries {
	entries := make(indexEntries, groupSize)
	for len(data) > 0 {
		if len(data) < 8*entryWords {
			return nil
		}
		var words [entryWords]uint64
		for i := range words {
			words[i], data = binary.LittleEndian.Uint64(data), data[8:]
		}
		summaryBytes, hashBytes, room := words[3], words[4], uint64(len(data))
		if summaryBytes > room || hashBytes > room-summaryBytes {
			return nil
		}
		entries[words[0]] = indexEntry{words[0], stamp{int64(words[1]), int64(words[2])}, data[:summaryBytes], data[summaryBytes:][:hashBytes]}
		data = data[summaryBytes+hashBytes:]
	}
	return entries
}

// of returns the entry of a file, if it was made of the file as it is now.
func (entries indexEntries) of(f *file) (indexEntry, bool) {
	e, found := entries[f.number]
	return e, found && e.stamp == f.stamp
}

func (x *index) path(g group) string {
	return filepath.Join(x.dir, fmt.Sprintf("%08d%s", g, indexSuffix))
}

// read returns a group's entries, which last until the next read. An index file that
// is missing, damaged, of another format or not sealed as this store seals has none.
func (x *index) read(g group) indexEntries {
	x.buffer.Reset()
	if readInto(&x.buffer, x.path(g)) != nil {
		return nil
	}
	sealed, isOurs := bytes.CutPrefix(x.buffer.Bytes(), []byte(indexStart))
	data, err := x.seal.Open(sealed, x.seal.Encrypts())
	if !isOurs || err != nil {
		return nil
	}
	return parseEntries(data)
}

func readInto(buffer *bytes.Buffer, path string) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	buffer.Grow(int(info.Size()) + bytes.MinRead)
	_, err = buffer.ReadFrom(source)
	return err
}

// write stores a group's entries over the old ones, which needs no room unless there
// is more to store. It takes none of the room that a purge from a full disk depends on.
func (x *index) write(g group, entries []indexEntry, spare reserve) error {
	var data []byte
	for i := range entries {
		data = entries[i].appendTo(data)
	}
	data = x.seal.Append([]byte(indexStart), data)
	old, _ := stampOf(x.path(g)) // One that is missing has no size.
	if int64(len(data)) > old.size {
		if err := spare.keep(); err != nil {
			return err
		}
	}
	target, err := os.OpenFile(x.path(g), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = target.Write(data)
	return errors.Join(err, target.Truncate(int64(len(data))), target.Close())
}

func (x *index) remove(g group) { _ = os.Remove(x.path(g)) }
