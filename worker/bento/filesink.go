package bento

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// keptSinkStart is where in its file the gear began to write.
const keptSinkStart = "file_output_start"

// fileSink is the file output, for a fixed path and lines, with one write for each batch.
type fileSink struct {
	path    string
	session *session.Session
	file    *os.File
	buf     []byte
	// sent counts the lines that it has written.
	sent *series
	// start is the size that the file had before this gear wrote to it, or -1 until that is known.
	start int64

	// After a refused write, the batches that were already on their way are refused too, or they would overtake it.
	refusal        error
	refusedAt      time.Time
	batch, refused proto.UUID
}

func newFileSink(path string, s *session.Session, sent *series) *fileSink {
	sink := &fileSink{path: filepath.Clean(path), session: s, sent: sent, start: -1}
	if start, err := strconv.ParseInt(string(s.Config.Kept[keptSinkStart+sink.path]), 10, 64); err == nil {
		sink.start = start
	}
	return sink
}

// begin takes the ID that the next batch starts with.
func (f *fileSink) begin(first proto.UUID) {
	// The refused batch may have become dead letters, and then never comes.
	if f.batch = first; f.refusal != nil && (first == f.refused || time.Since(f.refusedAt) > time.Second) {
		f.refusal = nil
	}
}

// write appends the answers' outputs to the file, and takes them out of the answers.
func (f *fileSink) write(answers []proto.Answer) {
	f.buf = f.buf[:0]
	lines := 0
	for i := range answers {
		for _, out := range answers[i].Outputs {
			if f.buf = append(f.buf, out.Body...); !bytes.HasSuffix(out.Body, []byte("\n")) {
				f.buf = append(f.buf, '\n')
			}
			lines++
		}
	}
	if lines > 0 && f.refusal == nil {
		if f.refusal = f.flush(); f.refusal != nil {
			f.refused, f.refusedAt = f.batch, time.Now()
		}
	}
	err := f.refusal
	for i := range answers {
		if err != nil && len(answers[i].Outputs) > 0 {
			answers[i].Failure = &proto.Failure{Reason: proto.Text(err.Error()), At: proto.Text("output.file: " + err.Error()), Retry: true}
		}
		answers[i].Outputs = nil
	}
	if err == nil {
		f.session.Count(0, lines)
		f.sent.Incr(int64(lines))
	}
}

func (f *fileSink) flush() error {
	if f.file == nil {
		if err := f.open(); err != nil {
			return err
		}
	}
	err := locked(f.file, syscall.LOCK_SH, func() error {
		_, err := f.file.Write(f.buf)
		return err
	})
	if err != nil {
		_ = f.file.Close() // Opening it again mends what the write may have left.
		f.file = nil
	}
	return err
}

func (f *fileSink) open() error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(f.path, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && f.start < 0 {
		f.start = info.Size()
		f.session.Keep(keptSinkStart+f.path, strconv.AppendInt(nil, f.start, 10))
	} else if err == nil && info.Mode().IsRegular() {
		err = locked(file, syscall.LOCK_EX, func() error { return cutTornLine(file, f.start) })
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	f.file = file
	return nil
}

// locked keeps a line that a replica is in the middle of from being taken for a torn one.
func locked(file *os.File, how int, work func() error) error {
	fd := int(file.Fd())
	if syscall.Flock(fd, how) == nil { // Not every file system has locks.
		defer func() { _ = syscall.Flock(fd, syscall.LOCK_UN) }()
	}
	return work()
}

// cutTornLine removes the half line that a kill or a full disk can leave at the
// end of the file. That message was never answered, and is about to be written again.
func cutTornLine(file *os.File, start int64) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	block := make([]byte, 64<<10)
	end := size
	for end > start {
		from := max(start, end-int64(len(block)))
		n, err := file.ReadAt(block[:end-from], from)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if i := bytes.LastIndexByte(block[:n], '\n'); i >= 0 {
			end = from + int64(i) + 1
			break
		}
		end = from
	}
	if end >= size {
		return nil
	}
	return file.Truncate(end)
}
