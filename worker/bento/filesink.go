package bento

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// keptSinkStart is where in its file the gear began to write.
const keptSinkStart = "file_output_start"

// sinkStart is the size that a file had before the gear wrote to it.
type sinkStart struct {
	Inode uint64
	Size  int64
}

// fileSink is the file output, for a fixed path and lines, with one write for each batch.
type fileSink struct {
	session *session.Session
	target  paths.Appender
	buf     []byte
	// sent counts the lines that it has written.
	sent  *series
	start sinkStart

	// After a refused write, the batches that were already on their way are refused too, or they would overtake it.
	refusal        error
	refusedAt      time.Time
	batch, refused proto.UUID
}

func newFileSink(path string, s *session.Session, sent *series) *fileSink {
	sink := &fileSink{session: s, sent: sent}
	sink.target = paths.Appender{Path: filepath.Clean(path), Opened: sink.opened}
	_ = json.Unmarshal(s.Config.Kept[keptSinkStart+sink.target.Path], &sink.start) // There may be none.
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
	file, err := f.target.File()
	if err != nil {
		return err
	}
	err = locked(file, syscall.LOCK_SH, func() error {
		_, err := file.Write(f.buf)
		return err
	})
	if err != nil {
		_ = f.target.Close() // Opening it again mends what the write may have left.
	}
	return err
}

// opened mends a file that the gear has written to before, and notes the start of any other.
func (f *fileSink) opened(file *os.File, info os.FileInfo) error {
	if !info.Mode().IsRegular() {
		return nil
	}
	now := sinkStart{Inode: info.Sys().(*syscall.Stat_t).Ino, Size: info.Size()}
	if now.Inode == f.start.Inode && now.Size >= f.start.Size {
		return locked(file, syscall.LOCK_EX, func() error { return cutTornLine(file, f.start.Size) })
	}
	f.start = now
	f.session.Keep(keptSinkStart+f.target.Path, mustJSON(now))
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
