package deadletter

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/seal"
)

// A file is a line that names its format, and then records.
const (
	format     = 2
	formatLine = "gearbox dead letters, format %d\n"
)

var fileStart = fmt.Sprintf(formatLine, format)

// file holds a few letters. It is never appended to, only replaced whole, so a crash cannot tear it.
type file struct {
	path   string
	number uint64
	// summary is of the letters that are still wanted.
	summary
	stamp stamp
	// hashes is nil while the index has them.
	hashes idHashes
	// unwanted are the ids of the letters that are yet to be erased from it.
	unwanted map[string]bool
	// version rises with each change, after which the records that were read before are of no use.
	version int
}

func (f *file) drop(id string) {
	if f.unwanted == nil {
		f.unwanted = map[string]bool{}
	}
	f.unwanted[id] = true
}

func (f *file) isEmpty() bool      { return f.Bytes == 0 }
func (f *file) needsErasing() bool { return len(f.unwanted) > 0 || f.isEmpty() }

// nextVersion returns copies of records for a change to work on, since listings may be reading the old ones.
func (f *file) nextVersion(records []*record) []*record {
	f.version++
	copies := make([]*record, len(records))
	for i, r := range records {
		copies[i] = new(*r)
		copies[i].file, copies[i].version = f, f.version
	}
	return copies
}

func (f *file) damaged(cause error) error {
	return hint.Wrap(fmt.Errorf("%s is damaged: %w", f.path, cause), "restore it from a backup, or move it away to go on without its letters")
}

// scan reads the headers and entries of the file's records.
func (f *file) scan(sealer seal.Sealer) ([]*record, error) {
	opened, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = opened.Close() }()
	source, end, err := quickReader(opened)
	if err != nil {
		return nil, err
	}
	found := 0
	_, err = fmt.Fscanf(io.NewSectionReader(source, 0, end), formatLine, &found)
	if found > format {
		return nil, hint.Wrap(fmt.Errorf("%s has format %d, and this gearbox reads up to %d", f.path, found, format), "upgrade gearbox")
	}
	if err != nil {
		return nil, f.damaged(err)
	}
	var records []*record
	for offset := int64(len(fileStart)); offset < end; {
		r := &record{file: f, version: f.version, offset: offset}
		err := r.readEntry(source, end, sealer)
		if errors.Is(err, seal.ErrKey) {
			return nil, hint.Wrap(fmt.Errorf("cannot read the encrypted file %s", f.path), "give the key that it was written with, in --state-key-file")
		}
		if err != nil {
			return nil, f.damaged(err)
		}
		records = append(records, r)
		offset += r.size()
	}
	return records, nil
}

// quickReader reads a file that may have many letters in one go. A larger one has only one, and is left on the disk.
func quickReader(opened *os.File) (source io.ReaderAt, size int64, err error) {
	size, err = opened.Seek(0, io.SeekEnd)
	if err != nil || size > fileBytes+int64(len(fileStart)) {
		return opened, size, err
	}
	data := make([]byte, size)
	_, err = opened.ReadAt(data, 0)
	return bytes.NewReader(data), size, err
}

// readEntry fills in a record of which only the place is known, in a file that ends at end.
func (r *record) readEntry(source io.ReaderAt, end int64, sealer seal.Sealer) error {
	room := end - r.offset
	var data [headerBytes]byte
	if _, err := source.ReadAt(data[:], r.offset); err != nil {
		return err
	}
	r.header = parseHeader(data)
	if slices.Max(r.Sizes[:]) > uint64(room) || r.size() > room {
		return io.ErrUnexpectedEOF
	}
	return r.readSection(source, entrySection, sealer, &r.entry)
}

func (r *record) readSection(source io.ReaderAt, section int, sealer seal.Sealer, into any) error {
	sealed := make([]byte, r.Sizes[section])
	if _, err := source.ReadAt(sealed, r.offset+r.start(section)); err != nil {
		return err
	}
	plain, err := sealer.Open(sealed, r.Encrypted)
	if err != nil {
		return err
	}
	return decoding.Unmarshal(plain, into)
}

// read returns the letters of some of the file's records.
func (f *file) read(records []*record, withPayload bool, sealer seal.Sealer) ([]Letter, error) {
	source, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }()
	letters := make([]Letter, len(records))
	for i, r := range records {
		s := sections{entry: r.entry}
		err := r.readSection(source, detailsSection, sealer, &s.details)
		if err == nil && withPayload {
			err = r.readSection(source, bodySection, sealer, &s.body)
		}
		if err != nil {
			return nil, hint.Wrap(fmt.Errorf("dead letter %s in %s is damaged: %w", r.ID, f.path, err), "gearbox dlq purge "+r.ID+" deletes it")
		}
		letters[i] = s.letter(r.Queued)
	}
	return letters, nil
}

// setQueued changes the first byte of those of the file's records that have one of ids.
func (f *file) setQueued(records []*record, ids map[string]bool, queued bool) error {
	flag := must(binary.Append(nil, binary.LittleEndian, queued))
	return writeSynced(f.path, 0, func(target *os.File) error {
		for _, r := range records {
			if !ids[r.ID] {
				continue
			}
			if _, err := target.WriteAt(flag, r.offset); err != nil {
				return err
			}
			r.Queued = queued
		}
		return nil
	})
}

// replace writes the file anew with just these records, by way of the path draft.
func (f *file) replace(records []*record, draft string) error {
	var old []byte
	if records[0].unwritten == nil {
		var err error
		if old, err = os.ReadFile(f.path); err != nil {
			return err
		}
	}
	err := writeSynced(draft, os.O_CREATE|os.O_TRUNC, func(target *os.File) error { return f.writeRecords(target, records, old) })
	if err != nil {
		_ = os.Remove(draft) // It takes room on a disk that may be full.
		return err
	}
	return os.Rename(draft, f.path)
}

// writeRecords copies written records from old unopened, so that a damaged one stands in no other's way.
func (f *file) writeRecords(target io.Writer, records []*record, old []byte) error {
	// The writer keeps its first error for Flush.
	out := bufio.NewWriterSize(target, 64<<10)
	_, _ = out.WriteString(fileStart)
	offset := int64(len(fileStart))
	for _, r := range records {
		data := r.unwritten
		if data == nil {
			if r.offset+r.size() > int64(len(old)) {
				return f.damaged(io.ErrUnexpectedEOF)
			}
			data = old[r.offset:][:r.size()]
		}
		_, _ = out.Write(data)
		r.offset, r.unwritten = offset, nil
		offset += r.size()
	}
	return out.Flush()
}

func writeSynced(path string, flags int, write func(*os.File) error) error {
	target, err := os.OpenFile(path, os.O_WRONLY|flags, 0o600)
	if err != nil {
		return err
	}
	err = write(target)
	if err == nil {
		err = target.Sync()
	}
	return errors.Join(err, target.Close())
}

// syncDir makes the files that were made, renamed or removed in a directory stay so.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
