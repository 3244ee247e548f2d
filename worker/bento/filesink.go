package bento

import (
	"bytes"
	"path/filepath"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// fileSink is the file output, for a fixed path and lines, with one write for each batch.
type fileSink struct {
	session *session.Session
	target  paths.Appender
	buf     []byte
	// sent counts the lines that it has written.
	sent *series

	// After a refused write, the batches that were already on their way are refused too, or they would overtake it.
	refusal        error
	refusedAt      time.Time
	batch, refused proto.UUID
}

func newFileSink(path string, s *session.Session, sent *series) *fileSink {
	return &fileSink{session: s, sent: sent, target: paths.Appender{Path: filepath.Clean(path), Delimiter: []byte("\n"), Starts: outputStarts(s)}}
}

// begin takes the ID that the next batch starts with.
func (f *fileSink) begin(first proto.UUID) {
	// The refused batch may have become dead letters, and then never comes.
	f.batch = first
	if f.refusal != nil && (first == f.refused || time.Since(f.refusedAt) > time.Second) {
		f.refusal = nil
	}
}

// write appends the answers' outputs to the file, and takes them out of the answers.
func (f *fileSink) write(answers []proto.Answer) {
	f.buf = f.buf[:0]
	lines := 0
	for i := range answers {
		for _, out := range answers[i].Outputs {
			f.buf = append(f.buf, out.Body...)
			if !bytes.HasSuffix(out.Body, []byte("\n")) {
				f.buf = append(f.buf, '\n')
			}
			lines++
		}
	}
	if lines > 0 && f.refusal == nil {
		f.refusal = f.target.Append(f.buf)
		if f.refusal != nil {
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
