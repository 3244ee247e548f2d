package deadletter

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/gearbox-project/gearbox/internal/hint"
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
	// records are those of the letters that are still wanted.
	records []*record
	// outdated says that the disk has records besides these.
	outdated bool
}

func (f *file) size() (size int64) {
	for _, r := range f.records {
		size += r.size()
	}
	return size
}

func (f *file) damaged(cause error) error {
	return hint.Wrap(fmt.Errorf("%s is damaged: %w", f.path, cause), "restore it from a backup, or move it away to go on without its letters")
}

// scan reads the headers and entries of the file's records.
func (f *file) scan(seal sealer) ([]*record, error) {
	source, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }()
	end, err := source.Seek(0, io.SeekEnd)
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
		r := &record{file: f, offset: offset}
		err := r.readEntry(source, end, seal)
		if errors.Is(err, errKey) {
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

// readEntry fills in a record of which only the place is known, in a file that ends at end.
func (r *record) readEntry(source io.ReaderAt, end int64, seal sealer) error {
	room := end - r.offset
	if err := binary.Read(io.NewSectionReader(source, r.offset, room), binary.LittleEndian, &r.header); err != nil {
		return err
	}
	if slices.Max(r.Sizes[:]) > uint64(room) || r.size() > room {
		return io.ErrUnexpectedEOF
	}
	return r.readSection(source, entrySection, seal, &r.entry)
}

func (r *record) readSection(source io.ReaderAt, section int, seal sealer, into any) error {
	sealed := make([]byte, r.Sizes[section])
	if _, err := source.ReadAt(sealed, r.offset+r.start(section)); err != nil {
		return err
	}
	plain, err := seal.open(sealed, r.Encrypted)
	if err != nil {
		return err
	}
	return decoding.Unmarshal(plain, into)
}

// read returns the letters of some of the file's records.
func (f *file) read(records []*record, withPayload bool, seal sealer) ([]Letter, error) {
	source, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }()
	letters := make([]Letter, len(records))
	for i, r := range records {
		s := sections{entry: r.entry}
		err := r.readSection(source, detailsSection, seal, &s.details)
		if err == nil && withPayload {
			err = r.readSection(source, bodySection, seal, &s.body)
		}
		if err != nil {
			return nil, hint.Wrap(fmt.Errorf("dead letter %s in %s is damaged: %w", r.ID, f.path, err), "gearbox dlq purge "+r.ID+" deletes it")
		}
		letters[i] = s.letter(r.Queued)
	}
	return letters, nil
}

// setQueued changes the first byte of some of the file's records.
func (f *file) setQueued(records []*record, queued bool) error {
	flag := must(binary.Append(nil, binary.LittleEndian, queued))
	return writeSynced(f.path, 0, func(target *os.File) error {
		for _, r := range records {
			if _, err := target.WriteAt(flag, r.offset); err != nil {
				return err
			}
			r.Queued = queued
		}
		return nil
	})
}

// replace writes the file anew with just its records, by way of the path draft.
func (f *file) replace(draft string) error {
	var old []byte
	if f.records[0].unwritten == nil {
		var err error
		if old, err = os.ReadFile(f.path); err != nil {
			return err
		}
	}
	err := writeSynced(draft, os.O_CREATE|os.O_TRUNC, func(target *os.File) error { return f.writeRecords(target, old) })
	if err != nil {
		_ = os.Remove(draft) // It takes room on a disk that may be full.
		return err
	}
	f.outdated = false
	return os.Rename(draft, f.path)
}

// writeRecords copies written records from old unopened, so that a damaged one stands in no other's way.
func (f *file) writeRecords(target io.Writer, old []byte) error {
	// The writer keeps its first error for Flush.
	out := bufio.NewWriterSize(target, 64<<10)
	_, _ = out.WriteString(fileStart)
	offset := int64(len(fileStart))
	for _, r := range f.records {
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
